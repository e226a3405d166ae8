"""The summary of a trial's events. The events stay in the store and are read as a stream."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import msgspec

from skill_evals.patterns import lazy
from skill_evals.records import Record, encode
from skill_evals.store.store import Store
from skill_evals.traces.events import (
    Damage,
    Event,
    Finished,
    Listing,
    Message,
    Model,
    Refused,
    ServiceCall,
    SkillLoad,
    Tokens,
    ToolCall,
    ToolResult,
    Usage,
    UserReply,
)
from skill_evals.traces.faults import Need
from skill_evals.traces.prose import is_approval, is_sign_off

# Every trace names the workspace by this path, wherever it really was.
WORKSPACE = "/workspace"

SECRET_MARK = lazy(rb"\[secret:([\w.-]+)\]")
DAMAGE_KEPT = 10
GAPS_KEPT = 20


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
    # Calls that the case's services had no answer for.
    gaps: tuple[ServiceCall, ...] = ()
    # The tree of what the agent saved under /tmp and named.
    outside: str = ""

    @property
    def skills_loaded(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(load.name for load in self.skill_loads if load.loaded))

    def read_events(self, store: Store) -> Iterator[Event]:
        decoder = msgspec.json.Decoder(Event)
        with store.open_blob(self.events) as lines:
            yield from map(decoder.decode, lines)


class Summary:
    def __init__(self) -> None:
        self.answer = ""
        self.model: str | None = None
        self.usage = Usage(None)
        # The tokens of each request, as far as the growth of the totals tells them apart.
        self.requests: list[Tokens] = []
        self._counted = Tokens(0, 0)
        self.counts: Counter[str] = Counter()
        self.skill_loads: list[SkillLoad] = []
        self.marks: set[str] = set()
        self.damage: list[str] = []
        self.masked = False
        self.descriptions_hidden = False
        self.undescribed: tuple[str, ...] = ()
        self.refusal = ""
        self._questions: set[str] = set()
        # What the simulated user is about to approve, and has just approved. If the agent then
        # only signs off, that is still its answer.
        self._proposed = self._approved = ""
        self.gaps: dict[tuple[str, str], ServiceCall] = {}

    def add(self, event: Event) -> None:
        match event:
            case UserReply(through_tool=False) if is_approval(event.text):
                self._proposed = self.answer
            case Message(role="user", subagent=False):
                self.answer, self._approved, self._proposed = "", self._proposed, ""
                return  # a secret in the prompt is not the agent's leak
            case Message(role="assistant", subagent=False, text=text) | Finished(answer=text):
                if self._approved and is_sign_off(text):
                    text = f"{self._approved}\n\n{text}"
                self.answer = text if text.strip() else self.answer
            case Model():
                self.model = self.model or event.name
            case Usage():
                self.usage = event
                self._count_request(event.tokens or self._counted)
            case ToolResult(denied=False) if event.id in self._questions:
                return  # nor is one that the user gave
            case ToolCall():
                self._approved = ""
                self._questions.update([event.id] if event.kind == "question" else ())
                self.counts.update(("calls", event.kind))
            case ToolResult(denied=True):
                self.counts["denials"] += 1
            case SkillLoad():
                self.skill_loads.append(event)
            case ServiceCall():
                self.marks.update(event.leaked)
                if event.gap and len(self.gaps) < GAPS_KEPT:
                    self.gaps.setdefault((event.service, event.gap), event)
            case Listing():
                self.descriptions_hidden = event.descriptions_hidden
                self.undescribed = event.undescribed
            case Refused():
                self.refusal = event.reason
            case Damage():
                self.damage = [*self.damage, event.reason][:DAMAGE_KEPT]
                self.masked |= event.masked
        if isinstance(event, Message | Finished | ToolCall | ToolResult | Damage):
            self.marks.update(name.decode() for name in SECRET_MARK.findall(encode(event)))

    def _count_request(self, totals: Tokens) -> None:
        growth, self._counted = totals - self._counted, totals
        if growth.total > growth.output or not self.requests:
            self.requests.append(growth)
        else:  # some harnesses count a reply's output after its input
            self.requests[-1] += growth
