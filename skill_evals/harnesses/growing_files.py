"""Follows the files of JSON lines that a harness writes in its home folder."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from skill_evals.harnesses.lines import parse

LONGEST_LINE = 32 << 20


class GrowingFiles:
    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}

    def new_records(self, path: Path) -> Iterator[dict[str, Any]]:
        with suppress(OSError):
            if not is_plain_file(path):
                return
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                while (line := file.readline(LONGEST_LINE)).endswith(b"\n") or (
                    len(line) == LONGEST_LINE
                ):
                    self._offsets[path] = file.tell()
                    yield parse(line)


def is_plain_file(path: Path) -> bool:
    """The agent can write here, so a link or a pipe is not followed out of its sandbox."""
    return path.resolve() == path and path.is_file()
