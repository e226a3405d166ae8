"""The events that every harness's output is turned into."""

from typing import Any, Literal

from skill_evals.records import Record

ToolKind = Literal[
    "shell", "read", "write", "search", "skill", "web", "agent", "question", "mcp", "other"
]
Cause = Literal[
    "login",
    "usage_limit",
    "rate_limit",
    "outage",
    "bad_model",
    "crash",
    "not_registered",
    "setup",
    "stall",
    "contaminated",
    "policy",
    "too_large",
    "missing",
]


class Tokens(Record, frozen=True):
    """`input` leaves out what was read from or written to the cache."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
        )

    def __sub__(self, other: "Tokens") -> "Tokens":
        return self + Tokens(-other.input, -other.output, -other.cache_read, -other.cache_write)


class Tagged(Record, frozen=True, tag_field="type", tag=str.lower):
    pass


class Listing(Tagged, frozen=True):
    """The skills that the harness registered, without any plugin prefix."""

    skills: tuple[str, ...]
    descriptions_hidden: bool = False
    # What the harness said about skills that it rejected.
    complaint: str = ""
    # Skills that the model was shown by name alone.
    undescribed: tuple[str, ...] = ()


class Model(Tagged, frozen=True):
    """The model that answers the main agent, as exactly as the harness tells it."""

    name: str


class Message(Tagged, frozen=True):
    role: Literal["user", "assistant"]
    text: str
    subagent: bool = False


class ToolCall(Tagged, frozen=True):
    """`turn` counts the main agent's model replies from 1. `name` is the harness's own."""

    id: str
    name: str
    kind: ToolKind
    turn: int
    arguments: dict[str, Any] = {}
    # The command as the agent wrote it, without the harness's shell wrapper.
    command: str | None = None
    path: str | None = None
    subagent: bool = False


class ToolResult(Tagged, frozen=True):
    id: str
    output: str
    failed: bool = False
    denied: bool = False
    exit_code: int | None = None
    # The harness turned the call down as unknown or malformed, so nothing ran.
    rejected: bool = False


class Backgrounded(Tagged, frozen=True):
    """The harness no longer waits for this call, whose result may come later or never."""

    id: str


class SkillLoad(Tagged, frozen=True):
    """An attempt to load a skill. Reads of a SKILL.md are found by `traces.loads` instead.

    It comes no later than the line of output that holds its call's result.
    """

    name: str
    loaded: bool
    explicit: bool = False
    reason: str = ""
    call: str | None = None


class ServiceCall(Tagged, frozen=True):
    """A call that one of the case's services received, as the service saw it."""

    service: str
    kind: Literal["http", "command", "tool"]
    # "POST /tickets?x=1", a command's arguments, or a tool's name.
    request: str
    # A request's body, a command's standard input, or a tool's arguments as JSON.
    body: str = ""
    reply: str = ""
    failed: bool = False
    # Where the eval has no answer for it, the line that would give one.
    gap: str = ""
    # The secrets in it that were not for this service.
    leaked: tuple[str, ...] = ()


class UserReply(Tagged, frozen=True):
    """The simulated user's reply. It follows as a `Message`, or in the question tool's result."""

    text: str
    through_tool: bool = False


class Usage(Tagged, frozen=True):
    """Totals for the whole trial so far: the last one counts."""

    tokens: Tokens | None
    cost: float | None = None


class Retry(Tagged, frozen=True):
    """The harness is waiting to ask its provider again."""

    cause: Cause


class Damage(Tagged, frozen=True):
    """Output that could not be understood."""

    reason: str
    # The harness itself hid what it took for a secret, so a leak may have gone unseen.
    masked: bool = False


class Finished(Tagged, frozen=True):
    """The agent has answered one prompt. An empty answer means its last message."""

    answer: str = ""


class Refused(Tagged, frozen=True):
    """The provider ended the main agent's reply with a refusal as its stop reason."""

    reason: str


class Truncated(Tagged, frozen=True):
    """The main agent's reply stopped at the most tokens that one may have."""


class Failed(Tagged, frozen=True):
    """The trial cannot go on, through no doing of the agent."""

    cause: Cause
    message: str


Event = (
    Listing
    | Model
    | Message
    | ToolCall
    | ToolResult
    | Backgrounded
    | SkillLoad
    | ServiceCall
    | UserReply
    | Usage
    | Retry
    | Damage
    | Finished
    | Refused
    | Truncated
    | Failed
)
