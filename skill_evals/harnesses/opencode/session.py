"""Follows opencode's output, and asks it for what that leaves out: skills and sub-agents."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from skill_evals.harnesses.base import Box, Process
from skill_evals.harnesses.lines import as_line, own_line
from skill_evals.harnesses.opencode.reader import STARTED, SUBAGENT
from skill_evals.harnesses.program_reader import EXIT
from skill_evals.harnesses.session_reader import INSTALLED, SKILLS
from skill_evals.harnesses.sessions import Launch, Session
from skill_evals.records import Record

T = TypeVar("T")

# It prints a call only once that has ended. Its log tells of each request, and each tool's start.
REQUEST = re.compile(r" message=stream ")
TOOL_START = re.compile(r" message=evaluated permission=(?!task )")
INVOCATION = re.compile(r"/(\S+)\s*(.*)", re.DOTALL)
# It exits before a pipe has taken all of a long output.
THROUGH_A_FILE = ("/bin/sh", "-c", 'f=$(mktemp) && "$@" >"$f" && cat "$f" && rm "$f"', "sh")


class Listed(Record, frozen=True):
    name: str
    location: str


class Exchange(Record, frozen=True):
    info: dict[str, Any]
    parts: list[dict[str, Any]]


class Export(Record, frozen=True):
    messages: list[Exchange]


class OpencodeSession(Session):
    retry_notice = re.compile(r'level=ERROR .*message="stream error"')
    routine_log = re.compile(r"timestamp=\S+ level=(INFO|WARN) ")

    def __init__(self, box: Box, launch: Launch, model: str, *, is_trial: bool) -> None:
        super().__init__(box, launch)
        self._model, self._is_trial = model, is_trial
        self._skills: dict[str, str] = {}
        self._parts_told: dict[str, int] = {}
        self._started: bytes | None = None
        self._at_work = False
        self._session, self._complaint = "", b""

    def opening(self) -> Iterator[bytes]:
        listed = self._printed(["debug", "skill"], list[Listed]) if self._is_trial else []
        if listed is not None:
            self._skills = {skill.name: skill.location for skill in listed}
            yield own_line(SKILLS, skills=self._skills)
        elif not self.box.stopped.is_set():
            yield self._complaint

    def command(self, prompt: str, *, first: bool) -> tuple[list[str], str]:
        """`/name` is expanded only when it is given as a command."""
        arguments, skill = [] if first else [f"--session={self._session}"], None
        if (found := INVOCATION.match(prompt)) and INSTALLED.search(self._skills.get(found[1], "")):
            skill, prompt = found.groups()
            arguments.append(f"--command={skill}")
        self._started = own_line(STARTED, model=self._model, skill=skill)
        return arguments, prompt

    def keep(self, record: dict[str, Any], process: Process) -> Iterator[bytes]:
        self._session = self._session or str(record.get("sessionID", ""))
        if self._started and record["type"] == "step_start":
            yield self._started
            self._started = None
        match record:
            case {"part": {"tool": "task", "state": {"metadata": {"sessionId": str(child)}}}}:
                export = self._printed(["export", child], Export)
                replies = [one for one in export.messages if _is_reply(one)] if export else []
                parts = [part for reply in replies for part in reply.parts]
                # A sub-agent can be given a second task.
                told, self._parts_told[child] = self._parts_told.get(child, 0), len(parts)
                yield own_line(SUBAGENT, parts=parts[told:] if export else None)
        yield as_line(record)

    def overhear(self, line: str) -> Iterator[bytes]:
        if TOOL_START.search(line):
            self._at_work = True
        elif REQUEST.search(line):
            self._at_work = False
        else:
            return
        yield b""

    def meanwhile(self) -> Iterator[bytes]:
        yield from [b""] if self._at_work else ()

    def _printed(self, arguments: list[str], shape: type[T]) -> T | None:
        with self.start(THROUGH_A_FILE, [*arguments, "--pure"]) as process:
            printed = b"\n".join(process.lines())
            said = f"`opencode {arguments[0]}` was not understood. {process.stderr}"
            self._complaint = own_line(EXIT, exit_code=process.exit_code, stderr=said)
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(printed, type=shape)
        return None


def _is_reply(exchange: Exchange) -> bool:
    return exchange.info.get("role") == "assistant"
