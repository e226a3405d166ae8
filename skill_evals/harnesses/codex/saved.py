"""Reads the entries that were taken from one thread's saved conversation."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import convert

from skill_evals.harnesses.codex.items import SavedCall, text_in, unshown_call
from skill_evals.records import Record
from skill_evals.traces.events import Event, Listing, SkillLoad

# Codex names a skill by its frontmatter, and we by its folder.
LISTED = re.compile(r"^- .+?: (.*?) ?\(file: .*?([^/\n]+)/SKILL\.md\)$", re.MULTILINE)
INJECTED = re.compile(r"<skill>\s*<name>.*</name>\s*<path>.*?([^/\n]+)/SKILL\.md</path>")
SHOWN_ITEMS = ("CommandExecution", "FileChange", "McpToolCall", "CollabAgentToolCall")


class SavedMessage(Record, frozen=True):
    role: str
    texts: list[str]
    shortened: list[str] = []


class SavedThread:
    def __init__(self, *, subagent: bool) -> None:
        self.listing = Listing(())
        self.replies = 0
        self.commands_ended = 0
        self._subagent = subagent
        self._replying = False
        self._unshown: dict[str, SavedCall] = {}

    def events(self, entry: dict[str, Any], turn: int) -> Iterator[Event]:
        match entry:
            case {"type": "message"}:
                yield from self._message(convert(entry, SavedMessage))
            case {"type": "item", "item": {"type": kind}} if kind in SHOWN_ITEMS:
                self.commands_ended += kind == "CommandExecution"
                self._unshown.clear()
            case {"call_id": _, "output": _}:
                self._replying = False
                ended = convert(entry, SavedCall)
                if call := self._unshown.pop(ended.call_id, None):
                    yield from unshown_call(call, text_in(ended.output), turn, self._subagent) or ()
            case {"call_id": _, "name": _}:
                self._reply()
                call = convert(entry, SavedCall)
                self._unshown[call.call_id] = call

    def _message(self, message: SavedMessage) -> Iterator[Event]:
        if message.role == "assistant":
            self._reply()
            return
        self._replying = False
        for text in message.texts:
            if injected := INJECTED.match(text):
                if not self._subagent:
                    yield SkillLoad(injected[1], loaded=True, explicit=True)
            elif entries := LISTED.findall(text):
                hidden = not any(description for description, _ in entries)
                cut = (name for shown, name in entries if not shown or name in message.shortened)
                names = tuple(folder for _, folder in entries)
                self.listing = Listing(names, hidden, undescribed=() if hidden else tuple(cut))

    def _reply(self) -> None:
        self.replies += not self._replying
        self._replying = True
