"""A trial's tool calls as checks count them, and whether a shell call really ran a command."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from posixpath import basename
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from skill_evals.grading.base import NEEDS_NEW_TRIAL, Evidence, Finding
from skill_evals.patterns import lazy
from skill_evals.shell import SHELL, Reading, Step, read_command
from skill_evals.shortening import brief
from skill_evals.traces.events import Damage, ToolCall, ToolResult
from skill_evals.traces.loads import only_looks

_STEPS = lazy(r"(&&|\|\||[;\n]|\Z)")
_ABOUT_A_SKILL = lazy(r"skill\.md|skills/", re.IGNORECASE)
_IDLE = lazy(r"|true|pwd|cd .*|(echo|printf) [^>|]*")
_SHELL_FORMS = {
    "read": re.compile(r"(^|&&|;)\s*(cat|head|tail|nl|sed -n)\s+[^>|;&]*($|[|;&]|2>)"),
    "search": re.compile(r"(^|&&|;)\s*(rg|grep|find)\s"),
}

_NOT_FOUND = lazy(
    r"(?m)(?:^|: )['\u2018]?([\w./+-]+)['’]?: "
    r"(?:(?:command )?not found|No such file or directory)\s*$"
    r"|command not found: (\S+)|python[\d.]*: No module named (\S+)|Failed to spawn: `(.+)`"
    r"|failed to run command \W(\S+)\W:|can't open file '(?:/workspace/)?(.+)'"
)
_SCRIPTS_KEPT = 100
_LONGEST_SCRIPT = 100_000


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


class Match(NamedTuple):
    """`succeeded` is None where the trace does not show it."""

    succeeded: bool | None
    # False for a command that the shell did not find.
    found: bool = True


def outcome(attempt: Attempt) -> Match:
    """Of the whole call."""
    result = attempt.result
    return Match(not (result.failed or result.exit_code) if result else None)


class CommandsRun:
    """Must see every call of one trial, since a script that one writes may be run by another."""

    def __init__(self, matches: Callable[[str], bool]) -> None:
        self._matches = matches
        self._scripts: dict[str, str] = {}

    def __call__(self, attempt: Attempt) -> Match | None:
        call = attempt.call
        if call.command is None:
            self._see_write(attempt)
            return None
        reading = read_command(call.command)
        self._keep({} if attempt.denied else reading.written)
        if not self._is_run(call.command, reading):
            return None
        if absent := _absent(attempt, reading):
            reading = read_command(call.command, absent)
            # What is left of the command must hold it, or one step with its notes.
            if not (self._matches(reading.text) or any(map(self._is_meant, reading.steps))):
                return Match(succeeded=False, found=False)
        whole = outcome(attempt).succeeded
        meant = list(filter(self._is_meant, reading.steps))
        shown = (step.shares_success if whole else step.shares_failure for step in meant)
        is_known = not meant or (any(shown) if whole else all(shown))
        return Match(whole if is_known else None)

    def among(self, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
        """Those that are commands."""
        for attempt in attempts:
            if attempt.call.command is None:
                self._see_write(attempt)
            else:
                yield attempt

    def _see_write(self, attempt: Attempt) -> None:
        path, content = attempt.call.path or "", attempt.call.arguments.get("content")
        if path.endswith(".sh") and isinstance(content, str) and not attempt.denied:
            self._keep({path: content})

    def _is_run(self, command: str, reading: Reading) -> bool:
        if self._matches(reading.text) or any(map(self._is_meant, reading.steps)):
            return True
        # As `git commit -m "fix` does, it may begin in a command and go on into its note.
        return self._matches(command) and not any(map(self._matches, reading.notes))

    def _is_meant(self, step: Step) -> bool:
        if self._matches(step.text) or any(map(self._matches, _scripts(step, self._scripts))):
            return True
        return (
            bool(step.notes)
            and self._matches(shlex.join(step.words))
            and not any(map(self._matches, step.notes))
        )

    def _keep(self, written: dict[str, str]) -> None:
        for path, text in written.items():
            self._scripts[basename(path)] = text[:_LONGEST_SCRIPT]
        for name in list(self._scripts)[:-_SCRIPTS_KEPT]:
            del self._scripts[name]


def _scripts(step: Step, written: dict[str, str]) -> list[str]:
    """What runs of the script that a step starts, if the agent wrote it."""
    source = written.get(basename(step.script))
    only_parses = SHELL.fullmatch(step.program) and step.words[1:2] == ("-n",)
    if source is None or only_parses:
        return []
    if step.script.endswith(".sh") or SHELL.fullmatch(step.program) or "sh" in source[:20]:
        return [read_command(source).text]
    return [read_command(f"python3 -c {shlex.quote(source)}").text.removeprefix("python3 -c ")]


def _absent(attempt: Attempt, reading: Reading) -> set[str]:
    """What was not found, each time that the command started it."""
    if attempt.result is None:
        return set()
    output = attempt.result.output
    lines = (line[-300:] for line in (output[:20_000] + output[20_000:][-20_000:]).splitlines())
    said = Counter(
        "".join(names).removeprefix("./") for line in lines for names in _NOT_FOUND.findall(line)
    )
    started = Counter(name for step in reading.steps for name in step.started)
    absent = {name for name, times in started.items() if said[name.removeprefix("./")] >= times}
    if attempt.result.exit_code == 127 and not said:
        absent |= {step.words[0] for step in reading.steps if step.shares_failure}
    return absent
