"""A trial's tool calls as checks count them: streamed, and with skill loads set apart."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from skill_evals.grading.base import Evidence, Finding
from skill_evals.traces.events import ToolCall, ToolResult

_STEPS = re.compile(r"&&|\|\||[;\n]")
_SKILL_FOLDER = (
    r"SKILL\.md|\.(claude|agents|codex)/skills|skills/{0}(?![\w-])|{0}/(scripts|references|assets)"
)


class Attempt(NamedTuple):
    """`place` orders attempts by when they were made; they arrive in the order they ended."""

    place: int
    call: ToolCall
    denied: bool


def attempts(evidence: Evidence) -> Iterator[Attempt]:
    waiting: dict[str, Attempt] = {}
    for place, event in enumerate(evidence.events()):
        if isinstance(event, ToolCall):
            if event.id in waiting:
                yield waiting[event.id]
            waiting[event.id] = Attempt(place, event, False)
        elif isinstance(event, ToolResult) and event.id in waiting:
            yield waiting.pop(event.id)._replace(denied=event.denied)
    yield from waiting.values()


def work(evidence: Evidence) -> Iterator[Attempt]:
    """The attempts without skill loads, which only one arm can make."""
    loads = load_calls(evidence)
    for attempt in attempts(evidence):
        if call := without_load(attempt.call, loads):
            yield attempt._replace(call=call)


def load_calls(evidence: Evidence) -> dict[str, str]:
    """The skill that each loading call asked for, by the call's id."""
    return {load.call: load.name for load in evidence.trace.skill_loads if load.call}


def without_load(call: ToolCall, loads: dict[str, str]) -> ToolCall | None:
    """What a call did besides loading a skill: `cat SKILL.md && make` still ran `make`."""
    if call.kind == "skill":
        return None
    if call.id not in loads:
        return call
    steps = [step.strip() for step in _STEPS.split(call.command or "")]
    rest = [step for step in steps if step and "skill.md" not in step.lower()]
    if all(step.startswith("cd ") for step in rest):
        return None
    command = " && ".join(rest)
    return replace(call, command=command, arguments={"command": command})


def names_skill_folder(text: str, skill: str) -> bool:
    """Whether a command or pattern speaks of files that are there only with the skill."""
    plain = text.replace("[.]", ".").replace("\\", "")
    return bool(re.search(_SKILL_FOLDER.format(re.escape(skill)), plain))


def arguments_text(call: ToolCall) -> str:
    return msgspec.json.encode(call.arguments).decode()


def summary(call: ToolCall) -> str:
    return f"{call.name} {call.command or call.path or arguments_text(call)}"


def if_trace_is_whole(evidence: Evidence, passed: bool, found: str) -> Finding:
    """A finding that rests on something not being in the trace."""
    if passed and evidence.trace.damage:
        return Finding(None, f"{found}, but part of the trace is lost: {evidence.trace.damage[0]}")
    return Finding(passed, found)
