"""The parts of Claude Code's stream-json output that are read."""

from typing import Any

from skill_evals.records import Record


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
