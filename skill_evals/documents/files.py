"""A user's file as bytes or text."""

import io
import stat
from pathlib import Path

from skill_evals.errors import InputError

MAX_BYTES = 5_000_000


class DocumentError(InputError):
    """A file that cannot be read. `cause` is the message without the file's name."""

    def __init__(self, where: object, cause: str, hint: str = "") -> None:
        super().__init__(f"{where}: {cause}" if where else cause, hint)
        self.where = where
        self.cause = cause


def read_bytes(path: Path) -> bytes:
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise DocumentError(path, "not a regular file")
        if found.st_size > MAX_BYTES:
            raise DocumentError(path, f"larger than the limit of {MAX_BYTES // 10**6} MB")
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
