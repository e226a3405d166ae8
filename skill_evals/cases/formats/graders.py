"""Turns a grader of `claude plugin eval` into a check."""

import re
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.formats.agent_exam import tool_count
from skill_evals.cases.formats.sentences import judged
from skill_evals.cases.model import Check
from skill_evals.documents import convert
from skill_evals.errors import InputError
from skill_evals.records import Record


class _Call(Record, frozen=True):
    tool: str
    input_match: str = ""


class _File(Record, frozen=True):
    path: str


class _Grader(Record, frozen=True):
    type: str
    name: str | int = ""
    body: str = ""
    criteria: str = ""
    pattern: str | int | float = ""
    flags: str = ""
    match: str = "contains"
    target: str | _File = "last_message"
    focus: str | _File = "last_message"
    tool: str = ""
    input_match: str = ""
    min: int = 1
    max: int | None = None
    before: str | _Call = ""
    after: str | _Call = ""
    path: str = ""
    exists: bool = True


def grader_check(written: dict[str, Any], names: Collection[str]) -> Check:
    grader = convert(written, _Grader, "its fields")
    criteria = grader.criteria.strip() or grader.body
    match grader.type:
        case "regex":
            check = _regex(grader)
        case "tool_used":
            check = _tool_used(grader, names)
        case "tool_order":
            check = Check("tool_order", {"names": [_call(grader.before), _call(grader.after)]})
        case "file_exists" if grader.exists:
            check = Check("file_exists", {"path": grader.path, "new": True})
        case "file_exists":
            check = Check("file_absent", {"path": grader.path})
        case "baseline":
            raise InputError("a comparison with a recorded run is not read", "use an llm grader")
        case _ if criteria and isinstance(grader.focus, _File):
            return judged(f"About the file {grader.focus.path}: {criteria}")
        case _ if criteria:
            return judged(criteria)
        case _:
            raise InputError(f'a grader of type "{grader.type}" has no criteria for the judge')
    return replace(check, text=check.text or str(grader.name))


def _python_pattern(pattern: str, flags: str = "") -> str:
    """JavaScript's spelling of named groups, any character and flags, in Python's."""
    pattern = re.sub(r"(?<!\\)\(\?<(?=[A-Za-z_])", "(?P<", pattern)
    pattern = re.sub(r"\\k<(\w+)>", r"(?P=\1)", pattern).replace("[^]", r"[\s\S]")
    kept = "".join(flag for flag in "ims" if flag in flags)
    return f"(?{kept}){pattern}" if kept else pattern


def _regex(grader: _Grader) -> Check:
    pattern = _python_pattern(str(grader.pattern) or grader.body, grader.flags)
    how = re.fullmatch(r"contains|not_contains|count:\s*(\d{1,4})", grader.match)
    if not how:
        raise InputError(f'match is "{grader.match}"', "write contains, not_contains or count:N")
    params: dict[str, Any] = {"pattern": pattern, "negate": how[0] == "not_contains"}
    if how[1]:
        params |= {"count": int(how[1])}
    if isinstance(grader.target, _File):
        return Check("file_matches", {**params, "path": grader.target.path})
    if grader.target == "last_message":
        return Check("answer_matches", params)
    if grader.target == "trace":
        return Check("trace_matches", params)
    if grader.target == "files":
        times = (
            f"exactly {how[1]} matches" if how[1] else "no match" if params["negate"] else "a match"
        )
        return judged(f"The paths of the files that the agent created hold {times} of /{pattern}/")
    raise InputError(f'the target "{grader.target}" is not read')


def _tool_used(grader: _Grader, names: Collection[str]) -> Check:
    """A call of `Skill` becomes a check that any harness can pass, and stays out of the lift."""
    if grader.tool == "Skill" and (grader.max == 0 or grader.min >= 1):
        kind = "skill_not_used" if grader.max == 0 else "skill_used"
        if not grader.input_match:
            return Check(kind, {})
        matching = [name for name in names if _names(grader.input_match, name)]
        if len(matching) > 1:
            matching = [name for name in matching if name in grader.input_match]
        if matching:
            return Check(kind, {"skill": max(matching, key=len)})
    tool = _call(_Call(grader.tool, grader.input_match))
    return tool_count(tool if isinstance(tool, dict) else {"name": tool}, grader.min, grader.max)


def _names(pattern: str, skill: str) -> bool:
    plugins = ["", *(f"{plugin}:" for plugin in re.findall(r"([\w-]+):", pattern))]
    try:
        compiled = re.compile(_python_pattern(pattern))
    except (re.error, OverflowError, RecursionError):
        return False
    return any(compiled.search(f'{{"skill":"{plugin}{skill}"}}') for plugin in plugins)


def _call(call: str | _Call) -> str | dict[str, str]:
    if isinstance(call, str):
        return call
    if not call.input_match:
        return call.tool
    return {"name": call.tool, "arguments_match": _python_pattern(call.input_match)}
