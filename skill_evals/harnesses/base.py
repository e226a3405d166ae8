"""What a harness provides, and what it is given to run in."""

import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from skill_evals.cases.model import McpServer, Skill
from skill_evals.harnesses.lines import marked_texts
from skill_evals.records import Record
from skill_evals.traces.events import Cause, Event, Tokens

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


class Target(Record, frozen=True):
    """`harness[@version][:model][+effort]`."""

    harness: str
    model: str | None = None
    version: str | None = None
    effort: str | None = None

    def __str__(self) -> str:
        parts = (("@", self.version), (":", self.model), ("+", self.effort))
        return self.harness + "".join(mark + part for mark, part in parts if part)


class Identity(Record, frozen=True):
    """All about a harness that changes how it acts. It is part of every trial's key."""

    version: str
    endpoint: str = ""
    settings: dict[str, str] = {}

    def model(self, target: Target) -> str | None:
        """A `weights` setting stands in for a model's name, which may be a path."""
        return self.settings.get("weights", target.model)


class Login(Record, frozen=True):
    """Who pays, in words, and the values to keep out of everything stored."""

    description: str
    secrets: dict[str, str] = {}


class CommandResult(Record, frozen=True):
    """`exit_code` is None where the command ran out of time. `output` is both streams."""

    exit_code: int | None
    output: str

    @property
    def killed(self) -> bool:
        """Whether a signal ended the sandbox itself. Inside one, a shell reports 128 and up."""
        return -(self.exit_code or 0) in _ENDING_SIGNALS


class Process(Protocol):
    def lines(self, *, pauses: bool = False) -> Iterator[bytes]:
        """Standard output, until the process ends or its box is stopped. With `pauses`, an empty
        line stands for each tenth of a second without any."""

    @property
    def exit_code(self) -> int | None: ...

    @property
    def stderr(self) -> str: ...


class Confinement(Record, frozen=True):
    """What a harness's own sandbox is told, where ours cannot do the whole job."""

    denied: tuple[Path, ...]
    network: bool
    # Readable although inside `denied`: mounts, and programs installed under the home folder.
    shown: tuple[Path, ...] = ()


class Box(Protocol):
    """A fresh workspace and home folder, and the only way to start anything in them."""

    workspace: Path
    home: Path
    stopped: threading.Event

    @property
    def confined(self) -> bool: ...

    @property
    def own_sandbox(self) -> Confinement | None: ...

    @property
    def shares_workspace(self) -> bool:
        """False where commands work in a container's own files, which only a command can reach."""

    def inside(self, path: Path) -> str:
        """A path under `workspace` or `home`, as a process in the box sees it."""

    def start_agent(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, needs: Sequence[Path] = ()
    ) -> AbstractContextManager[Process]:
        """Start a harness, which may read `needs`. Leaving the block ends all its children."""

    def run_command(self, command: str, timeout: float) -> CommandResult:
        """Run a shell command in the workspace, and end whatever it leaves running."""

    def stop(self) -> None:
        """End everything in the box. Safe from any thread."""


class Respondent(Protocol):
    """The case's simulated user."""

    def reply(self) -> str | None:
        """What it says to the answer that the agent has just finished, if anything."""

    def answer(self, questions: Sequence[str]) -> list[str]:
        """For one call of a question tool: an answer to each question. It may take minutes."""


class Job(Record, frozen=True):
    """One conversation. Skills are already in the harness's `skills_folder`."""

    prompts: tuple[str, ...]
    network: bool = True
    mcp_servers: dict[str, McpServer] = {}
    # Under `Box.home`; only for a harness that `takes_plugins`.
    plugin: Path | None = None
    # The case's variables. The box has them already; a harness's own may share a name with one.
    env: dict[str, str] = {}
    # Those of `mcp_servers` that take the place of a plugin's own server of the same name.
    replacing: tuple[str, ...] = ()
    # Only for a harness that `takes_user`.
    user: Respondent | None = None
    # An instruction file is under test, and `instructions_sent` will be asked.
    instructions: bool = False

    def turns(self) -> Iterator[str]:
        """The prompts, each followed by the user's replies. Take the next one only after yielding
        the output that finishes the last."""
        for prompt in self.prompts:
            yield prompt
            while self.user and (reply := self.user.reply()):
                yield reply

    def may_go_on(self, turns_taken: int) -> bool:
        return self.user is not None or turns_taken < len(self.prompts)


class Instructions(Record, frozen=True):
    """How a harness takes a project's instruction file, which it finds as `name`."""

    name: str
    # A glob, from HOME, of its own record of what it sent, as lines of JSON; and what marks the
    # line that has the instructions. An agent's own reading of the file is in other lines.
    record: str = ""
    mark: bytes = b""
    # How many `@path` imports deep it follows, and how much of the file it reads.
    import_depth: int = 0
    most_bytes: int | None = None


class Image(Record, frozen=True):
    media_type: str
    content: bytes


class Question(Record, frozen=True):
    """One request to a model with no tools, to be answered in `schema`."""

    system: str
    text: str
    schema: dict[str, Any]
    images: tuple[Image, ...] = ()
    max_tokens: int = 1024
    # How many characters of `text` other questions start with too, which a cache may keep.
    shared: int = 0


class Answer(Record, frozen=True):
    """`value` is None where the model did not reply with a JSON object."""

    value: dict[str, Any] | None
    model: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    # Why the provider ended the reply before it was an answer.
    stopped: Literal["refusal", "max_tokens"] | None = None


class ProviderError(Exception):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Reader(ABC):
    """Turns raw output into events, the same way during a trial and from the store later."""

    @abstractmethod
    def read(self, record: dict[str, Any]) -> Iterable[Event]:
        """The events in one line of JSON. The user's own prompts are not among them."""


class Harness(ABC):
    """One target. Making one is cheap, and all its methods may be called from many threads."""

    name: ClassVar[str]
    # Where, from the workspace, this harness finds skills.
    skills_folder: ClassVar[str]
    instructions: ClassVar[Instructions | None] = None
    default_model: ClassVar[str | None] = None
    # The default judge on this login; None means the target's own model.
    judge_model: ClassVar[str | None] = None
    # The reasoning efforts that a target may name.
    efforts: ClassVar[tuple[str, ...]] = ()
    max_jobs: ClassVar[int | None] = None
    # How many characters of trace and files a question to the judge may hold.
    question_size: ClassVar[int] = 120_000
    sees_images: ClassVar[bool] = True
    needs_sandbox: ClassVar[bool] = True
    # Whether it obeys `Box.own_sandbox`, or starts nothing but `Box.run_command`.
    confines_commands: ClassVar[bool] = False
    # Whether, with the network off, its commands may still use a loopback address.
    keeps_loopback: ClassVar[bool] = True
    takes_plugins: ClassVar[bool] = False
    takes_mcp_servers: ClassVar[bool] = False
    # Whether it takes at least the MCP servers that are services, which are all reached by URL.
    takes_tool_services: ClassVar[bool] = False
    # Whether `run` sends `Job.turns`, and not only the prompts.
    takes_user: ClassVar[bool] = False
    free: ClassVar[bool] = False
    # A bare `run` picks the lowest that is installed and logged in; None is never picked.
    preference: ClassVar[int | None] = None

    # The provider has asked not to be called before this reading of `time.monotonic`.
    not_before = 0.0

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def identity(self) -> Identity:
        """Quick, and free of machine paths and secrets. Raises SetupError if not installed."""

    @abstractmethod
    def login(self) -> Login:
        """Quick, and changes nothing. Raises SetupError if there is no login."""

    def prepare(self) -> None:  # noqa: B027 - optional
        """Slow work before the first trial or question, such as loading a model."""

    def likely_model(self) -> str | None:
        """The name to look up a price by, before any model has answered. Starts no program."""
        return (self.target.model or self.default_model or "").rpartition("/")[2] or None

    def loads_by_itself(self, skill: Skill) -> bool:
        return True

    def lists(self, skill: Skill) -> bool:
        """Whether this skill, once registered, shows in the `Listing` event."""
        return True

    def expands(self, skill: Skill) -> bool:
        """Whether the harness itself loads what `invoke` names. Else the model is only asked to."""
        return True

    def instructions_sent(self, box: Box) -> str:
        """After `run`: text that holds the project's instructions as the model got them."""
        how = self.instructions
        paths = box.home.resolve().glob(how.record) if how else ()
        return "\n".join(text for path in paths if how for text in marked_texts(path, how.mark))

    @abstractmethod
    def invoke(self, skill: str, prompt: str, plugin: str | None) -> str:
        """`prompt`, in the form that makes this harness load the skill."""

    @abstractmethod
    def run(self, job: Job, box: Box) -> Iterator[bytes]:
        """Raw output as lines of JSON, live. Ends by itself soon after the last prompt is
        answered or the box is stopped, having told its reader of any failure. An empty line is
        not stored, and says that a reply is still arriving, or that an unreported tool runs."""

    @abstractmethod
    def reader(self) -> Reader: ...

    @abstractmethod
    def ask(self, question: Question, box: Box) -> Answer:
        """Raises ProviderError. Ends soon after the box is stopped."""
