"""Raw output as lines of JSON, and the files of such lines that a harness writes as it runs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

LONGEST_LINE = 32 << 20


def own_line(kind: str, /, **fields: object) -> bytes:
    return msgspec.json.encode({"type": kind, **fields})


def as_line(record: Mapping[str, Any]) -> bytes:
    return own_line(record["type"], **record)


def parse(text: bytes | str) -> dict[str, Any]:
    """The JSON object in `text`; empty where there is none."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}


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


def marked_texts(path: Path, mark: bytes) -> Iterator[str]:
    """Every text in the first of a file's lines that holds `mark`."""
    with suppress(OSError):
        if is_plain_file(path):
            with path.open("rb") as file:
                lines = iter(lambda: file.readline(LONGEST_LINE), b"")
                values: list[Any] = [parse(next((line for line in lines if mark in line), b""))]
            for value in values:
                if isinstance(value, str):
                    yield value
                elif isinstance(value, dict | list):
                    values += value.values() if isinstance(value, dict) else value


def is_plain_file(path: Path) -> bool:
    """The agent can write here, so a link or a pipe is not followed out of its sandbox."""
    return path.resolve() == path and path.is_file()
