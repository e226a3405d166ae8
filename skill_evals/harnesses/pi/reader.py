"""Turns the output of `pi --mode json` into events."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import convert

from skill_evals.harnesses.session_reader import SKILLS, Registered, SessionReader
from skill_evals.records import Record
from skill_evals.traces.events import (
    Event,
    Failed,
    Refused,
    SkillLoad,
    Tokens,
    ToolKind,
    ToolResult,
    Truncated,
    Usage,
)

KINDS: dict[str, ToolKind] = {
    "bash": "shell",
    "read": "read",
    "write": "write",
    "edit": "write",
    **dict.fromkeys(("grep", "find", "ls"), "search"),
}
INJECTED = re.compile(r'<skill name=".*" location=".*?([^/\n]+)/SKILL\.md">')
UNEXPANDED = re.compile(r"/skill:(\S+)")
# The stop reasons of Anthropic, OpenAI, Bedrock and Google.
REFUSAL = re.compile(
    "refusal|sensitive|content_filter|guardrail|SAFETY|PROHIBITED|BLOCKLIST|SPII|RECITATION"
)
EXIT_NOTICE = re.compile(r"\n\nCommand exited with code \d+$")


class Block(Record, frozen=True):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: dict[str, Any] = {}


class Price(Record, frozen=True):
    total: float


class Counts(Record, frozen=True, rename="camel"):
    input: int
    output: int
    cache_read: int
    cache_write: int
    cost: Price


class Reply(Record, frozen=True, rename="camel"):
    content: list[Block]
    model: str
    stop_reason: str
    usage: Counts
    response_model: str = ""
    error_message: str = ""
    raw_stop_reason: str = ""


class Output(Record, frozen=True, rename="camel"):
    content: list[Block]
    structured_content: Any = None


class Ended(Record, frozen=True, rename="camel"):
    tool_call_id: str
    result: Output
    is_error: bool


class PiReader(SessionReader):
    kinds = KINDS
    rejection = re.compile(r'Tool \S+ not found|Validation failed for tool "')
    _error = ""

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        match record:
            case {"type": "message_end", "message": {"role": "assistant"} as reply}:
                yield from self._reply(convert(reply, Reply))
            case {"type": "message_end", "message": {"content": [{"text": str(prompt)}, *_]}}:
                if injected := INJECTED.match(prompt):
                    yield SkillLoad(injected[1], loaded=True, explicit=True)
                elif unknown := UNEXPANDED.match(prompt):
                    yield Failed("not_registered", f'pi did not register "{unknown[1]}"')
            case {"type": "tool_execution_end"}:
                yield from self.result(_result(convert(record, Ended)))
            case {"type": "auto_retry_start"}:
                yield self.retry(self._error)
            case {"type": "compaction_end", "result": {"usage": counts}}:
                yield self._count(convert(counts, Counts))
            case {"type": "agent_settled"}:
                yield self.gave_up(self._error) if self._error else self.finished()
            case {"type": kind} if kind == SKILLS:
                yield from self.registered(convert(record, Registered).skills)

    def _reply(self, reply: Reply) -> Iterator[Event]:
        failed = reply.stop_reason in ("error", "aborted")
        self._error = (reply.error_message or reply.stop_reason) if failed else ""
        if not failed or reply.usage.input:
            yield self._count(reply.usage)
        if REFUSAL.search(reply.raw_stop_reason):
            yield from self.model(reply.response_model or reply.model)
            yield Refused(reply.raw_stop_reason)
            return
        if failed:
            return
        self.replied()
        self.used_tools |= reply.stop_reason == "toolUse"
        yield from self.model(reply.response_model or reply.model)
        yield from self.said("\n".join(block.text for block in reply.content if block.text))
        for block in reply.content:
            if block.type == "toolCall":
                yield self.call(block.id, block.name, block.arguments)
        if reply.stop_reason == "length":
            yield Truncated()

    def _count(self, counts: Counts) -> Usage:
        tokens = Tokens(counts.input, counts.output, counts.cache_read, counts.cache_write)
        return self.count(str(len(self.spent)), tokens, counts.cost.total)


def _result(ended: Ended) -> ToolResult:
    output = "\n".join(block.text or f"[{block.type}]" for block in ended.result.content)
    match ended.result.structured_content:
        case {"exit_code": int(code)}:
            output = EXIT_NOTICE.sub("", output) if code else output
            return ToolResult(ended.tool_call_id, output, ended.is_error, exit_code=code)
    return ToolResult(ended.tool_call_id, output, ended.is_error)
