"""A trial's tool calls as checks count them: streamed, and with skill loads set apart."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from skill_evals.grading.base import NEEDS_NEW_TRIAL, Evidence, Finding
from skill_evals.grading.wording import brief
from skill_evals.traces.events import Damage, ToolCall, ToolResult
from skill_evals.traces.loads import only_looks

_STEPS = re.compile(r"(&&|\|\||[;\n]|\Z)")
_ABOUT_A_SKILL = re.compile(r"skill\.md|skills/", re.IGNORECASE)
_IDLE = re.compile(r"|true|pwd|cd .*|(echo|printf) [^>|]*")
_SHELL_FORMS = {
    "read": re.compile(r"(^|&&|;)\s*(cat|head|tail|nl|sed -n)\s+[^>|;&]*($|[|;&]|2>)"),
    "search": re.compile(r"(^|&&|;)\s*(rg|grep|find)\s"),
}


class Attempt(NamedTuple):
    """`place` orders attempts by when they were made; they arrive in the order they ended."""

    place: int
    call: ToolCall
    denied: bool
    result: ToolResult | None = None


def attempts(evidence: Evidence) -> Iterator[Attempt]:
    """A call that the harness rejected, as it does one of an unknown tool, is none."""
    waiting: dict[str, Attempt] = {}
    for place, event in enumerate(evidence.events()):
        if isinstance(event, ToolCall):
            if event.id in waiting:
                yield waiting[event.id]
            waiting[event.id] = Attempt(place, event, False)
        elif isinstance(event, ToolResult) and event.id in waiting:
            # A command with an exit code ran, even if the sandbox then stood in its way.
            denied = event.denied and event.exit_code is None
            attempt = waiting.pop(event.id)._replace(denied=denied, result=event)
            if denied or not event.rejected:
                yield attempt
    yield from waiting.values()


def work(evidence: Evidence) -> Iterator[Attempt]:
    """The attempts without skill loads, which only one arm can make."""
    loads = load_calls(evidence)
    for attempt in attempts(evidence):
        if call := without_load(attempt.call, loads):
            yield attempt._replace(call=call)


def load_calls(evidence: Evidence) -> set[str]:
    return {load.call for load in evidence.trace.skill_loads if load.call}


def without_load(call: ToolCall, loads: set[str]) -> ToolCall | None:
    """What a call did besides loading a skill: `cat SKILL.md && make` still ran `make`."""
    if call.kind == "skill":
        return None
    if call.id not in loads:
        return call
    parts = _STEPS.split(call.command or "")
    rest = [
        (step, joint)
        for step, joint in zip(parts[::2], parts[1::2], strict=False)
        if not (_ABOUT_A_SKILL.search(step) and only_looks(replace(call, command=step.strip())))
    ]
    if all(_IDLE.fullmatch(step.strip()) for step, _ in rest):
        return None
    command = "".join(step + joint for step, joint in rest).strip().rstrip("&|; ")
    return replace(call, command=command, arguments={"command": command})


def shell_does(call: ToolCall, kind: str) -> bool:
    """Whether a command does the job of a tool of this kind."""
    return kind in _SHELL_FORMS and bool(_SHELL_FORMS[kind].search((call.command or "")[:2000]))


def arguments_text(call: ToolCall) -> str:
    return msgspec.json.encode(call.arguments).decode()


def summary(call: ToolCall) -> str:
    return f"{call.name} {call.command or call.path or arguments_text(call)}"


def if_trace_is_whole(evidence: Evidence, passed: bool, found: str) -> Finding:
    """A finding that rests on something not being in the trace."""
    # The trace's own list also names what the workspace lost, such as a socket.
    for event in evidence.events() if passed and evidence.trace.damage else ():
        if isinstance(event, Damage):
            lost = f"part of the trace is lost ({brief(event.reason)})"
            # What a harness masked, it would mask again, and drawing until it does not hides leaks.
            details = {} if evidence.trace.masked else {NEEDS_NEW_TRIAL: True}
            return Finding(None, f"{found}, but {lost}; --fresh draws new trials", details)
    return Finding(passed, found)
