"""What the harnesses that are someone else's program have in common."""

import shlex
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from skill_evals.harnesses.base import (
    Answer,
    Box,
    Harness,
    Process,
    ProviderError,
)
from skill_evals.harnesses.lines import own_line, parse
from skill_evals.harnesses.program_reader import EXIT
from skill_evals.harnesses.programs import Maker, Program
from skill_evals.harnesses.questions import value_in
from skill_evals.traces.events import (
    Failed,
    Finished,
    Model,
    Usage,
)

# Time after an answer to save the conversation, and to clear its sandbox out of the workspace.
SECONDS_TO_EXIT = 5.0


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
                    value, finished = value_in(answer), True
        if not finished:
            raise ProviderError("crash", f"{self.name} ended without an answer")
        return Answer(value, model, usage.tokens, usage.cost)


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
