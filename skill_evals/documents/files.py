"""A user's file as bytes or text."""

import io
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from skill_evals.errors import InputError

MAX_BYTES = 5_000_000
MAX_TOGETHER = 100_000_000

_room: ContextVar[int | None] = ContextVar("room", default=None)


class DocumentError(InputError):
    """A file that cannot be read. `cause` is the message without the file's name."""

    def __init__(self, where: object, cause: str, hint: str = "") -> None:
        super().__init__(f"{where}: {cause}" if where else cause, hint)
        self.where = where
        self.cause = cause


@contextmanager
def reading_together() -> Iterator[None]:
    """What is read meanwhile has one limit, since each of 2,000 cases may name a file."""
    before = _room.set(MAX_TOGETHER)
    try:
        yield
    finally:
        _room.reset(before)


def make_room(size: int, where: object) -> None:
    """Call it before reading that many bytes into memory."""
    if (room := _room.get()) is not None:
        if size > room:
            limit = f"{MAX_TOGETHER // 10**6} MB"
            raise DocumentError(where, f"the files that the cases name pass the limit of {limit}")
        _room.set(room - size)


def read_bytes(path: Path) -> bytes:
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise DocumentError(path, "not a regular file")
        if found.st_size > MAX_BYTES:
            raise DocumentError(path, f"larger than the limit of {MAX_BYTES // 10**6} MB")
        make_room(found.st_size, path)
        return path.read_bytes()
    except OSError as error:
        raise DocumentError(path, error.strerror or str(error)) from error


def read_text(path: Path) -> str:
    """UTF-8 text, without its BOM and with every line ending as a newline."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DocumentError(path, f"line {line}: not UTF-8 text", "save it as UTF-8") from error
    if "\0" in text:
        raise DocumentError(path, "not UTF-8 text: it holds NUL bytes", "save it as UTF-8")
    return text
