"""JSON that the agent wrote or answered with: its values, and its schema."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from skill_evals.grading.base import Evidence, Examining, Finding, UndecidedError, UnmetError
from skill_evals.grading.matching import answer_text
from skill_evals.grading.programs import program_path
from skill_evals.grading.schemas import check_schema, read_schema
from skill_evals.grading.wording import listed, quoted
from skill_evals.grading.workspace import finished_files, read_text, require_kept, selector
from skill_evals.patterns import lazy
from skill_evals.shortening import brief, ending

if TYPE_CHECKING:
    from jsonpath import JSONPath

_FENCE = lazy(r"^[ \t]*```(\w*)[ \t]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
# Not `[1]` in the middle of a sentence, nor an indented part of a larger value.
_OPENING = lazy(r"^[\[{]|(?<=[:`])[ ]?[\[{]|\{", re.MULTILINE)
_STEP = lazy(r"\[(-?\d+|\*)\]|([^.\[\]]+)")

SECONDS = 30.0


def read_document(evidence: Evidence, path: str) -> Any:
    """The JSON in a file, or in the answer where `path` is empty."""
    if not path:
        return _in_answer(answer_text(evidence))
    files = finished_files(evidence, path)
    require_kept(files)
    if len(files) > 1:
        raise UnmetError(f"{path} names more than one file: {listed(list(files))}")
    ((name, entry),) = files.items()
    try:
        return msgspec.json.decode(read_text(evidence, name, entry))
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnmetError(f"{name} is not valid JSON: {error}") from error


def _in_answer(answer: str) -> Any:
    for candidate in _candidates(answer):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(candidate)
    raise UnmetError(f"the answer holds no valid JSON: {quoted(answer)}")


def _candidates(answer: str) -> Iterator[str]:
    """The whole answer, its code blocks from the last, then the first value amid prose."""
    yield answer
    blocks = [
        block for language, block in _FENCE.findall(answer) if language.lower() in ("", "json")
    ]
    yield from reversed(blocks)
    start = 0
    for opening in islice(_OPENING.finditer(answer), 0 if blocks else 1000):
        if opening.end() <= start:
            continue
        try:
            _, end = json.JSONDecoder().raw_decode(answer, opening.end() - 1)
        except json.JSONDecodeError as error:
            if error.pos > opening.end():
                return  # broken JSON, whose sound parts must not stand in for it
            start = error.pos
        except (ValueError, RecursionError):
            return
        else:
            yield answer[opening.end() - 1 : end]
            return


@lru_cache(maxsize=1024)
def query(at: str) -> "JSONPath":
    """A JSONPath, or a dotted path such as `items.0.name`. Raises ValueError."""
    import jsonpath

    environment = jsonpath.JSONPathEnvironment()
    # Their patterns would run with no time limit.
    del environment.function_extensions["match"], environment.function_extensions["search"]
    if "=~" in at:
        raise ValueError("a JSONPath cannot hold a pattern; use json_schema")
    is_json_path = at == "$" or at.startswith(("$.", "$["))
    try:
        compiled = environment.compile(at if is_json_path else _from_dotted(at))
    except jsonpath.JSONPathError as error:
        raise ValueError(f"{quoted(at)} is not a JSONPath: {error.args[0]}") from error
    if not isinstance(compiled, jsonpath.JSONPath):
        raise ValueError(f"{quoted(at)} joins several paths; give each its own check")
    return compiled


def values_at(document: Any, at: str) -> list[Any]:
    import jsonpath

    if not isinstance(document, dict | list):  # the library would parse a string again
        return [document] if str(query(at)) == "$" else []
    if isinstance(document, dict) and at in document:
        return [document[at]]
    try:
        return list(query(at).findall(document))
    except (jsonpath.JSONPathError, RecursionError) as error:
        raise UnmetError(f"{at} cannot be looked up: {brief(str(error))}") from error


def _from_dotted(at: str) -> str:
    if _STEP.sub("", at).strip("."):
        raise ValueError(f"{quoted(at)} is not a dotted path; a JSONPath starts with $")
    steps = (index or name for index, name in _STEP.findall(at))
    return "$" + "".join(
        f"[{step if re.fullmatch(r'0|-?[1-9][0-9]*|[*]', step) else json.dumps(step)}]"
        for step in steps
    )


def shown(value: object) -> str:
    return brief(msgspec.json.encode(value).decode())


class JsonValue(Examining, frozen=True):
    kind = "json_value"
    short_form = "path"

    path: str = ""
    at: str = "$"
    equals: Any = UNSET
    absent: bool = False
    # Text also equals the number or truth value that it spells, since a table's cell has no type.
    loosely: bool = False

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
        passed = all(_same(value, self.equals, self.loosely) for value in values) or (
            not single and _same(values, self.equals, self.loosely)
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


def _as_json(cell: str) -> str:
    """As spreadsheets write it: TRUE, 1,234.5, 1.234,5, or nothing at all."""
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        raise UndecidedError(f"the comma in {cell} may mark thousands or decimals; leave it out")
    if re.fullmatch(r"-?[1-9]\d{0,2}([,\s]\d{3})+(\.\d+)?", cell):
        return re.sub(r"[,\s]", "", cell)
    if re.fullmatch(r"-?\d+([.\s]\d{3})*,\d+", cell):
        return re.sub(r"[.\s]", "", cell).replace(",", ".")
    return cell.lower() if cell.isalpha() else cell or "null"


def _same(found: Any, wanted: Any, loosely: bool) -> bool:
    """Equal as JSON, where true is not 1."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        wanted = {str(key): value for key, value in wanted.items()}
        return found.keys() == wanted.keys() and all(
            _same(found[k], wanted[k], loosely) for k in found
        )
    if isinstance(found, list) and isinstance(wanted, list | tuple):
        return len(found) == len(wanted) and all(
            map(partial(_same, loosely=loosely), found, wanted)
        )
    if loosely and isinstance(wanted, str) and not isinstance(found, str):
        with suppress(msgspec.DecodeError, RecursionError):
            return _same(found, msgspec.json.decode(_as_json(wanted)), loosely=False)
    # Eval files keep 12.50 as it was typed, since it may be a version or a price.
    if type(found) in (int, float) and re.fullmatch(r"-?\d+\.\d+0", str(wanted)):
        return bool(found == float(wanted))
    return bool(found == wanted) and isinstance(found, bool) == isinstance(wanted, bool)


class JsonSchema(Examining, frozen=True):
    kind = "json_schema"
    short_form = "schema"

    schema: dict[str, Any] | str
    path: str = ""

    def __post_init__(self) -> None:
        if self.path:
            selector(self.path)
        if not self.schema:
            raise ValueError("the schema is empty")
        if isinstance(self.schema, dict):
            check_schema(self.schema)

    def describe(self) -> str:
        return f"{self.path or 'the answer'} fits the schema"

    def with_files(self, folder: Path, root: Path) -> Self:
        return replace(self, schema=read_schema(self.schema, folder, root))

    def examine(self, evidence: Evidence) -> Finding:
        given = msgspec.json.encode([self.schema, read_document(evidence, self.path)])
        # In a process of its own, since only that can stop a schema's runaway pattern.
        argv = [sys.executable, "-P", str(program_path("schema_errors"))]
        try:
            done = subprocess.run(
                argv, input=given, capture_output=True, timeout=SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            return Finding(None, f"the schema did not finish in {SECONDS:g} s; simplify it")
        if done.returncode:
            cause = ending(done.stderr.decode(errors="replace"), 200)
            return Finding(None, f"the schema could not be applied: {cause}")
        errors = msgspec.json.decode(done.stdout, type=list[str])
        return Finding(not errors, listed(errors, 3) or self.describe())
