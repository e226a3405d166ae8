"""A command of the author's own, run on a copy of the finished workspace."""

from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.needs import Demand
from skill_evals.grading.running import Attempt, Running, require_not_killed, run
from skill_evals.grading.wording import ending, quoted
from skill_evals.harnesses.base import Box


class Verify(Running, frozen=True):
    kind = "verify"
    short_form = "command"

    command: str
    exit_code: int = 0
    timeout: float = 120

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.command.strip():
            raise ValueError("the command is empty")
        if not 0 <= self.exit_code <= 255:
            raise ValueError("exit_code must be from 0 to 255")
        if not 0 < self.timeout <= 86_400:
            raise ValueError("timeout must be above 0 seconds, and at most a day")

    def describe(self) -> str:
        return f"{quoted(self.command)} exits {self.exit_code}"

    def demand(self) -> Demand:
        return Demand(self.command)

    def attempt(self, evidence: Evidence, box: Box) -> Attempt:
        result = run(box, self.with_own_files(self.command, evidence, box), self.timeout)
        passed, timed_out = result.exit_code == self.exit_code, result.exit_code is None
        if not passed:
            require_not_killed(result.exit_code, self.command)
        outcome = f"did not end in {self.timeout:g} s" if timed_out else f"exit {result.exit_code}"
        found = f"{outcome}: {output}" if (output := ending(result.output)) else outcome
        return Attempt(Finding(passed, found, timed_out=timed_out), result.output)
