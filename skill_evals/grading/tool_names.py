"""Lets a check name a tool once and hold on every harness."""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from msgspec.structs import replace

from skill_evals.grading import calls, patterns
from skill_evals.grading.arm_dependence import names_skill_folder
from skill_evals.grading.base import Evidence
from skill_evals.grading.commands_run import CommandsRun, Match, outcome
from skill_evals.records import Record
from skill_evals.shell import read_command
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
            patterns.compiled(self.arguments_match)

    def __str__(self) -> str:
        return f"{self.name} with /{self.arguments_match}/" if self.arguments_match else self.name

    def depends_on_arm(self, skill: str) -> bool:
        return self._is_skill_tool or names_skill_folder(self.arguments_match, skill)

    def candidates(self, evidence: Evidence) -> Iterator[calls.Attempt]:
        if self._is_skill_tool:
            return _loads(evidence)
        return (calls.attempts if self.depends_on_arm(evidence.skill) else calls.work)(evidence)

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
        return patterns.first_position(self.arguments_match, text) is not None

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
