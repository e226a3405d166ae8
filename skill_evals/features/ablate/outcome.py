"""What an ablation found, as it is stored."""

from skill_evals.features.ablate.parts import Part
from skill_evals.features.ablate.study import Finding, Findings
from skill_evals.features.variants import Edit
from skill_evals.records import Record


class Ablation(Record, frozen=True):
    """`edits` make the confirmed cut. `checks` has the words for those that findings name."""

    skill: str
    target: str
    version: str
    tasks: tuple[str, ...]
    parts: tuple[Part, ...]
    findings: Findings
    checks: dict[str, str]
    edits: tuple[Edit, ...]

    @property
    def rows(self) -> list[tuple[Part, Finding]]:
        return list(zip(self.parts, self.findings.parts, strict=True))

    @property
    def exit_status(self) -> int:
        return {"finished": 0, "stopped": 3}.get(self.findings.ending, 4)
