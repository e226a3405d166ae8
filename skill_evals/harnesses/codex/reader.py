"""Turns the output of `codex exec --json`, with entries from its saved threads, into events."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import convert, structs

from skill_evals.harnesses.causes import cause_in_words, cause_of_status, subagent_failure
from skill_evals.harnesses.codex import items
from skill_evals.harnesses.codex.rollout import ROLLOUT
from skill_evals.harnesses.codex.saved import SavedThread
from skill_evals.harnesses.program_reader import ProgramReader, tokens_from_total
from skill_evals.records import Record
from skill_evals.traces.events import (
    Cause,
    Damage,
    Event,
    Failed,
    Finished,
    Message,
    Model,
    Retry,
    Tokens,
    Usage,
)

COMPLAINT = "skill_evals.complaint"
STATUS = re.compile(r"(?:unexpected status|last status:) (\d{3})")


class Counts(Record, frozen=True):
    """`input_tokens` includes both kinds of cached tokens."""

    input_tokens: int
    output_tokens: int
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0


class Saved(Record, frozen=True):
    subagent: str
    entry: dict[str, Any]


class CodexReader(ProgramReader):
    def __init__(self) -> None:
        self._threads = {"": SavedThread(subagent=False)}
        self._tokens: dict[str, Tokens] = {}
        self._started: set[str] = set()
        self._prompts = 0
        self._model = self._complaint = self._error_code = self._answer = ""

    def events(self, record: dict[str, Any]) -> Iterator[Event]:
        match record:
            case {"type": "turn.started"}:
                self._prompts += 1
                self._answer = ""
            case {"type": "item.started" | "item.completed" as stage}:
                item = convert(record.get("item"), items.Item)
                yield from self._item(item, "", done=stage == "item.completed")
            case {"type": "turn.completed"}:
                if not self._model:
                    yield Damage("Codex saved no conversation, so its model and skills are unknown")
                if record.get("usage") is not None:
                    yield self._usage("", record["usage"])
                yield Finished(self._answer)
            case {"type": "turn.failed"}:
                message = items.text_in(record.get("error"))
                yield Failed(_cause(f"{message} {self._error_code}"), message)
            case {"type": "error"} if refuses_login(record):
                yield Failed("login", f"the provider refused Codex's login: {record['message']}")
            case {"type": "error", "message": str(message)} if message.startswith("Reconnecting"):
                yield Retry(_cause(message))
            case {"type": kind} if kind == COMPLAINT:
                self._complaint = f"{self._complaint}\n{record.get('text')}".strip()
            case {"type": kind} if kind == ROLLOUT:
                saved = convert(record, Saved)
                yield from self._saved(saved.entry, saved.subagent)

    def _item(self, item: items.Item, thread: str, *, done: bool) -> Iterator[Event]:
        if item.type == "agent_message" and done:
            self._answer = self._answer if thread else item.text
            yield Message("assistant", item.text, bool(thread))
        elif item.type in items.KINDS:
            key = f"{thread or self._prompts}.{item.id}"  # each process numbers its items from 0
            # A search has no query until it is done.
            if key not in self._started and (done or item.type != "web_search"):
                self._started.add(key)
                yield items.tool_call(item, key, self._turn, bool(thread))
            if done:
                yield items.tool_result(item, key)

    def _saved(self, entry: dict[str, Any], thread: str) -> Iterator[Event]:
        saved = self._threads.setdefault(thread, SavedThread(subagent=True))
        yield from saved.events(entry, self._turn)
        match entry:
            case {"type": "token_count", "usage": usage}:
                yield self._usage(thread, usage)
            case {"type": "item", "item": dict(item)} if thread:
                printed = items.as_printed(item)
                if printed["type"] in (*items.KINDS, "agent_message"):
                    yield from self._item(convert(printed, items.Item), thread, done=True)
            case {"type": "turn_context", "model": str(model)} if not thread:
                if not self._model:
                    yield structs.replace(saved.listing, complaint=self._complaint)
                if model != self._model:
                    self._model = model
                    yield Model(model)
            case {"type": "task_complete", "error": {"codex_error_info": code}} if not thread:
                self._error_code = str(code)
            case {"type": "task_complete", "error": {"message": str(message)}} if thread:
                yield from subagent_failure(message)

    @property
    def _turn(self) -> int:
        return max(self._threads[""].replies, 1)

    def _usage(self, thread: str, counts: object) -> Usage:
        """Each thread's counts are totals, which take in earlier prompts but not sub-agents."""
        used = convert(counts, Counts)
        self._tokens[thread] = tokens_from_total(
            used.input_tokens,
            used.output_tokens,
            used.cached_input_tokens,
            used.cache_write_input_tokens,
        )
        tokens = sum(self._tokens.values(), Tokens(0, 0))
        return Usage(tokens if tokens.total else None)


def refuses_login(record: dict[str, Any]) -> bool:
    stated = STATUS.search(str(record.get("message"))) if record.get("type") == "error" else None
    return stated is not None and stated[1] == "401"


def _cause(message: str) -> Cause:
    if stated := STATUS.search(message):
        return cause_of_status(int(stated[1]))
    return cause_in_words(message)
