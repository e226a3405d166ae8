"""Whether a shell call ran a command, or only mentioned it, and how that ended."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from posixpath import basename
from typing import NamedTuple

from skill_evals.grading.calls import Attempt
from skill_evals.shell import SHELL, Reading, Step, read_command

_NOT_FOUND = re.compile(
    r"(?m)(?:^|: )['\u2018]?([\w./+-]+)['’]?: "
    r"(?:(?:command )?not found|No such file or directory)\s*$"
    r"|command not found: (\S+)|python[\d.]*: No module named (\S+)|Failed to spawn: `(.+)`"
    r"|failed to run command \W(\S+)\W:|can't open file '(?:/workspace/)?(.+)'"
)
_SCRIPTS_KEPT = 100
_LONGEST_SCRIPT = 100_000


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
