"""Turns the output of `opencode run --format json` into events."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import convert

from skill_evals.harnesses.causes import cause_of, is_too_long
from skill_evals.harnesses.program_reader import Exit
from skill_evals.harnesses.session_reader import SKILLS, Registered, SessionReader
from skill_evals.harnesses.sessions import RETRYING
from skill_evals.records import Record
from skill_evals.traces.events import (
    Damage,
    Event,
    Failed,
    Refused,
    SkillLoad,
    Tokens,
    ToolKind,
    ToolResult,
    Truncated,
)

STARTED = "skill_evals.started"
SUBAGENT = "skill_evals.subagent"
KINDS: dict[str, ToolKind] = {
    "bash": "shell",
    "read": "read",
    "skill": "skill",
    "task": "agent",
    "question": "question",
    **dict.fromkeys(("write", "edit", "apply_patch"), "write"),
    **dict.fromkeys(("grep", "glob"), "search"),
    **dict.fromkeys(("webfetch", "websearch"), "web"),
}
REFUSALS = ("The user rejected permission", "The user has specified a rule")


class State(Record, frozen=True):
    status: str
    input: dict[str, Any]
    output: str = ""
    error: str = ""
    metadata: dict[str, Any] = {}


class Tool(Record, frozen=True, rename={"call_id": "callID"}):
    tool: str
    call_id: str
    state: State


class Cached(Record, frozen=True):
    read: int
    write: int


class Counts(Record, frozen=True):
    input: int
    output: int
    reasoning: int
    cache: Cached


class Step(Record, frozen=True):
    id: str
    reason: str
    tokens: Counts
    cost: float


class Trouble(Record, frozen=True, rename="camel"):
    message: str = ""
    status_code: int | None = None


class OpencodeReader(SessionReader):
    kinds = KINDS
    broken_subagent = re.compile(r"(?s)^Subagent failed \(task_id: \w+\): (.*)")
    rejection = re.compile(r"The (arguments provided to the tool are|\S+ tool was called with) inv")
    _answered = _replying = _in_step = False
    _overflow = ""

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        match record:
            case {"type": "step_start"}:
                if self._in_step:
                    yield self.retry("the provider's stream ended early")
                self._answered, self._replying, self._in_step = False, False, True
                self._overflow = ""
            case {"type": "text" | "tool_use" | "step_finish"}:
                if not self._replying:
                    self.replied()
                self._replying, self._in_step = True, record["type"] != "step_finish"
                yield from self._part(convert(record.get("part"), dict[str, Any]), subagent=False)
            case {"type": "error", "error": {"name": name} as error}:
                trouble = convert(error.get("data", {}), Trouble)
                message = f"{name}: {trouble.message}"
                if name == "ContextOverflowError":  # it tries to make room, and to go on
                    self._overflow = f"the prompt is too long: {trouble.message}"
                elif name != "ContentFilterError":  # its step has told of that
                    yield Failed(cause_of(message, trouble.status_code), message)
            case {"type": kind} if kind == STARTED:
                yield from self.model(str(record.get("model")))
                if record.get("skill"):
                    yield SkillLoad(self.skill_name(record["skill"]), loaded=True, explicit=True)
            case {"type": kind, "parts": None} if kind == SUBAGENT:
                yield Damage("opencode did not tell what a sub-agent did")
                yield self.count("a sub-agent", None)
            case {"type": kind} if kind == SUBAGENT:
                for part in convert(record.get("parts"), list[dict[str, Any]]):
                    yield from self._part(part, subagent=True)
            case {"type": kind} if kind == SKILLS:
                yield from self.registered(convert(record, Registered).skills)
            case {"type": kind} if kind == RETRYING:
                self._in_step = False
                if not is_too_long(said := str(record.get("text")).rpartition(" error.error=")[2]):
                    yield self.retry(said)

    def exited(self, ending: Exit) -> Iterator[Event]:
        """Nothing else tells that it has finished."""
        answered, self._answered = self._answered, False
        if self._overflow and not answered:
            yield self.gave_up(self._overflow)
        else:
            yield from [self.finished()] if answered else super().exited(ending)

    def _part(self, part: dict[str, Any], *, subagent: bool) -> Iterator[Event]:
        match part.get("type"):
            case "text":
                yield from self.said(convert(part.get("text"), str), subagent=subagent)
            case "tool":
                tool = convert(part, Tool)
                yield self.call(tool.call_id, tool.tool, tool.state.input, subagent=subagent)
                yield from self.result(_result(tool))
            case "step-finish":
                step = convert(part, Step)
                self.used_tools |= step.reason == "tool-calls"
                self._answered = not subagent and step.reason in ("stop", "length")
                yield self.count(step.id, _tokens(step.tokens), step.cost)
                if not subagent and step.reason == "content-filter":
                    yield Refused(step.reason)
                elif not subagent and step.reason == "length":
                    yield Truncated()


def _tokens(counts: Counts) -> Tokens:
    cache = counts.cache
    return Tokens(counts.input, counts.output + counts.reasoning, cache.read, cache.write)


def _result(tool: Tool) -> ToolResult:
    state = tool.state
    code = convert(state.metadata.get("exit"), int | None)
    failed = state.status != "completed" or bool(code) or tool.tool == "invalid"
    denied = state.error.startswith(REFUSALS)
    return ToolResult(tool.call_id, state.output or state.error, failed, denied, code)
