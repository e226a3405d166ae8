"""Values in JSON that the agent wrote or answered with."""

import re
from typing import Any

from msgspec import UNSET

from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.examining import Examining, UnmetError
from skill_evals.grading.json_documents import query, read_document, shown, values_at
from skill_evals.grading.wording import listed
from skill_evals.grading.workspace import selector


class JsonValue(Examining, frozen=True):
    kind = "json_value"
    short_form = "path"

    path: str = ""
    at: str = "$"
    equals: Any = UNSET
    absent: bool = False

    def __post_init__(self) -> None:
        if self.path:
            selector(self.path)
        query(self.at)
        if self.absent and (self.equals is not UNSET or self.at == "$"):
            raise ValueError("absent needs at, and cannot go with equals")

    def describe(self) -> str:
        source = self.path or "the answer"
        subject = source if self.at == "$" else f"{self.at} in {source}"
        if self.equals is not UNSET:
            return f"{subject} is {shown(self.equals)}"
        return (
            f"{subject} is {'absent' if self.absent else 'JSON' if self.at == '$' else 'present'}"
        )

    def examine(self, evidence: Evidence) -> Finding:
        document = read_document(evidence, self.path)
        values = values_at(document, self.at)
        if not values:
            return Finding(self.absent, f"there is no {self.at} in {shown(document)}")
        single = query(self.at).singular_query()
        found = f"{self.at} is {shown(values[0] if single else values)}"
        if self.equals is UNSET:
            return Finding(not self.absent, found)
        passed = all(_same(value, self.equals) for value in values) or (
            not single and _same(values, self.equals)
        )
        return Finding(passed, found if passed else f"{found}, not {shown(self.equals)}")


class Fields(Examining, frozen=True):
    """The benchmark works out completeness and consistency from the finding's details."""

    kind = "fields"
    short_form = "expected"

    expected: tuple[str, ...]
    path: str = ""

    def __post_init__(self) -> None:
        if not self.expected or not all(self.expected):
            raise ValueError("expected must name at least one field, and no empty one")
        if self.path:
            selector(self.path)
        for name in self.expected:
            query(name)

    def describe(self) -> str:
        return f"{self.path or 'the answer'} has {listed(self.expected)}"

    def examine(self, evidence: Evidence) -> Finding:
        expected = list(dict.fromkeys(self.expected))
        try:
            document = read_document(evidence, self.path)
            values = {name: _field(document, name) for name in expected}
        except UnmetError as reason:
            return Finding(False, str(reason), {"expected": expected, "found": {}})
        found = {name: value for name, value in values.items() if value is not None}
        missing = [name for name in expected if name not in found]
        count = f"found {len(found)} of {len(expected)} fields"
        return Finding(
            not missing,
            f"{count}; missing or blank: {listed(missing)}" if missing else count,
            {"expected": expected, "found": found},
        )


def _field(document: Any, name: str) -> Any:
    values = [
        value
        for value in values_at(document, name)
        if value is not None and not (isinstance(value, str) and not value.strip())
    ]
    return (values[0] if query(name).singular_query() else values) if values else None


def _same(found: Any, wanted: Any) -> bool:
    """Equal as JSON, where true is not 1."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        wanted = {str(key): value for key, value in wanted.items()}
        return found.keys() == wanted.keys() and all(_same(found[k], wanted[k]) for k in found)
    if isinstance(found, list) and isinstance(wanted, list | tuple):
        return len(found) == len(wanted) and all(map(_same, found, wanted))
    # Eval files keep 12.50 as it was typed, since it may be a version or a price.
    if type(found) in (int, float) and re.fullmatch(r"-?\d+\.\d+0", str(wanted)):
        return bool(found == float(wanted))
    return bool(found == wanted) and isinstance(found, bool) == isinstance(wanted, bool)
