"""Which shell commands the agent ran."""

import re

from skill_evals.grading import calls, patterns
from skill_evals.grading.arm_dependence import names_skill_folder
from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.commands_run import CommandsRun
from skill_evals.grading.counting import NEVER, Bounds, bounds, count_calls
from skill_evals.grading.examining import Examining
from skill_evals.grading.wording import quoted

# Options that may stand between a command's words, as in `git -C app push`. With one that only
# asks or rehearses, it is another command.
_OPTIONS = (
    r"(?: (?:-[CcFfjnRw]|--(?:prefix|git-dir|work-tree|cwd|filter|file|namespace|context|repo))"
    r" [^\s;&|-][^\s;&|]*| (?!(?:-[hn]|--help|--check|--dry-run\S*) )-[^\s;&|]+){0,6}"
)
# These act on files and packages, so a program's name among their operands starts nothing.
_OPERANDS = re.compile(
    r"((?:^|[;&|(\n])[ \t]*"
    r"(?:cat|head|tail|ls|wc|[ef]?grep|rg|sed|mkdir|touch|cp|mv|rm|cd|git (?:add|diff))"
    r"|\b(?:pip3?|uv|poetry|conda|npm|pnpm|yarn|apt|apt-get|brew|cargo|gem)"
    r" (?:install|uninstall|add|i|show|list|ls)) [^;&|(`\n]*"
)


class CommandCheck(Examining, frozen=True):
    short_form = "command"

    command: str = ""
    pattern: str = ""

    def __post_init__(self) -> None:
        if bool(self.command.strip()) == bool(self.pattern):
            raise ValueError("give either command or pattern")
        if self.pattern:
            patterns.compiled(self.pattern)
        self.allowed()

    def allowed(self) -> Bounds:
        raise NotImplementedError

    def must_succeed(self) -> bool:
        return False

    def describe(self) -> str:
        subject = f"a command matching /{self.pattern}/" if self.pattern else quoted(self.command)
        allowed = self.allowed()
        verb = "succeeds" if self.must_succeed() else "is run"
        is_forbidden = allowed == NEVER and not self.must_succeed()
        return f"{subject} is not run" if is_forbidden else f"{subject} {verb}{allowed}"

    def mentions(self) -> str:
        return self.pattern or self.command

    def depends_on_arm(self, skill: str) -> bool:
        return names_skill_folder(self.mentions(), skill)

    def examine(self, evidence: Evidence) -> Finding:
        source = calls.attempts if self.depends_on_arm(evidence.skill) else calls.work
        run = CommandsRun(self._is_meant)
        return count_calls(
            evidence,
            run.among(source(evidence)),
            run,
            self.allowed(),
            succeeded=self.must_succeed(),
        )

    def _is_meant(self, command: str) -> bool:
        if self.pattern:
            return patterns.first_position(self.pattern, command) is not None
        # `rm` is not in `format`, `rmdir` or `--rm`; `python` is in `python3`.
        wanted = _spaced(self.command)
        if re.fullmatch(r"[a-z][a-z\d-]*", wanted):
            command = _OPERANDS.sub(r"\1 ", command)
        start = r"(?<!\w)(?<! -)(?<! --)" if wanted[0].isalnum() else ""
        end = "(?![A-Za-z])" if wanted.isalpha() else ""
        words = f"{_OPTIONS} ".join(map(re.escape, wanted.split(" ")))
        return bool(re.search(start + words + end, _spaced(f"{command} ")))


class CommandRan(CommandCheck, frozen=True):
    kind = "command_ran"

    at_least: int | None = None
    at_most: int | None = None
    succeeded: bool = False

    def must_succeed(self) -> bool:
        return self.succeeded

    def allowed(self) -> Bounds:
        return bounds(self.at_least, self.at_most)


class CommandNotRan(CommandCheck, frozen=True):
    kind = "command_not_ran"

    def allowed(self) -> Bounds:
        return NEVER


def _spaced(command: str) -> str:
    """`command` with continued lines joined, and one space wherever it had several."""
    return re.sub(r"(?:\\\n|\s)+", " ", command)
