"""What the readers of someone else's program have in common."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from skill_evals.harnesses.base import Reader
from skill_evals.harnesses.causes import cause_of, is_too_long, subagent_failure
from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.traces.events import (
    Damage,
    Event,
    Failed,
    Finished,
    Listing,
    Message,
    Model,
    Retry,
    SkillLoad,
    Tokens,
    ToolCall,
    ToolKind,
    ToolResult,
    Usage,
)

EXIT = "skill_evals.exit"
SANDBOX_BROKEN = lazy(r"(bwrap|sandbox-exec): .*")

SKILLS = "skill_evals.skills"
SERVERS = "skill_evals.servers"
MOST_RETRIES = 3
LISTED = lazy(r"<name>([^<]*)</name>.*?<location>([^<]*)</location>", re.DOTALL)
INSTALLED = lazy(r"/\.\w+/skills/(?:.*/)?([^/]+)/SKILL\.md$", re.IGNORECASE)
PATH_FIELDS = ("path", "file_path", "filePath", "dir_path")


class Exit(Record, frozen=True):
    exit_code: int | None
    stderr: str


class ProgramReader(Reader):
    """Reports a record of a known type but the wrong shape as damage."""

    def read(self, record: dict[str, Any]) -> Iterable[Event]:
        try:
            if record.get("type") == EXIT:
                return list(self.exited(msgspec.convert(record, Exit)))
            events = list(self.events(record))
        except msgspec.ValidationError as error:
            return [Damage(f"a record of type {record.get('type')} was not understood: {error}")]
        # A harness whose own sandbox cannot start lets the agent go on with no working command.
        outputs = [event.output for event in events if isinstance(event, ToolResult)]
        return events + [
            Failed("setup", f"the harness's own sandbox does not start: {broken[0]}")
            for broken in filter(None, map(SANDBOX_BROKEN.match, outputs))
        ]

    @abstractmethod
    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        """May raise msgspec.ValidationError."""

    def exited(self, ending: Exit) -> Iterator[Event]:
        said = ending.stderr.strip()[-1000:] or "it printed no error"
        yield Failed("crash", f"exited with status {ending.exit_code} before answering: {said}")


def tokens_from_total(sent: int, output: int, cache_read: int, cache_write: int = 0) -> Tokens:
    """For a program whose count of what was `sent` takes in the cached tokens."""
    return Tokens(max(sent - cache_read - cache_write, 0), output, cache_read, cache_write)


class Registered(Record, frozen=True):
    """Each skill's name, with the path of its SKILL.md."""

    skills: dict[str, str]


class SessionReader(ProgramReader):
    """A subclass names its tools' `kinds`, and the field in which its skill tool takes a name."""

    kinds: Mapping[str, ToolKind]
    skill_field = "name"
    # The output of its tool for sub-agents where one broke off. The group is the reason.
    broken_subagent: re.Pattern[str] | None = None
    # How the output of a call begins where the harness did not know the tool or its arguments.
    rejection: re.Pattern[str] | None = None

    def __init__(self) -> None:
        self.turn = 0
        self.used_tools = False
        self._has_results = False
        self.spent: dict[str, Usage] = {}
        self._answer = self._model = ""
        self._failures = 0
        self._names: dict[str, str] | None = None
        self._calls: dict[str, ToolCall] = {}
        self._servers: dict[str, str] = {}

    def read(self, record: dict[str, Any]) -> Iterable[Event]:
        if record.get("type") == SERVERS:
            self._servers = dict(record["prefixes"])
            return ()
        return super().read(record)

    def registered(self, skills: Mapping[str, str]) -> Iterator[Event]:
        """A harness names a skill by its frontmatter, and we by its folder."""
        if self._names is None:
            folders = {name: INSTALLED.search(path) for name, path in skills.items()}
            self._names = {n: at[1] if at else f"built-in:{n}" for n, at in folders.items()}
            yield Listing(tuple(sorted(at[1] for at in folders.values() if at)))

    def skill_name(self, called: object) -> str:
        return (self._names or {}).get(str(called), str(called))

    def model(self, name: str) -> Iterator[Event]:
        if name and name != self._model:
            self._model = name
            yield Model(name)

    def replied(self) -> None:
        self.turn += 1
        self._failures, self._answer = 0, ""

    def said(self, text: str, *, subagent: bool = False) -> Iterator[Event]:
        if text.strip():
            self._answer = self._answer if subagent else text
            yield Message("assistant", text, subagent)

    def call(
        self, key: str, name: str, arguments: dict[str, Any], *, subagent: bool = False
    ) -> ToolCall:
        self.used_tools = True
        kind = self.kinds.get(name, "other")
        # A check names an MCP tool as Claude Code does.
        if kind == "other" and (starts := list(filter(name.startswith, self._servers))):
            start = max(starts, key=len)
            name, kind = f"mcp__{self._servers[start]}__{name.removeprefix(start)}", "mcp"
        texts = {field: value for field, value in arguments.items() if isinstance(value, str)}
        command = texts.get("command") if kind == "shell" else None
        path = next((texts[field] for field in PATH_FIELDS if field in texts), None)
        turn = max(self.turn, 1)
        self._calls[key] = ToolCall(key, name, kind, turn, arguments, command, path, subagent)
        return self._calls[key]

    def kind_of(self, key: str) -> ToolKind | None:
        return self._calls[key].kind if key in self._calls else None

    def result(self, result: ToolResult) -> Iterator[Event]:
        if self.rejection and result.failed and result.exit_code is None:
            result = replace(result, rejected=bool(self.rejection.match(result.output)))
        yield result
        self._has_results = True
        call = self._calls.pop(result.id, None)
        if call and call.kind == "skill":
            name = self.skill_name(call.arguments.get(self.skill_field, ""))
            reason = result.output if result.failed else ""
            yield SkillLoad(name, not result.failed, reason=reason, call=call.id)
        elif call and call.kind == "agent" and self.broken_subagent:
            for reason in self.broken_subagent.findall(result.output):
                yield from subagent_failure(reason)

    def count(self, reply: str, tokens: Tokens | None, cost: float | None = None) -> Usage:
        """Totals are unknown once a part of them is. A price of 0 is one that was not known."""
        self.spent[reply] = Usage(tokens if tokens and tokens.total else None, cost or None)
        counts = [part.tokens for part in self.spent.values() if part.tokens]
        costs = [part.cost for part in self.spent.values() if part.cost]
        if len(counts) < len(self.spent):
            return Usage(None)
        total = sum(counts, Tokens(0, 0))
        return Usage(total, sum(costs) if len(costs) == len(counts) else None)

    def retry(self, message: str, status: int | None = None) -> Event:
        """Some programs would go on for minutes, and with a wrong key too."""
        self._failures += 1
        cause = cause_of(message, status, "outage")
        if self._failures > MOST_RETRIES or cause in ("login", "usage_limit"):
            return Failed(cause, message)
        return Retry(cause)

    def gave_up(self, message: str, status: int | None = None) -> Event:
        """An agent that has filled its context is graded on what it left."""
        if not is_too_long(message) or status == 429:
            return Failed(cause_of(message, status), message)
        return self.finished() if self.turn else Failed("setup", message)

    def finished(self) -> Event:
        """A new version's output must not pass for an agent that did nothing."""
        found = {
            "reply": self.turn,
            "list of skills": self._names is not None,
            "result of the tools that were used": self._has_results or not self.used_tools,
        }
        if missing := [what for what, present in found.items() if not present]:
            hint = "`skill-evals doctor` shows the version that was tested"
            return Failed("crash", f"the harness's output has no {missing[0]} that we know; {hint}")
        return Finished(self._answer)


def skills_in(system_prompt: str) -> dict[str, str]:
    """Those in an <available_skills> list."""
    return dict(LISTED.findall(system_prompt.partition("<available_skills>\n")[2]))
