"""What the harnesses that are someone else's program have in common."""

import re
import shlex
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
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
CAUSES: dict[Cause, str] = {
    "usage_limit": "usage.limit|Quota exceeded|insufficient_quota|credit balance|daily quota",
    "bad_model": "model.?not.?found|model is not supported|model.* (does not exist|not available)",
    "login": "unauthorized|log ?in again|sign in again|API.key.(not.valid|invalid)",
    "rate_limit": "rate.limit|too many requests",
    "outage": "stream (disconnected|ended)|high demand|overloaded|connect|server_error|capacity"
    "|terminated|fetch failed|socket|timed out",
}
FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)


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
                    fenced = FENCED.fullmatch(answer)
                    value, finished = parse(fenced[1] if fenced else answer) or None, True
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
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return box.inside(path)


def hiding(names: Iterable[str], case_env: Mapping[str, str]) -> str:
    """Shell lines that take the provider's variables from commands, but not the case's own."""
    return "\n".join(
        f"export {name}={shlex.quote(case_env[name])}" if name in case_env else f"unset {name}"
        for name in names
    )


def own_line(kind: str, /, **fields: object) -> bytes:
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


def cause_in_words(message: str, otherwise: Cause = "crash") -> Cause:
    named = (cause for cause, words in CAUSES.items() if re.search(words, message, re.IGNORECASE))
    return next(named, otherwise)


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=host, query="", fragment="").geturl().rstrip("/")


def url_secrets(name: str, url: str) -> dict[str, str]:
    password = urlsplit(url).password
    return {f"{name}_PASSWORD": password} if password else {}
