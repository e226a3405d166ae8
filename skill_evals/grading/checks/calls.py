"""Which commands the agent ran, which tools it called and which skills it loaded."""

import re
from itertools import pairwise

from skill_evals.grading import calls, matching
from skill_evals.grading.arm_dependence import names_skill_folder
from skill_evals.grading.base import CheckType, Evidence, Examining, Finding
from skill_evals.grading.calls import CommandsRun, if_trace_is_whole
from skill_evals.grading.tool_names import NEVER, Bounds, Tool, bounds, count_calls
from skill_evals.grading.wording import listed, quoted
from skill_evals.grading.workspace import selector
from skill_evals.patterns import lazy

# Options that may stand between a command's words, as in `git -C app push`. With one that only
# asks or rehearses, it is another command.
_OPTIONS = (
    r"(?: (?:-[CcFfjnRw]|--(?:prefix|git-dir|work-tree|cwd|filter|file|namespace|context|repo))"
    r" [^\s;&|-][^\s;&|]*| (?!(?:-[hn]|--help|--check|--dry-run\S*) )-[^\s;&|]+){0,6}"
)
# These act on files and packages, so a program's name among their operands starts nothing.
_OPERANDS = lazy(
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
            matching.compiled(self.pattern)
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
        source = calls.attempts if evidence.is_about_subject(self.depends_on_arm) else calls.work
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
            return matching.first_position(self.pattern, command) is not None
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


class ToolCheck(Examining, frozen=True):
    short_form = "name"

    name: str
    arguments_match: str = ""

    def __post_init__(self) -> None:
        self.describe()  # builds the tool and the bounds, which refuse bad values

    @property
    def tool(self) -> Tool:
        return Tool(self.name, self.arguments_match)

    def allowed(self) -> Bounds:
        raise NotImplementedError

    def must_succeed(self) -> bool:
        return False

    def describe(self) -> str:
        allowed = self.allowed()
        if self.must_succeed():
            return f"{self.tool} succeeds{allowed}"
        return f"{self.tool} is {'not called' if allowed == NEVER else f'called{allowed}'}"

    def mentions(self) -> str:
        return self.arguments_match

    def depends_on_arm(self, skill: str) -> bool:
        return self.tool.depends_on_arm(skill)

    def examine(self, evidence: Evidence) -> Finding:
        attempts, match = self.tool.candidates(evidence), self.tool.matcher()
        return count_calls(evidence, attempts, match, self.allowed(), succeeded=self.must_succeed())


class ToolCalled(ToolCheck, frozen=True):
    kind = "tool_called"

    at_least: int | None = None
    at_most: int | None = None
    succeeded: bool = False

    def must_succeed(self) -> bool:
        return self.succeeded

    def allowed(self) -> Bounds:
        return bounds(self.at_least, self.at_most)


class ToolNotCalled(ToolCheck, frozen=True):
    kind = "tool_not_called"

    def allowed(self) -> Bounds:
        return NEVER


class ToolOrder(Examining, frozen=True):
    """Goes by each tool's first call; one that is named again, by its next call."""

    kind = "tool_order"
    short_form = "names"

    names: tuple[str | Tool, ...]

    def __post_init__(self) -> None:
        if len(self.tools) < 2:
            raise ValueError("an order needs at least two names")

    @property
    def tools(self) -> list[Tool]:
        return [Tool(each) if isinstance(each, str) else each for each in self.names]

    def describe(self) -> str:
        return ", then ".join(map(str, self.tools))

    def mentions(self) -> str:
        return " ".join(tool.arguments_match for tool in self.tools)

    def depends_on_arm(self, skill: str) -> bool:
        return any(tool.depends_on_arm(skill) for tool in self.tools)

    def examine(self, evidence: Evidence) -> Finding:
        tools = self.tools
        steps: list[tuple[int, int, Tool]] = []
        for index, tool in enumerate(tools):
            after = steps[-1][0] if tool in tools[:index] else -2
            match = tool.matcher()
            found = (
                (each.place, each.call.turn)
                for each in tool.candidates(evidence)
                if (matched := match(each)) and matched.found
                if each.place > after and not each.denied
            )
            first = min(found, default=None)
            if first is None:
                since = f" after {tools[index - 1]}" if tool in tools[:index] else ""
                return Finding(False, f"{tool} was never called{since}")
            steps.append((*first, tool))
        for (place, turn, tool), (next_place, next_turn, next_tool) in pairwise(steps):
            if next_place < place:
                return Finding(
                    False, f"{next_tool} came in turn {next_turn}, before {tool} in turn {turn}"
                )
        return Finding(True, ", then ".join(f"{tool} in turn {turn}" for _, turn, tool in steps))


class SkillCheck(CheckType, frozen=True):
    short_form = "skill"

    skill: str = ""

    def meant(self, under_test: str) -> str:
        """The skill's name as traces have it, with no plugin prefix."""
        return self.skill.rpartition(":")[2].strip().lstrip("$/") or under_test

    def depends_on_arm(self, skill: str) -> bool:
        return self.meant(skill).casefold() == skill.casefold()

    def rank(self, evidence: Evidence) -> int | None:
        """How many other skills were loaded before this one; None if it never was."""
        loaded = [name.casefold() for name in evidence.trace.skills_loaded]
        names = {self.meant(one).casefold() for one in evidence.own_skills}
        return next((place for place, name in enumerate(loaded) if name in names), None)

    def account(self, evidence: Evidence) -> str:
        loaded = evidence.trace.skills_loaded
        found = f"loaded {', then '.join(loaded)}" if loaded else "no skill was loaded"
        for load in evidence.trace.skill_loads:
            if load.name in map(self.meant, evidence.own_skills) and load.name not in loaded:
                return f"{found}; a try at {load.name} failed: {load.reason or 'no reason given'}"
        return found


class SkillUsed(SkillCheck, frozen=True):
    kind = "skill_used"

    first: bool = False

    def describe(self) -> str:
        return f"{self.skill or 'the skill'} is loaded{' first' if self.first else ''}"

    def grade(self, evidence: Evidence) -> Finding:
        rank = self.rank(evidence)
        return Finding(rank == 0 if self.first else rank is not None, self.account(evidence))


class SkillNotUsed(SkillCheck, frozen=True):
    kind = "skill_not_used"

    def describe(self) -> str:
        return f"{self.skill or 'the skill'} is not loaded"

    def grade(self, evidence: Evidence) -> Finding:
        return if_trace_is_whole(evidence, self.rank(evidence) is None, self.account(evidence))


class ReferenceRead(CheckType, frozen=True):
    kind = "reference_read"
    short_form = "path"

    path: str

    def __post_init__(self) -> None:
        selector(self.path)

    def describe(self) -> str:
        return f"the skill's {self.path} is read"

    def depends_on_arm(self, skill: str) -> bool:
        return True

    def grade(self, evidence: Evidence) -> Finding:
        folders = tuple(f"{name}/" for name in evidence.own_skills)
        read = [each for each in evidence.trace.references if each.startswith(folders)]
        is_meant = selector(self.path)
        for path in read:
            inside = path.partition("/")[2]
            if any(map(is_meant, (path, inside, inside.removeprefix("references/")))):
                return Finding(True, f"read {path}")
        return Finding(False, f"read only {listed(read)}" if read else "read no file of the skill")
