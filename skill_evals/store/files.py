"""What the store needs of the place that holds its files."""

import tempfile
import threading
from contextlib import AbstractContextManager
from typing import IO, Protocol


class Files(Protocol):
    """Every failure is a SetupError. One that read as a missing file would be paid for."""

    def open(self, path: str) -> IO[bytes] | None:
        """None only where the file is known not to exist."""

    def read(self, path: str) -> bytes | None:
        """As `open`, for a small file."""

    def size(self, path: str) -> int:
        """0 where there is no such file."""

    def write(self, path: str, source: IO[bytes]) -> None:
        """All of it or nothing."""

    def under(self, folder: str) -> list[str]:
        """The paths of the files in `folder`, at any depth."""

    def lock(self, path: str, give_up: threading.Event | None) -> AbstractContextManager[None]:
        """Raises CancelledError if it is taken and `give_up` is set."""


def spool() -> IO[bytes]:
    """A file for content of unknown size."""
    return tempfile.SpooledTemporaryFile(max_size=1 << 22)
