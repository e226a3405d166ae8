"""Follows Gemini CLI's output, with what it only saves: skills, tokens and tools' results."""

import re
import time
from collections.abc import Iterator
from typing import Any

from skill_evals.harnesses.base import Box, Process
from skill_evals.harnesses.gemini.reader import REPLY, SUBAGENT_CALL
from skill_evals.harnesses.growing_files import LONGEST_LINE, GrowingFiles, is_plain_file
from skill_evals.harnesses.lines import as_line, own_line
from skill_evals.harnesses.program_harness import SECONDS_TO_EXIT
from skill_evals.harnesses.session_reader import SKILLS, skills_in
from skill_evals.harnesses.sessions import Launch, Session

SYSTEM_PROMPT = ".gemini/sent.md"


class GeminiSession(Session):
    retry_notice = re.compile(r"^Attempt \d+ failed.*Retrying")

    def __init__(self, box: Box, launch: Launch) -> None:
        super().__init__(box, launch)
        self._home = box.home.resolve()
        self._files = GrowingFiles()
        self._listed = False
        self._pieces: list[str] = []
        self._passed_on: set[str] = set()
        self._responses: dict[str, Any] = {}
        # Sub-agents' calls that have no result yet. They are passed on once they have one.
        self._running: set[str] = set()

    def command(self, prompt: str, *, first: bool) -> tuple[list[str], str]:
        return [] if first else ["--resume=latest"], prompt

    def keep(self, record: dict[str, Any], process: Process) -> Iterator[bytes]:
        yield from self._listing()
        match record:
            case {"type": "message", "role": "assistant", "content": str(piece)}:
                self._pieces.append(piece)
                return
            case {"type": "init" | "message"}:
                return
        # A reply that broke off may end in half a secret.
        if self._pieces and "error" not in (record["type"], record.get("status")):
            yield own_line("message", content="".join(self._pieces))
        self._pieces.clear()
        yield from self._saved()
        if record["type"] == "tool_result":
            call, deadline = str(record.get("tool_id")), time.monotonic() + SECONDS_TO_EXIT
            while call not in self._responses and time.monotonic() < deadline:
                if self.box.stopped.wait(0.01):
                    deadline = 0
                yield from self._saved()
            record = record | {"response": self._responses.pop(call, None)}
        yield as_line(record)

    def meanwhile(self) -> Iterator[bytes]:
        yield from self._saved()
        yield from [b""] if self._running else ()

    def _listing(self) -> Iterator[bytes]:
        path = self._home / SYSTEM_PROMPT
        if not self._listed and is_plain_file(path):
            with path.open(encoding="utf-8", errors="replace") as file:
                sent = file.read(LONGEST_LINE)
            if sent:
                self._listed = True
                yield own_line(SKILLS, skills=skills_in(sent))

    def _saved(self) -> Iterator[bytes]:
        """A reply is saved again at each change to it."""
        for path in sorted(self._home.glob(".gemini/tmp/*/chats/**/*.jsonl")):
            subagent = path.parent.name != "chats"
            for saved in self._files.new_records(path):
                if saved.get("tokens") and self._is_new(saved.get("id")):
                    fields = {name: saved.get(name) for name in ("id", "model", "tokens")}
                    yield own_line(REPLY, subagent=subagent, **fields)
                calls = saved.get("toolCalls")
                for call in calls if isinstance(calls, list) else ():
                    yield from self._saved_call(call, subagent)

    def _saved_call(self, call: Any, subagent: bool) -> Iterator[bytes]:
        match call:
            case {"id": str(key), "result": [{"functionResponse": {"response": response}}, *_]}:
                self._running.discard(key)
                if not subagent:
                    self._responses[key] = response
                elif self._is_new(key):
                    fields = {"tool_name": call.get("name"), "parameters": call.get("args")}
                    status = call.get("status")
                    yield own_line(
                        SUBAGENT_CALL, tool_id=key, status=status, response=response, **fields
                    )
            case {"id": str(key)} if subagent and key not in self._passed_on:
                self._running.add(key)

    def _is_new(self, key: object) -> bool:
        known = str(key) in self._passed_on
        self._passed_on.add(str(key))
        return not known
