"""The JSON that a trial produced, and the values at a place in it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from skill_evals.grading.base import Evidence
from skill_evals.grading.examining import UnmetError
from skill_evals.grading.texts import answer_text
from skill_evals.grading.wording import brief, listed, quoted
from skill_evals.grading.workspace import finished_files, read_text, require_kept

if TYPE_CHECKING:
    from jsonpath import JSONPath

_FENCE = re.compile(r"^[ \t]*```(\w*)[ \t]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
# Not `[1]` in the middle of a sentence, nor an indented part of a larger value.
_OPENING = re.compile(r"^[\[{]|(?<=[:`])[ ]?[\[{]|\{", re.MULTILINE)
_STEP = re.compile(r"\[(-?\d+|\*)\]|([^.\[\]]+)")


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
