"""What the harnesses that are someone else's program have in common."""

import re
import shlex
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import (
    Answer,
    Box,
    Harness,
    Job,
    Process,
    ProviderError,
    Question,
    Reader,
)
from skill_evals.harnesses.lines import own_line, parse
from skill_evals.harnesses.program_reader import EXIT, SERVERS
from skill_evals.harnesses.programs import Maker, Program
from skill_evals.harnesses.questions import value_in, with_schema_in_words
from skill_evals.records import Record
from skill_evals.traces import faults
from skill_evals.traces.events import (
    Failed,
    Finished,
    Model,
    Refused,
    Truncated,
    Usage,
)

# Time after an answer to save the conversation, and to clear its sandbox out of the workspace.
SECONDS_TO_EXIT = 5.0

RETRYING = "skill_evals.retrying"
# Some programs tell of a retry on standard error alone, and the time limit must know at once.
ONE_STREAM = ("/bin/sh", "-c", 'exec "$@" 2>&1', "sh")
LAST_WORDS = 20


class ProgramHarness(Harness):
    maker: ClassVar[Maker]

    @property
    def program(self) -> Program:
        return self.maker.program(self.target.version)

    def prepare(self) -> None:
        self.maker.program(self.target.version)

    def answer_in(self, lines: Iterable[bytes], box: Box) -> Answer:
        """The answer in the raw output of a question."""
        reader = self.reader()
        lines = _unless_silent(lines, box)
        events = [event for line in lines if line for event in reader.read(parse(line))]
        model = next((event.name for event in reversed(events) if isinstance(event, Model)), None)
        usage = next((event for event in reversed(events) if isinstance(event, Usage)), Usage(None))
        blank, cut = Answer(None, model, usage.tokens, usage.cost), False
        for event in events:
            match event:
                case Failed(cause, message):
                    raise ProviderError(cause, message)
                case Refused():
                    return replace(blank, stopped="refusal")
                case Truncated():
                    cut = True
                case Finished(answer):
                    value = value_in(answer)
                    stopped = cut and value is None
                    return replace(blank, value=value, stopped="max_tokens" if stopped else None)
        raise ProviderError("crash", f"{self.name} ended without an answer")


def _unless_silent(lines: Iterable[bytes], box: Box) -> Iterator[bytes]:
    """A question has no trial's time limit around it."""
    patience, heard = faults.LONGEST_SILENCE, time.monotonic()
    over, hung = threading.Event(), threading.Event()

    def listen() -> None:
        while not over.wait(heard + patience - time.monotonic()):
            if time.monotonic() - heard >= patience:
                hung.set()
                box.stop()
                return

    threading.Thread(target=listen, daemon=True).start()
    try:
        for line in lines:
            heard = time.monotonic()
            yield line
    finally:
        over.set()
    if hung.is_set():
        raise ProviderError("stall", f"the provider sent nothing for {patience:.0f} s")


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


class Launch(Record, frozen=True):
    """What every process of a session is started with. `needs` are beside the program's own."""

    program: Program
    flags: list[str]
    env: dict[str, str]
    needs: Sequence[Path] = ()


class Session(ABC):
    """One conversation in one box: a process for each prompt, each resuming the one before."""

    retry_notice: ClassVar[re.Pattern[str] | None] = None
    routine_log: ClassVar[re.Pattern[str] | None] = None

    def __init__(self, box: Box, launch: Launch) -> None:
        self.box, self.launch = box, launch

    def command(self, prompt: str, *, first: bool) -> tuple[list[str], str]:
        """The arguments that follow the launch's flags, and standard input."""
        return [], prompt

    @abstractmethod
    def keep(self, record: dict[str, Any], process: Process) -> Iterator[bytes]:
        """The raw output for a record. Never pieces of text, over which a secret may be split."""

    def overhear(self, line: str) -> Iterator[bytes]:
        """Raw output for a line of the program's `routine_log`."""
        return iter(())

    def meanwhile(self) -> Iterator[bytes]:
        """Raw output while the program prints nothing: an empty line if a tool is at work."""
        return iter(())

    def opening(self) -> Iterator[bytes]:
        """Raw output before the first prompt."""
        return iter(())

    def start(
        self, wrapper: Sequence[str], arguments: Sequence[str], stdin: str = ""
    ) -> AbstractContextManager[Process]:
        program, env = self.launch.program, self.launch.env
        argv, needs = [*wrapper, *program.argv, *arguments], [*program.needs, *self.launch.needs]
        return self.box.start_agent(argv, env, stdin.encode(), needs)

    def converse(self, job: Job, reader: Reader) -> Iterator[bytes]:
        if (yield from _until_ending(self.opening(), reader)):
            return
        for number, prompt in enumerate(job.turns(), 1):
            if self.box.stopped.is_set():
                return
            arguments, stdin = self.command(prompt, first=number == 1)
            with self.start(ONE_STREAM, [*self.launch.flags, *arguments], stdin) as process:
                ending = yield from _until_ending(self._lines(process), reader)
                if not isinstance(ending, Finished):
                    return
                if job.may_go_on(number):
                    let_exit(process, self.box)

    def _lines(self, process: Process) -> Iterator[bytes]:
        said: deque[str] = deque(maxlen=LAST_WORDS)
        for line in process.lines(pauses=True):
            if not line:
                yield from self.meanwhile()
            elif b'{"type"' in line and not parse(line):
                yield line  # damage, which the trace reports
            elif "type" in (record := parse(line)):
                yield b""  # what is not kept, such as a piece of text, is a sign of life
                yield from self.keep(record, process)
            else:
                text = line.decode(errors="replace")
                if self.routine_log and self.routine_log.match(text):
                    yield from self.overhear(text)
                    continue
                said.append(text)
                if self.retry_notice and self.retry_notice.search(text):
                    yield own_line(RETRYING, text=text)
        if not self.box.stopped.is_set():
            stderr = "\n".join((*said, process.stderr))
            yield own_line(EXIT, exit_code=process.exit_code, stderr=stderr)


class SessionHarness(ProgramHarness):
    skills_folder = ".agents/skills"
    # Whether an image reaches the model depends on the model, and none says when it does not.
    sees_images = False
    takes_user = True
    # How its name for an MCP tool begins, given the server's.
    tool_prefix: ClassVar[str]

    @abstractmethod
    def session(self, box: Box, case_env: Mapping[str, str], system: str | None) -> Session:
        """Fills the box's home folder. With a `system` prompt it has no tools and no skills."""

    def run(self, job: Job, box: Box) -> Iterator[bytes]:
        if box.own_sandbox:
            raise SetupError(
                f"{self.name} has no sandbox of its own",
                "use `--sandbox bubblewrap`, with the network on",
            )
        session, named = self.session(box, job.env, None), []
        if job.instructions:
            session.launch = self.recording(session.launch, box)
        if urls := {name: server.url for name, server in job.mcp_servers.items()}:
            session.launch = self.with_tool_services(session.launch, urls, box)
            named = [own_line(SERVERS, prefixes={self.tool_prefix.format(n): n for n in urls})]
        return chain(named, session.converse(job, self.reader()))

    def recording(self, launch: Launch, box: Box) -> Launch:
        """For a program that must be told to keep the record that `instructions` names."""
        return launch

    def with_tool_services(self, launch: Launch, urls: Mapping[str, str], box: Box) -> Launch:
        """For a harness that `takes_tool_services`."""
        raise NotImplementedError

    def ask(self, question: Question, box: Box) -> Answer:
        session = self.session(box, {}, with_schema_in_words(question).system)
        return self.answer_in(session.converse(Job((question.text,)), self.reader()), box)


def _until_ending(
    lines: Iterator[bytes], reader: Reader
) -> Generator[bytes, None, Finished | Refused | Failed | None]:
    for line in lines:
        yield line
        for event in reader.read(parse(line)) if line else ():
            if isinstance(event, Finished | Refused | Failed):
                return event
    return None
