"""Turns the output of `copilot --output-format json` into events."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import convert

from skill_evals.harnesses.causes import cause_of, is_too_long, subagent_failure
from skill_evals.harnesses.program_reader import Exit, tokens_from_total
from skill_evals.harnesses.session_reader import SessionReader
from skill_evals.records import Record
from skill_evals.traces.events import (
    Damage,
    Event,
    Failed,
    Refused,
    Tokens,
    ToolKind,
    ToolResult,
    Truncated,
)

USAGE = "skill_evals.usage"
READ = (
    *("session.skills_loaded", "session.error", "model.call_failure", "assistant.turn_retry"),
    *("assistant.message", "tool.execution_start", "tool.execution_complete", "result"),
)
KINDS: dict[str, ToolKind] = {
    "bash": "shell",
    "view": "read",
    "skill": "skill",
    "task": "agent",
    "ask_user": "question",
    **dict.fromkeys(("create", "edit", "apply_patch"), "write"),
    **dict.fromkeys(("grep", "rg", "glob"), "search"),
    **dict.fromkeys(("web_fetch", "web_search"), "web"),
}
EXIT_NOTICE = re.compile(r"\n?<shellId: \S+ completed with exit code \d+>$")
REFUSED_LOGIN = re.compile(r"Error: (No a|A)uthentication .*(\s+.*)?")
# In place of whatever it takes for a credential, in commands and answers too.
MASK = re.compile(r"(?<!\*)\*{6}(?!\*)")


class Data(Record, frozen=True, rename="camel"):
    pass


class Listed(Data, frozen=True):
    name: str
    path: str = ""
    enabled: bool = True


class Reply(Data, frozen=True):
    content: str
    model: str = ""
    tool_requests: list[Any] = []


class Started(Data, frozen=True):
    tool_call_id: str
    tool_name: str
    arguments: Any = None


class Text(Data, frozen=True):
    content: str = ""
    message: str = ""
    code: str = ""


class Execution(Data, frozen=True):
    exit_code: int | None = None


class Ended(Data, frozen=True):
    tool_call_id: str
    success: bool
    result: Text = Text()
    error: Text = Text()
    shell_execution: Execution = Execution()


class Counts(Data, frozen=True):
    """`input_tokens` includes both kinds of cached tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    finish_reason: str | None = None
    interaction_type: str | None = None


class Trouble(Data, frozen=True):
    message: str = ""
    error_message: str = ""
    error_type: str = ""
    status_code: int | None = None

    @property
    def text(self) -> str:
        return self.message or self.error_message or f"HTTP {self.status_code}"


class CopilotReader(SessionReader):
    kinds = KINDS
    skill_field = "skill"
    rejection = re.compile(
        r"""Tool '.*' does not exist|"[\w.]+": (Required|Expected|Invalid)|Multiple validation"""
    )
    _trouble = Trouble()
    # Why the main agent's last reply ended.
    _stop = ""

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        data, subagent = record.get("data"), bool(record.get("agentId"))
        if str(record.get("type")).startswith(("assistant.", "tool.")) and MASK.search(str(data)):
            yield Damage("Copilot CLI masked text that it took for a secret", masked=True)
        match record:
            case {"type": "session.skills_loaded", "data": {"skills": skills}}:
                listed = convert(skills, list[Listed])
                yield from self.registered({one.name: one.path for one in listed if one.enabled})
            case {"type": "assistant.message"}:
                reply = convert(data, Reply)
                self.used_tools |= bool(reply.tool_requests)
                if not subagent:
                    self.replied()
                    yield from self.model(reply.model)
                yield from self.said(reply.content, subagent=subagent)
            case {"type": "tool.execution_start"}:
                call = convert(data, Started)
                given = call.arguments
                arguments = given if isinstance(given, dict) else {"input": given}
                yield self.call(call.tool_call_id, call.tool_name, arguments, subagent=subagent)
            case {"type": "tool.execution_complete"}:
                yield from self.result(_result(convert(data, Ended)))
            case {"type": "model.call_failure"}:
                self._trouble = convert(data, Trouble)
            case {"type": "assistant.turn_retry"}:
                yield self.retry(self._trouble.text, self._trouble.status_code)
            case {"type": "session.error"} if not subagent:
                error = convert(data, Trouble)
                words = f"{error.text} {self._trouble.error_message}"
                cause = cause_of(words, error.status_code)
                cause = "usage_limit" if error.error_type == "quota" else cause
                overflowed = is_too_long(error.text) and cause == "crash"
                yield self.gave_up(error.text) if overflowed else Failed(cause, error.text)
            case {"type": "session.error"}:
                error = convert(data, Trouble)
                yield from subagent_failure(error.text, error.status_code)
            case {"type": "result"} if self._stop in ("content_filter", "refusal"):
                yield Refused(self._stop)
            case {"type": "result", "exitCode": 0}:
                yield from [Truncated()] if self._stop == "length" else ()
                yield self.finished()
            case {"type": kind, "data": {"usage": usage}} if kind == USAGE:
                counts = convert(usage, Counts)
                if counts.interaction_type == "conversation-agent":
                    self._stop = counts.finish_reason or ""
                yield self.count(str(len(self.spent)), _tokens(counts))

    def exited(self, ending: Exit) -> Iterator[Event]:
        if refused := REFUSED_LOGIN.search(ending.stderr):
            yield Failed("login", " ".join(refused[0].split()))
        else:
            yield from super().exited(ending)


def _tokens(counts: Counts) -> Tokens:
    read, written = counts.cache_read_tokens, counts.cache_write_tokens
    return tokens_from_total(counts.input_tokens, counts.output_tokens, read, written)


def _result(ended: Ended) -> ToolResult:
    code = ended.shell_execution.exit_code
    output = EXIT_NOTICE.sub("", ended.result.content) or ended.error.message
    failed = not ended.success or bool(code)
    return ToolResult(ended.tool_call_id, output, failed, ended.error.code == "denied", code)
