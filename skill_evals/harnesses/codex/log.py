"""Follows Codex's log, which alone tells that a reply is arriving, from whom, and how it ended."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from skill_evals.harnesses.base import Box
from skill_evals.harnesses.growing_files import LONGEST_LINE, is_plain_file
from skill_evals.harnesses.lines import own_line, parse

LOG_VARIABLE = "RUST_LOG"
LOG_FILTER = "error,opentelemetry_sdk=off,opentelemetry_otlp=off,codex_api::sse::responses=trace"
ANSWERED_BY = "skill_evals.answered_by"
COMPLAINT = "skill_evals.complaint"
ERRORS_KEPT = 16 << 10
_STREAM = re.compile(r"\S+ +(?:TRACE|DEBUG) codex_api::sse::responses: (SSE event: )?")
_REJECTED_SKILL = re.compile(r"failed to load skill .*")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")


class Log:
    """The standard error of one Codex process. It goes to a file, so that none of it is missed."""

    def __init__(self, box: Box, name: str) -> None:
        path = box.home / ".codex" / name
        self._path, self._inside = path.resolve(), box.inside(path)
        self._offset = 0
        self._model = ""
        self.errors = ""
        self.streaming = False
        # The provider's reason, if it refused the latest request.
        self.refusal = ""

    def recording(self, argv: Sequence[str]) -> list[str]:
        return ["/bin/sh", "-c", 'exec "$@" 2>"$0"', self._inside, *argv]

    def new_lines(self) -> Iterator[bytes]:
        """Ends with an empty line, if any of a reply has arrived."""
        arrived = False
        for line in _lines_from(self._path, self._offset):
            self._offset += len(line)
            text = line.decode(errors="replace")
            if (logged := _STREAM.match(text)) is None:
                self.errors = (self.errors + text)[-ERRORS_KEPT:]
                if rejected := _REJECTED_SKILL.search(text):
                    yield own_line(COMPLAINT, text=rejected[0])
            elif logged[1]:
                arrived = True
                yield from self._event(parse(text[logged.end() :]))
        if arrived:
            yield b""

    def _event(self, event: dict[str, Any]) -> Iterator[bytes]:
        self.streaming = event.get("type") not in _ENDINGS
        match event:
            case {"type": "response.created"}:
                self.refusal = ""
            case {"type": "response.output_item.done", "item": {"content": list(parts)}}:
                # Codex drops such a message, and ends its turn as if all were well.
                for part in parts:
                    if isinstance(part, dict) and part.get("type") == "refusal":
                        self.refusal = str(part.get("refusal") or "refusal")
            case {"response": {"error": {"code": "content_filter"} as error}}:
                self.refusal = str(error.get("message") or "content_filter")
        match event:
            # The first reply is the main agent's. A later one may be a sub-agent's.
            case {"response": {"model": str(model)}} if model and not self._model:
                self._model = model
                yield own_line(ANSWERED_BY, model=model)


def _lines_from(path: Path, offset: int) -> Iterator[bytes]:
    with suppress(OSError):
        if is_plain_file(path):
            with path.open("rb") as file:
                file.seek(offset)
                while (line := file.readline(LONGEST_LINE)).endswith(b"\n") or (
                    len(line) == LONGEST_LINE
                ):
                    yield line
