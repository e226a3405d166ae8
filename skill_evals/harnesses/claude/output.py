"""Claude Code's stream-json output: its records, token counts and tools."""

from typing import Any

from msgspec.structs import astuple

from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.traces.events import Tokens, ToolCall, ToolKind, ToolResult, Usage

KINDS: dict[str, ToolKind] = {
    "Bash": "shell",
    "Monitor": "shell",
    "Read": "read",
    "Write": "write",
    "Edit": "write",
    "NotebookEdit": "write",
    "Glob": "search",
    "Grep": "search",
    "Skill": "skill",
    "WebFetch": "web",
    "WebSearch": "web",
    "Agent": "agent",
    "Task": "agent",
    "AskUserQuestion": "question",
}
REJECTED = lazy(r"<tool_use_error>(Error: No such tool available|InputValidationError)")
# Older versions tell of a denial only in these words.
DENIED = lazy(r"haven't granted it yet|requires? approval|was blocked\. For security")
# And in a case with a user, every version only in these.
NOBODY_APPROVES = "Tool permission request failed"
EXIT_CODE = lazy(r"Exit code (\d{1,3})\n?")


class Block(Record, frozen=True):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


class Counts(Record, frozen=True):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class Body(Record, frozen=True):
    content: str | list[Block]
    id: str = ""
    model: str = ""
    usage: Counts | None = None

    @property
    def blocks(self) -> list[Block]:
        return [Block("text", self.content)] if isinstance(self.content, str) else self.content


class Said(Record, frozen=True, rename={"is_replay": "isReplay"}):
    """An `assistant` or `user` record."""

    message: Body
    parent_tool_use_id: str | None = None
    is_replay: bool = False
    error: str | None = None


class StopDetails(Record, frozen=True):
    category: str | None = None
    explanation: str | None = None


class Stop(Record, frozen=True):
    stop_reason: str | None = None
    stop_details: StopDetails | None = None


class Delta(Record, frozen=True):
    delta: Stop | None = None
    usage: Counts | None = None


class Streamed(Record, frozen=True):
    event: Delta
    api_message_id: str | None = None
    parent_tool_use_id: str | None = None


class McpStatus(Record, frozen=True):
    name: str
    status: str


class Init(Record, frozen=True, rename={"permission_mode": "permissionMode"}):
    skills: list[str]
    model: str
    mcp_servers: list[McpStatus] = []
    tools: list[str] = []
    permission_mode: str = ""
    claude_code_version: str = ""


class Hook(Record, frozen=True):
    hook_event: str = ""
    stdout: str = ""
    exit_code: int | None = None


class Names(Record, frozen=True):
    names: set[str]


class Failure(Record, frozen=True):
    message: str = ""


class Notice(Record, frozen=True):
    """The other `system` records."""

    error_status: int | None = None
    tool_use_id: str | None = None
    description: str = ""
    prompt: str = ""
    failure: Failure | None = None
    summary: str = ""
    tool_name: str = ""
    message: str = ""
    decision_reason_type: str | None = None


class ModelUsage(Record, frozen=True, rename="camel"):
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cost_basis: str = ""
    context_window: int = 0


class Result(Record, frozen=True, rename={"model_usage": "modelUsage"}):
    subtype: str
    is_error: bool
    result: str | None = None
    errors: list[str] | None = None
    api_error_status: int | None = None
    permission_denials: list[Notice] = []
    usage: Counts | None = None
    total_cost_usd: float | None = None
    model_usage: dict[str, ModelUsage] = {}


class Tally:
    def __init__(self) -> None:
        self._settled = Tokens(0, 0)
        self._replies: dict[str, Tokens] = {}

    def count(self, reply: str, counts: Counts) -> Usage:
        """A reply's counts come again with each of its blocks, and only ever grow."""
        before = astuple(self._replies.get(reply, Tokens(0, 0)))
        self._replies[reply] = Tokens(*map(max, before, astuple(_reply_tokens(counts))))
        tokens = sum(self._replies.values(), self._settled)
        return Usage(tokens if tokens.total else None)

    def settle(self, result: Result) -> Usage:
        """A result's counts take in sub-agents and earlier prompts."""
        models = result.model_usage.values()
        self._replies.clear()
        if models:
            self._settled = sum(map(_tokens, models), Tokens(0, 0))
        elif result.usage:  # of this prompt's main agent alone
            self._settled += _reply_tokens(result.usage)
        if not self._settled.total:
            return Usage(None)
        # Claude Code makes up a price for a model that it does not know.
        priced = all(model.cost_basis != "unknown" for model in models)
        return Usage(self._settled, result.total_cost_usd if priced else None)


def _reply_tokens(counts: Counts) -> Tokens:
    cached = (counts.cache_read_input_tokens or 0, counts.cache_creation_input_tokens or 0)
    return Tokens(counts.input_tokens or 0, counts.output_tokens or 0, *cached)


def _tokens(used: ModelUsage) -> Tokens:
    cached = (used.cache_read_input_tokens, used.cache_creation_input_tokens)
    return Tokens(used.input_tokens, used.output_tokens, *cached)


def tool_call(block: Block, turn: int, subagent: bool) -> ToolCall:
    kind = KINDS.get(block.name, "mcp" if block.name.startswith("mcp__") else "other")
    texts = {name: value for name, value in block.input.items() if isinstance(value, str)}
    command = texts.get("command") if kind == "shell" else None
    path = texts.get("file_path") or texts.get("notebook_path") or texts.get("path")
    return ToolCall(block.id, block.name, kind, turn, block.input, command, path, subagent)


def tool_result(block: Block, call: ToolCall | None, *, denied: bool) -> ToolResult:
    text, failed = _text(block.content), bool(block.is_error)
    exit_code = None
    if call and call.name == "Bash":
        if not failed:
            exit_code = 0
        elif stated := EXIT_CODE.match(text):
            exit_code, text = int(stated[1]), text[stated.end() :]
    never_ran = failed and exit_code is None
    rejected = never_ran and bool(REJECTED.match(text))
    own_words = never_ran and not (call and call.kind in ("mcp", "agent", "skill"))
    denied = denied or (own_words and bool(DENIED.search(text)))
    denied = denied or (never_ran and text.startswith(NOBODY_APPROVES))
    return ToolResult(block.tool_use_id, text, failed, denied, exit_code, rejected)


def _text(content: object) -> str:
    match content:
        case str():
            return content
        case list():
            return "\n".join(map(_text, content))
        case {"text": str(text)}:
            return text
        case {"type": str(kind)}:
            return f"[{kind}]"
    return ""
