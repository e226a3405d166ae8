"""The summary of a trial's events. The events stay in the store and are read as a stream."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from skill_evals.records import Record
from skill_evals.store.store import Store
from skill_evals.traces.events import Event, SkillLoad, Tokens
from skill_evals.traces.faults import Need

# Every trace names the workspace by this path, wherever it really was.
WORKSPACE = "/workspace"


class FileChange(Record, frozen=True):
    path: str
    change: Literal["added", "modified", "deleted"]


class Trace(Record, frozen=True):
    events: str
    answer: str = ""
    model: str | None = None
    tokens: Tokens | None = None
    # Before the user's own prices.
    cost: float | None = None
    seconds: float = 0.0
    tool_calls: int = 0
    commands: int = 0
    denials: int = 0
    skill_loads: tuple[SkillLoad, ...] = ()
    # Files of installed skills that were read or run, as "skill/references/file.md".
    references: tuple[str, ...] = ()
    files_changed: tuple[FileChange, ...] = ()
    leaks: tuple[str, ...] = ()
    damage: tuple[str, ...] = ()
    masked: bool = False
    # The agent wrote something that could not be searched for secrets.
    unsearched: bool = False
    descriptions_hidden: bool = False
    undescribed: tuple[str, ...] = ()
    refusal: str = ""
    # What its commands said was not there, other than files of the workspace.
    missing: tuple[Need, ...] = ()
    # Why it measured something other than the agent, if it did.
    spoiled: str = ""

    @property
    def skills_loaded(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(load.name for load in self.skill_loads if load.loaded))

    def read_events(self, store: Store) -> Iterator[Event]:
        decoder = msgspec.json.Decoder(Event)
        with store.open_blob(self.events) as lines:
            yield from map(decoder.decode, lines)
