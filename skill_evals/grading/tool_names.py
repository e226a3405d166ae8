"""Names a tool once for every harness, and counts the calls that a check is about."""

from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from skill_evals.grading import calls, matching
from skill_evals.grading.arm_dependence import names_skill_folder
from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.calls import (
    Attempt,
    CommandsRun,
    Match,
    if_trace_is_whole,
    outcome,
    summary,
)
from skill_evals.grading.wording import listed, quoted, times
from skill_evals.records import Record
from skill_evals.shell import read_command
from skill_evals.shortening import brief
from skill_evals.traces.events import ToolCall, ToolKind, ToolResult

# Claude Code's names are the ones that authors write.
_KINDS: dict[str, ToolKind] = {
    "bash": "shell",
    "read": "read",
    "write": "write",
    "edit": "write",
    "multiedit": "write",
    "notebookedit": "write",
    "grep": "search",
    "glob": "search",
    "skill": "skill",
    "webfetch": "web",
    "websearch": "web",
    "task": "agent",
    "agent": "agent",
    "askuserquestion": "question",
}

_OTHERS_KEPT = 50


class Tool(Record, frozen=True, forbid_unknown_fields=True):
    """Calls of one tool, or those of them whose arguments match."""

    name: str
    arguments_match: str = ""

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise ValueError("the tool's name is empty")
        if "(" in self.name:
            raise ValueError("give the tool's name alone, and its arguments in arguments_match")
        if self.arguments_match:
            matching.compiled(self.arguments_match)

    def __str__(self) -> str:
        return f"{self.name} with /{self.arguments_match}/" if self.arguments_match else self.name

    def depends_on_arm(self, skill: str) -> bool:
        return self._is_skill_tool or names_skill_folder(self.arguments_match, skill)

    def candidates(self, evidence: Evidence) -> Iterator[calls.Attempt]:
        if self._is_skill_tool:
            return _loads(evidence)
        is_about_subject = evidence.is_about_subject(self.depends_on_arm)
        return (calls.attempts if is_about_subject else calls.work)(evidence)

    def matcher(self) -> Callable[[calls.Attempt], Match | None]:
        """For the candidates of one trial, in their order."""
        run = CommandsRun(self._is_in)

        def match(attempt: calls.Attempt) -> Match | None:
            call = attempt.call
            matched = run(attempt) if self.arguments_match else outcome(attempt)
            if not self._names(call):
                return None
            # Where the shell stands in for a tool that reads or searches, it is asked what for.
            if call.command and _KINDS.get(self.name.lower(), self.name) in ("read", "search"):
                matched = matched or (outcome(attempt) if self._is_in(call.command) else None)
            if matched or (call.command and self._is_in(call.command)):
                return matched
            if call.command is not None:
                # What the agent says of a command, or writes with it, is not run.
                text = read_command(call.command).text
                given = (each for each in call.arguments.items() if each[0] != "description")
                arguments = {key: text if value == call.command else value for key, value in given}
                call = replace(call, arguments=arguments)
            texts = filter(None, (calls.arguments_text(call), call.path))
            return outcome(attempt) if any(map(self._is_in, texts)) else None

        return match

    def _is_in(self, text: str) -> bool:
        return matching.first_position(self.arguments_match, text) is not None

    @property
    def _is_skill_tool(self) -> bool:
        return self.name.lower() in ("skill", "activate_skill")

    def _names(self, call: ToolCall) -> bool:
        wanted, own = self.name.lower(), call.name.lower()
        if self._is_skill_tool or fnmatchcase(own, wanted):
            return True
        if own.startswith("mcp__"):
            is_bare_name = own.endswith(f"__{wanted}") and wanted not in _KINDS
            return is_bare_name or own.startswith(f"{wanted}__")
        kind = _KINDS.get(wanted, wanted)
        # Codex has no tools to read or search, and uses its shell.
        if own != "bash" and calls.shell_does(call, kind):
            return True
        # Where the harness tells Write from Edit, so does the check.
        is_other_tool = self.name != kind and own in _KINDS and kind != "agent"
        return call.kind == kind and not is_other_tool


def _loads(evidence: Evidence) -> Iterator[calls.Attempt]:
    """Every skill load as a call of the Skill tool, however the harness made it."""
    by_call = {load.call: load for load in evidence.trace.skill_loads if load.call}
    for load in evidence.trace.skill_loads:
        if not load.call:
            call = ToolCall("", "Skill", "skill", 1, {"skill": load.name})
            yield calls.Attempt(-1, call, not load.loaded, ToolResult("", ""))
    for place, call, denied, result in calls.attempts(evidence):
        if call.id in by_call:
            load = by_call[call.id]
            arguments = {"skill": load.name} | call.arguments
            yield calls.Attempt(place, replace(call, arguments=arguments), not load.loaded, result)
        elif call.kind == "skill":
            yield calls.Attempt(place, call, denied, result)


class Bounds(NamedTuple):
    low: int
    high: int | None

    def admit(self, count: int) -> bool:
        return self.low <= count and (self.high is None or count <= self.high)

    def __str__(self) -> str:
        if self.high is None:
            return "" if self.low == 1 else f" at least {times(self.low)}"
        if self.low == self.high:
            return f" exactly {times(self.low)}"
        return f" {self.low} to {self.high} times" if self.low else f" at most {times(self.high)}"


NEVER = Bounds(0, 0)


def bounds(at_least: int | None, at_most: int | None) -> Bounds:
    """At least once, unless a bound is given. Raises ValueError."""
    low = at_least if at_least is not None else int(at_most is None)
    if low < 0 or (at_most is not None and at_most < low):
        raise ValueError("at_least and at_most must be 0 or more, and in that order")
    if low == 0 and at_most is None:
        raise ValueError("at_least 0 always holds; raise it or add at_most")
    return Bounds(low, at_most)


def count_calls(
    evidence: Evidence,
    attempts: Iterable[Attempt],
    match: Callable[[Attempt], Match | None],
    allowed: Bounds,
    *,
    succeeded: bool = False,
) -> Finding:
    """With `succeeded`, only the calls that did so count."""
    count, unsure, first, uncounted = 0, 0, "", ""
    others: dict[str, None] = {}
    for attempt in attempts:
        call, matched = attempt.call, match(attempt)
        shown = call.command or summary(call)
        if matched is None:
            if len(others) < _OTHERS_KEPT:
                others[brief(shown, 60)] = None
        elif attempt.denied:
            uncounted = f"; {quoted(shown)} was denied"
        # It is no credit to the agent that a forbidden program was not installed.
        elif not matched.found and allowed != NEVER:
            uncounted = f"; {quoted(shown)} was not found"
        elif succeeded and not matched.succeeded:
            unsure += matched.succeeded is None
            how = "failed" if matched.succeeded is False else "does not show its own exit status"
            uncounted = f"; {quoted(shown)} {how}"
        else:
            count += 1
            first = first or f"in turn {call.turn}: {quoted(shown)}"
    verb = "succeeded" if succeeded else "ran"
    if count:
        found = f"{verb} {times(count)}, {'first ' if count > 1 else ''}{first}{uncounted}"
    elif uncounted or not allowed.low:
        found = f"{'not seen to succeed' if unsure else f'never {verb}'}{uncounted}"
    else:
        found = f"never ran; the agent tried {listed(list(others), 3) or 'nothing else'}"
    if len({allowed.admit(number) for number in range(count, count + unsure + 1)}) > 1:
        return Finding(None, found)
    if allowed.high is None:
        return Finding(allowed.admit(count), found)
    return if_trace_is_whole(evidence, allowed.admit(count), found)
