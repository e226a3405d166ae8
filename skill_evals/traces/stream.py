"""Raw lines in, events out: the same during a trial and from the store."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from skill_evals.traces.events import (
    Damage,
    Event,
    Finished,
    Message,
    ServiceCall,
    ToolCall,
    ToolResult,
    UserReply,
)
from skill_evals.traces.loads import Installed, loads_by_reading, references_read
from skill_evals.traces.trace import SECRET_MARK

# We write these among a harness's lines, as the events' own JSON.
_OURS = (b'{"type":"servicecall"', b'{"type":"userreply"')
_STRICT = msgspec.json.Decoder(dict[str, Any])


class EventStream:
    def __init__(
        self,
        read: Callable[[dict[str, Any]], Iterable[Event]],
        prompts: Sequence[str],
        installed: Installed,
    ) -> None:
        self._read = read
        self._installed = installed
        self._prompts = list(prompts)
        self._prompt_due = True
        self._calls: dict[str, ToolCall] = {}
        self._cut_off = b""
        self.references: dict[str, None] = {}

    def feed(self, line: bytes) -> Iterator[Event]:
        if line.startswith(_OURS):
            yield from self._own_events(line)
            return
        if self._prompt_due and self._prompts:
            self._prompt_due = False
            yield Message("user", self._prompts.pop(0))
        for event in self._parse(line) if line.strip() else ():
            yield event
            if isinstance(event, Finished):
                self._prompt_due = True
            elif isinstance(event, ToolCall):
                self._calls[event.id] = event
            elif isinstance(event, ToolResult) and (call := self._calls.pop(event.id, None)):
                yield from loads_by_reading(call, event, self._installed)
                self.references |= dict.fromkeys(references_read(call, event, self._installed))

    def _own_events(self, line: bytes) -> list[Event]:
        try:
            event: Event = msgspec.convert(_decode(line), ServiceCall | UserReply)
        except msgspec.ValidationError as error:
            return [Damage(f"a record was not understood: {error}")]
        if isinstance(event, UserReply) and not event.through_tool:
            self._prompt_due = False  # the next written prompt waits for the answer to this
            return [event, Message("user", event.text)]
        return [event]

    def _parse(self, line: bytes) -> list[Event]:
        record = _decode(line)
        if record is None and self._cut_off:
            record, self._cut_off = _decode(self._cut_off + line), b""
        if record is not None:
            return list(self._read(record))
        # One record may have been written into the middle of another.
        # A secret in it is a leak all the same.
        shown = b" ".join([line[:80], *dict.fromkeys(m[0] for m in SECRET_MARK.finditer(line))])
        damage: list[Event] = [Damage(f"not JSON: {shown.decode(errors='replace')}")]
        start = 0
        for _ in range(100):
            start = line.find(b'{"type"', start + 1)
            if start < 0:
                break
            if (inner := _decode(line[start:])) is not None:
                self._cut_off = line[:start]
                return [*damage, *self._read(inner)]
        return damage


def _decode(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        return _STRICT.decode(line)
    try:  # slower, but it bears NaN and broken text
        record = json.loads(line.decode(errors="replace"))
        if b"\\ud" in line or b"\\uD" in line:  # half a surrogate pair cannot be stored as UTF-8
            record = json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
