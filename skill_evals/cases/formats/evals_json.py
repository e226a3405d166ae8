"""Reads the evals.json family and trigger sets: finds the cases in a document of any layout."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skill_evals.cases.formats import aliases
from skill_evals.cases.formats.aliases import Fields, as_list, snake
from skill_evals.cases.formats.inverted import with_negatives_inverted
from skill_evals.cases.formats.loose_case import has_prompt, read_case, skill_names
from skill_evals.cases.written import EvalFile, WrittenCase, unread_warnings

_FOR_EVERY_CASE = re.compile(r".*(assertions|expectations|criteria|checks|setup|fixtures?|files)")


def read(path: Path, document: object, root: Path) -> EvalFile | None:
    """None where the document holds no cases."""
    rows = [row for row in _rows(document, {}, path.stem) if not aliases.is_blank(row)]
    if not rows or not (any(map(has_prompt, rows)) or "eval" in path.stem.lower()):
        return None
    if all(aliases.RESULT_KEYS & row.keys() for row in rows):
        return EvalFile(path)
    top = Fields(document if isinstance(document, dict) and not has_prompt(document) else {})
    shared = [key for key in top.left if _FOR_EVERY_CASE.fullmatch(key)]
    return read_rows(path, rows, root, skill_names(top), shared)


def read_rows(
    path: Path, rows: list[Any], root: Path, skills: tuple[str, ...], unread: list[str]
) -> EvalFile:
    cases: list[WrittenCase] = []
    for row in rows:
        case, left = read_case(row, path, root)
        cases.append(case)
        unread = [*unread, *left]
    warnings = unread_warnings(unread)
    return EvalFile(path, tuple(with_negatives_inverted(cases, rows)), skills, warnings=warnings)


def _rows(value: object, implied: dict[str, Any], name: str, listed: bool = False) -> Iterator[Any]:
    """Each case, with what its place implies: an id, or whether it should trigger."""
    if isinstance(value, dict) and has_prompt(value):
        named = Fields(value).take(aliases.ID) is not None
        yield (implied if named else {"id": name, **implied}) | value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _rows(inner, _implied(key, implied), str(key), _is_case_list(key))
    elif isinstance(value, list):
        items = as_list(value)
        holds_cases = listed or any(isinstance(one, dict) and has_prompt(one) for one in items)
        for item in items:
            inner = [] if not isinstance(item, dict) or has_prompt(item) else _group(item, implied)
            if inner:
                yield from inner
            elif holds_cases and isinstance(item, dict):
                yield implied | item
            elif holds_cases:
                yield {**implied, "prompt": item}


def _group(group: dict[Any, Any], implied: dict[str, Any]) -> list[Any]:
    skills = skill_names(Fields(group))
    inherited = {**implied, "skills": list(skills)} if skills else implied
    return list(_rows({k: v for k, v in group.items() if _is_case_list(k)}, inherited, ""))


def _is_case_list(key: object) -> bool:
    return snake(key) in aliases.CASE_LISTS or bool(_implied(key, {}))


def _implied(key: object, implied: dict[str, Any]) -> dict[str, Any]:
    if aliases.NEGATIVE_LIST.fullmatch(snake(key)):
        return {**implied, "should_trigger": False}
    if aliases.POSITIVE_LIST.fullmatch(snake(key)):
        return {**implied, "should_trigger": True}
    return implied
