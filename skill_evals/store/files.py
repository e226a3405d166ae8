"""The place that holds the store's files: the contract, and a folder that meets it."""

import io
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

from skill_evals.errors import SetupError

_MISSING = (FileNotFoundError, NotADirectoryError)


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


class Folder:
    def __init__(self, root: Path, *, shared: bool = False) -> None:
        self._root, self._shared = root, shared
        self._variable = "SKILL_EVALS_STORE" if shared else "SKILL_EVALS_HOME"

    def open(self, path: str) -> IO[bytes] | None:
        try:
            # A trace is read by the line, and one line may be many times the default buffer.
            return (self._root / path).open("rb", buffering=1 << 16)
        except OSError as error:
            self._raise_unless_missing(error)
            return None

    def read(self, path: str) -> bytes | None:
        try:
            # Making a Path and a buffer would take longer than reading a record does.
            with io.FileIO(f"{self._root}/{path}") as file:
                return file.readall()
        except OSError as error:
            self._raise_unless_missing(error)
            return None

    def size(self, path: str) -> int:
        try:
            return os.stat(f"{self._root}/{path}").st_size  # noqa: PTH116 - as in `read`
        except OSError as error:
            self._raise_unless_missing(error)
            return 0

    def write(self, path: str, source: IO[bytes]) -> None:
        self._require_mounted()
        whole = self._root / path
        partial = whole.with_name(f".{os.urandom(8).hex()}.part")
        try:
            whole.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as target:
                shutil.copyfileobj(source, target)
            partial.replace(whole)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            raise self.cannot_write(error) from error

    def under(self, folder: str) -> list[str]:
        paths: list[str] = []
        for parent, _, names in os.walk(self._root / folder, onerror=self._raise_unless_missing):
            start = parent.removeprefix(f"{self._root}/")
            paths += (f"{start}/{name}" for name in names)
        return paths

    @contextmanager
    def lock(self, path: str, give_up: threading.Event | None) -> Iterator[None]:
        from filelock import FileLock, Timeout

        self._require_mounted()
        lock = FileLock(self._root / path)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.2)
            except Timeout:
                if give_up and give_up.is_set():
                    raise CancelledError from None
            except OSError as error:
                raise self.cannot_write(error) from error
        try:
            yield
        finally:
            lock.release()

    def cannot_write(self, error: OSError) -> SetupError:
        return SetupError(
            f"cannot write to {self._root}: {error.strerror}",
            f"make room or allow writing there, or move it with {self._variable}",
        )

    def _raise_unless_missing(self, error: OSError) -> None:
        if not isinstance(error, _MISSING):
            where = error.filename or self._root
            raise SetupError(f"cannot read {where}: {error.strerror}") from error
        self._require_mounted()

    def _require_mounted(self) -> None:
        if self._shared and not os.path.isdir(self._root):  # noqa: PTH112 - Path's can raise
            raise SetupError(
                f"SKILL_EVALS_STORE: there is no folder {self._root}",
                "mount it; or, to begin an empty store, make the folder",
            )
