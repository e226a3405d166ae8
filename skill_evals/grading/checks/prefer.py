"""The check that is asked of two trials at once."""

from typing import Annotated, Any

from msgspec import Meta

from skill_evals.grading.base import Finding, JudgedCheck, object_schema

BETTER = "better"


class Prefer(JudgedCheck, frozen=True):
    """It grades no single trial: a plan keeps it apart, and `grading.pairs` asks it."""

    kind = "prefer"
    short_form = "text"

    text: Annotated[str, Meta(pattern=r"\S")]

    def describe(self) -> str:
        return self.text

    def question(self) -> str:
        return (
            f"Record A and Record B are two attempts at the same task. {self.text}\n"
            "Their order means nothing, and length is no merit in itself. "
            'In "reason", compare them on that question in one or two sentences. '
            f'Then "{BETTER}" is "A", "B", or "neither" if they are equally good.'
        )

    def schema(self) -> dict[str, Any]:
        choice = {"type": "string", "enum": ["A", "B", "neither"]}
        return object_schema(reason={"type": "string"}, **{BETTER: choice})

    def finding(self, answer: dict[str, Any]) -> Finding:
        return Finding(answer[BETTER] == "A", answer["reason"], {BETTER: answer[BETTER]})
