"""Turns Gemini CLI's stream-json output, with parts of its saved conversation, into events."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import convert

from skill_evals.harnesses.program_reader import Exit, tokens_from_total
from skill_evals.harnesses.session_reader import SKILLS, Registered, SessionReader
from skill_evals.harnesses.sessions import RETRYING
from skill_evals.records import Record
from skill_evals.traces.events import (
    Damage,
    Event,
    Refused,
    Tokens,
    ToolKind,
    ToolResult,
    Truncated,
)

REPLY = "skill_evals.reply"
SUBAGENT_CALL = "skill_evals.subagent_call"
KINDS: dict[str, ToolKind] = {
    "run_shell_command": "shell",
    "activate_skill": "skill",
    "invoke_agent": "agent",
    "ask_user": "question",
    **dict.fromkeys(("read_file", "read_many_files"), "read"),
    **dict.fromkeys(("write_file", "replace"), "write"),
    **dict.fromkeys(("grep_search", "glob", "list_directory"), "search"),
    **dict.fromkeys(("web_fetch", "google_web_search"), "web"),
}
REFUSAL = "The model response was blocked due to"
CUT_SHORT = "Model response was truncated"
WRAPPER = re.compile(r"^<untrusted_context>\n|\n</untrusted_context>$")
COMMAND_OUTPUT = re.compile(
    r"Output: (.*?)(?:\nExit Code: (\d+))?(\nSignal: \w+)?(?:\nBackground PIDs: [\d, ]+)?"
    r"\nProcess Group PGID: \d+",
    re.DOTALL,
)


class Started(Record, frozen=True):
    tool_id: str
    tool_name: str
    parameters: dict[str, Any]


class Ended(Record, frozen=True):
    """`response` is what the model got, and `output` what a terminal would show."""

    tool_id: str
    status: str
    response: dict[str, Any] | None = None
    output: str = ""
    error: dict[str, str] = {}


class Counts(Record, frozen=True):
    input: int = 0
    cached: int = 0
    total: int = 0


class Reply(Record, frozen=True):
    id: str
    subagent: bool
    model: str | None
    tokens: Counts


class Totals(Record, frozen=True):
    input_tokens: int
    cached: int
    total_tokens: int
    tool_calls: int


class GeminiReader(SessionReader):
    kinds = KINDS
    broken_subagent = re.compile(r"(?s)^Subagent '[^']*' failed\. Error: (.*)")
    _error = ""
    _replying = False

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        match record:
            case {"type": "message"}:
                self._reply()
                yield from self.said(convert(record.get("content"), str))
            case {"type": "tool_use"}:
                self._reply()
                call = convert(record, Started)
                yield self.call(call.tool_id, call.tool_name, call.parameters)
            case {"type": "tool_result"}:
                self._replying = False
                yield from self._result(convert(record, Ended))
            case {"type": "error", "severity": "error", "message": message}:
                self._error = str(message)
            case {"type": "result", "status": "success"}:
                self._replying = False
                yield self._settle(convert(record.get("stats"), Totals))
                yield self.finished()
            case {"type": "result"} if self._error.startswith(REFUSAL):
                yield self._settle(convert(record.get("stats"), Totals))
                yield Refused(self._error)
            case {"type": "result"} if self._error.startswith(CUT_SHORT):
                self._reply()
                self._error, self._replying = "", False
                yield self._settle(convert(record.get("stats"), Totals))
                yield from (Truncated(), self.finished())
            case {"type": "result", "error": {"message": message}}:
                self._error = str(message)
            case {"type": kind} if kind == REPLY:
                reply = convert(record, Reply)
                yield from self.model("" if reply.subagent else reply.model or "")
                yield self.count(f"reply {reply.id}", _tokens(reply.tokens))
            case {"type": kind} if kind == SUBAGENT_CALL:
                call = convert(record, Started)
                yield self.call(call.tool_id, call.tool_name, call.parameters, subagent=True)
                yield from self._result(convert(record, Ended))
            case {"type": kind} if kind == SKILLS:
                yield from self.registered(convert(record, Registered).skills)
            case {"type": kind} if kind == RETRYING:
                yield self.retry(str(record.get("text")))

    def exited(self, ending: Exit) -> Iterator[Event]:
        """It exits with the HTTP status, of which only the last byte is left."""
        if not self._error:
            yield from super().exited(ending)
            return
        status = 256 + (ending.exit_code or 0)
        error, self._error, self._replying = self._error, "", False
        yield self.gave_up(error, status if status >= 400 else None)

    def _reply(self) -> None:
        if not self._replying:
            self.replied()
        self._replying = True

    def _settle(self, totals: Totals) -> Event:
        """A prompt's totals take in its replies, and requests that were saved nowhere."""
        self.used_tools |= totals.tool_calls > 0
        self.spent = {key: part for key, part in self.spent.items() if key.startswith("prompt")}
        counts = Counts(totals.input_tokens, totals.cached, totals.total_tokens)
        return self.count(f"prompt {len(self.spent)}", _tokens(counts))

    def _result(self, ended: Ended) -> Iterator[Event]:
        if ended.response is None:
            yield Damage("Gemini CLI did not save what a tool returned")
        given = ended.response or {}
        output = WRAPPER.sub("", str(given.get("output") or given.get("error") or ended.output))
        code = None
        if self.kind_of(ended.tool_id) == "shell" and (ran := COMMAND_OUTPUT.fullmatch(output)):
            output = "" if ran[1] == "(empty)" else ran[1]
            code = None if ran[3] else int(ran[2] or 0)
        denied = ended.error.get("type") in ("policy_violation", "path_not_in_workspace")
        failed = ended.status != "success" or bool(code)
        rejected = ended.error.get("type") in ("tool_not_registered", "invalid_tool_params")
        yield from self.result(ToolResult(ended.tool_id, output, failed, denied, code, rejected))


def _tokens(counts: Counts) -> Tokens:
    """Its own count of output leaves out thinking, which is paid for as output."""
    return tokens_from_total(counts.input, max(counts.total - counts.input, 0), counts.cached)
