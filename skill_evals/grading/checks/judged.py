"""Checks that are put to the judge: a sentence that must hold, and a scored rubric."""

from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta

from skill_evals.cases.formats.sentences import mentions_a_load
from skill_evals.errors import InputError
from skill_evals.grading.base import Finding, JudgedCheck, object_schema
from skill_evals.grading.schemas import read_schema

_BOOLEAN = {"type": "boolean"}


class Judge(JudgedCheck, frozen=True):
    kind = "judge"
    short_form = "text"

    text: Annotated[str, Meta(min_length=1)]

    def describe(self) -> str:
        return self.text

    def depends_on_arm(self, skill: str) -> bool:
        return mentions_a_load(self.text, skill)

    def question(self) -> str:
        return (
            f'Is this statement true of the record? "{self.text}"\n'
            'In "evidence", say in one short sentence whether the record shows it. '
            'Then "passed" is true if it does, false if it does not.'
        )

    def schema(self) -> dict[str, Any]:
        # Evidence comes first, so that the answer follows from it.
        return object_schema(evidence={"type": "string"}, passed=_BOOLEAN)

    def finding(self, answer: dict[str, Any]) -> Finding:
        return Finding(answer["passed"], answer["evidence"])


class Rubric(JudgedCheck, frozen=True):
    kind = "rubric"
    short_form = "text"
    answer_tokens = 4096

    text: str = ""
    items: tuple[str, ...] = ()
    # Without one, the judge's `overall_pass` decides.
    threshold: Annotated[float, Meta(ge=0, le=100)] | None = None
    output: dict[str, Any] | str | None = msgspec.field(default=None, name="schema")

    def __post_init__(self) -> None:
        if not self.text and not self.items:
            raise ValueError("give `text` or `items`")
        deciding = "overall_pass" if self.threshold is None else "score"
        if isinstance(self.output, dict) and deciding not in self.output.get("required", ()):
            raise ValueError(f'the schema must require "{deciding}", which decides the check')

    def describe(self) -> str:
        bar = "" if self.threshold is None else f" (at least {self.threshold:g} of 100)"
        return f"{self.text or '; '.join(self.items)}{bar}"

    def with_files(self, folder: Path, root: Path) -> Self:
        if self.output is None:
            return self
        schema = read_schema(self.output, folder, root)
        try:
            return type(self)(self.text, self.items, self.threshold, schema)
        except ValueError as error:
            raise InputError(f"{self.output}: {error}") from error

    def question(self) -> str:
        items = "".join(f"\n{number}. {item}" for number, item in enumerate(self.items, 1))
        return (
            f"Rubric: {self.text}{items}\n"
            "Judge each item with a short note on what the record shows, "
            "then score the work as a whole from 0 to 100."
        )

    def schema(self) -> dict[str, Any]:
        if isinstance(self.output, dict):
            return _in_written_order(self.output)
        item = object_schema(id={"type": "string"}, notes={"type": "string"}, **{"pass": _BOOLEAN})
        return object_schema(
            checks={"type": "array", "items": item},
            score={"type": "integer"},
            overall_pass=_BOOLEAN,
        )

    def finding(self, answer: dict[str, Any]) -> Finding:
        score, overall = answer.get("score"), answer.get("overall_pass")
        scored = isinstance(score, int | float) and 0 <= score <= 100
        if self.threshold is None:
            passed = overall if isinstance(overall, bool) else None
        else:
            passed = answer["score"] >= self.threshold if scored else None
        if passed is None:
            return Finding(None, "the judge gave no score from 0 to 100 or no overall_pass", answer)
        items = answer.get("checks")
        missed = [
            f"{item.get('id')}: {item.get('notes')}"
            for item in (items if isinstance(items, list) else ())
            if isinstance(item, dict) and item.get("pass") is False
        ]
        summary = f"scored {score:g} of 100" if scored else f"overall_pass is {overall}"
        return Finding(passed, "; ".join([summary, *missed]), answer)


def _in_written_order(schema: dict[str, Any]) -> dict[str, Any]:
    """A plan sorts keys, which could put the decision before its reasons. A list is not sorted."""
    properties = schema.get("properties", {})
    ordered = {name: properties[name] for name in schema["required"] if name in properties}
    return schema | {"properties": ordered | properties} if properties else schema
