"""What the harnesses that are someone else's program have in common."""

import shlex
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from msgspec.structs import replace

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
