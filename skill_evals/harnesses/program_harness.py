"""What the harnesses that are someone else's program have in common."""

import re
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec

from skill_evals.harnesses.base import (
    Answer,
    Box,
    Harness,
    Process,
    ProviderError,
    Reader,
)
from skill_evals.harnesses.programs import Maker, Program
from skill_evals.records import Record
from skill_evals.traces.events import (
    Cause,
    Damage,
    Event,
    Failed,
    Finished,
    Model,
    ToolResult,
    Usage,
)

EXIT = "skill_evals.exit"
# Time after an answer to save the conversation, and to clear its sandbox out of the workspace.
SECONDS_TO_EXIT = 5.0
SANDBOX_BROKEN = re.compile(r"(bwrap|sandbox-exec): .*")


class ProgramHarness(Harness):
    maker: ClassVar[Maker]

    @property
    def program(self) -> Program:
        return self.maker.program(self.target.version)

    def prepare(self) -> None:
        self.maker.program(self.target.version)

    def answer_in(self, lines: Iterable[bytes]) -> Answer:
        """The answer in the raw output of a question."""
        reader = self.reader()
        events = [event for line in lines for event in reader.read(parse(line))]
        model, usage, value, finished = None, Usage(None), None, False
        for event in events:
            match event:
                case Failed(cause, message):
                    raise ProviderError(cause, message)
                case Model(name):
                    model = name
                case Usage():
                    usage = event
                case Finished(answer):
                    value, finished = parse(answer) or None, True
        if not finished:
            raise ProviderError("crash", f"{self.name} ended without an answer")
        return Answer(value, model, usage.tokens, usage.cost)


class Exit(Record, frozen=True):
    exit_code: int | None
    stderr: str


class ProgramReader(Reader):
    """Reports a record of a known type but the wrong shape as damage."""

    def read(self, record: dict[str, Any]) -> Iterable[Event]:
        try:
            if record.get("type") == EXIT:
                return [_crash(msgspec.convert(record, Exit))]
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


def _crash(ending: Exit) -> Failed:
    said = ending.stderr.strip()[-1000:] or "it printed no error"
    return Failed("crash", f"exited with status {ending.exit_code} before answering: {said}")


def early_exit(process: Process, box: Box) -> Iterator[bytes]:
    """A line that tells the reader how a program ended by itself without answering."""
    if not box.stopped.is_set():
        yield own_line(EXIT, exit_code=process.exit_code, stderr=process.stderr)


def let_exit(process: Process, box: Box) -> None:
    deadline = time.monotonic() + SECONDS_TO_EXIT
    while process.exit_code is None and time.monotonic() < deadline:
        if box.stopped.wait(0.02):
            return


def write_at_home(box: Box, name: str, content: str | bytes) -> str:
    """Returns the file's path as a process in the box sees it."""
    path = box.home / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return box.inside(path)


def own_line(kind: str, **fields: object) -> bytes:
    return msgspec.json.encode({"type": kind, **fields})


def parse(text: bytes | str) -> dict[str, Any]:
    """The JSON object in `text`; empty where there is none."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}


def cause_of_status(status: int | None) -> Cause:
    """A request that got no status at all met an outage."""
    known: dict[int | None, Cause] = {
        401: "login",
        402: "usage_limit",
        403: "login",
        404: "bad_model",
        429: "rate_limit",
    }
    return known.get(status, "outage" if status is None or status >= 408 else "crash")


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=host, query="", fragment="").geturl().rstrip("/")


def url_secrets(name: str, url: str) -> dict[str, str]:
    password = urlsplit(url).password
    return {f"{name}_PASSWORD": password} if password else {}
