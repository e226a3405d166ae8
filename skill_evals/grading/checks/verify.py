"""A command of the author's own, run on a copy of the finished workspace."""

import re

from skill_evals.grading.base import CheckType, Evidence, Finding
from skill_evals.grading.wording import ending, quoted

_NOT_FOUND = re.compile(r"bash: (?:line 1: )?(\S+): command not found")
_CHANGE_OF_FOLDER = re.compile(r"^\s*cd \S+ *&&")


class Verify(CheckType, frozen=True):
    kind = "verify"
    short_form = "command"
    runs_commands = True

    command: str
    exit_code: int = 0
    timeout: float = 120

    def __post_init__(self) -> None:
        if not self.command.strip():
            raise ValueError("the command is empty")
        if not 0 <= self.exit_code <= 255:
            raise ValueError("exit_code must be from 0 to 255")
        if not 0 < self.timeout <= 86_400:
            raise ValueError("timeout must be above 0 seconds, and at most a day")

    def describe(self) -> str:
        return f"{quoted(self.command)} exits {self.exit_code}"

    def grade(self, evidence: Evidence) -> Finding:
        with evidence.restore() as box:
            result = box.run_command(self.command, self.timeout)
        missing = _NOT_FOUND.match(result.output) if result.exit_code == 127 else None
        if missing and self._starts_with(missing[1]):
            hint = "install it where the sandbox sees it, or give its path in the workspace"
            return Finding(None, f"the sandbox has no program {quoted(missing[1])}; {hint}")
        outcome = (
            f"did not end in {self.timeout:g} s"
            if result.exit_code is None
            else f"exit {result.exit_code}"
        )
        output = ending(result.output)
        return Finding(
            result.exit_code == self.exit_code, f"{outcome}: {output}" if output else outcome
        )

    def _starts_with(self, program: str) -> bool:
        """Nothing of the agent's has run by then, so it could not have put the program on PATH."""
        return _CHANGE_OF_FOLDER.sub("", self.command).split()[:1] == [program]
