"""What the templates are given for one evaluation. Each part is worked out when first shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from skill_evals.features.ablate.outcome import Ablation
from skill_evals.features.fix.outcome import Fixes
from skill_evals.features.improve.outcome import Improvement
from skill_evals.features.outcomes import load_outcome
from skill_evals.features.review.diagnosis import Diagnosis, stored_diagnosis
from skill_evals.features.review.skill_text import ContextCost, context_cost, skill_text
from skill_evals.records import Arm, digest
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import Measurement

MOST_VERSIONS = 12
MOST_RESULTS_READ = 100


@dataclass(frozen=True)
class Section:
    store: Store
    recorded: Recorded
    on_all_targets: Sequence[Evaluation]

    @property
    def evaluation(self) -> Evaluation:
        return self.recorded.evaluation

    @property
    def measurement(self) -> Measurement:
        return self.evaluation.measurement

    def anchor(self, *case: str) -> str:
        """The same in every report, so that a link outlives the next run."""
        return f"at{digest(self.evaluation.skill, self.evaluation.target, case)[:12]}"

    def link(self, case: str, repeat: int, arm: Arm, check: str = "") -> str:
        return f"#{self.anchor(case)}/{repeat}/{arm}" + (f"/{check[:12]}" if check else "")

    def link_to_trial(self, trial: str | None) -> str:
        return self._links.get(trial, "")

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        return stored_diagnosis(self.store, self.measurement)

    @cached_property
    def fixes(self) -> Fixes | None:
        """Only those of the failures that the page shows."""
        found = load_outcome(self.store, self.evaluation.skill, self.evaluation.target, Fixes)
        return found if found and found.tasks and found.plan == self.measurement.plan else None

    @cached_property
    def improvement(self) -> Improvement | None:
        return load_outcome(self.store, self.evaluation.skill, self.evaluation.target, Improvement)

    @cached_property
    def ablation(self) -> Ablation | None:
        return load_outcome(self.store, self.evaluation.skill, self.evaluation.target, Ablation)

    @cached_property
    def context(self) -> ContextCost | None:
        text = skill_text(self.store, self.measurement)
        return context_cost(text) if text else None

    @cached_property
    def versions(self) -> list[Recorded]:
        """The last result of each spell of a version and sample, the oldest first. Earlier runs
        of only some cases are left out, since their lift is of another suite."""
        names = history.names(self.store, self.evaluation.skill, self.evaluation.target)
        found = [self.recorded]
        for name in reversed(names[-MOST_RESULTS_READ:]):
            if len(found) == MOST_VERSIONS:
                break
            if (earlier := self.store.get(name, Recorded)) and earlier.id != self.recorded.id:
                one, later = earlier.evaluation.measurement, found[-1].evaluation.measurement
                same = (one.version, one.setup, one.sample) == (
                    later.version,
                    later.setup,
                    later.sample,
                )
                if not one.partial and (later.partial or not same):
                    found.append(earlier)
        return found[::-1]

    @cached_property
    def _links(self) -> dict[str | None, str]:
        cases = self.measurement.cases
        return {
            t.id: self.link(case.id, t.repeat, t.arm) for case in cases for t in case.trials if t.id
        }
