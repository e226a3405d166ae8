"""What the readers of someone else's program have in common."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from skill_evals.harnesses.base import Reader
from skill_evals.records import Record
from skill_evals.traces.events import Damage, Event, Failed, Tokens, ToolResult

EXIT = "skill_evals.exit"
SANDBOX_BROKEN = re.compile(r"(bwrap|sandbox-exec): .*")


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


def tokens_from_total(sent: int, output: int, cache_read: int, cache_write: int = 0) -> Tokens:
    """For a program whose count of what was `sent` takes in the cached tokens."""
    return Tokens(max(sent - cache_read - cache_write, 0), output, cache_read, cache_write)
