"""Immutable records and blobs, written atomically. The layout is in docs/store.md."""

import hashlib
import io
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from skill_evals.errors import SetupError
from skill_evals.records import encode

FORMAT = 1

T = TypeVar("T")


class LostBlobError(SetupError):
    """Content that a record names is gone or damaged."""


class Store:
    def __init__(self, state: Path) -> None:
        self.state = state
        self.root = state / "store"
        self._joining = threading.Lock()
        self._leave: Callable[[], object] | None = None
        found = self.get("format", int)
        if found not in (None, FORMAT):
            raise SetupError(
                f"{self.root} has format {found}, and this release reads format {FORMAT}",
                "upgrade skill-evals",
            )

    def create(self) -> None:
        if self.get("format", int) is None:
            self.put("format", FORMAT)
        if not (self.state / ".gitignore").exists():
            (self.state / ".gitignore").write_text("*\n")

    def get(self, name: str, shape: type[T]) -> T | None:
        """The record, or None where it is missing or damaged, so that it is made again."""
        try:
            return msgspec.json.decode((self.root / f"{name}.json").read_bytes(), type=shape)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
            return None

    def put(self, name: str, record: object) -> None:
        self._write(self.root / f"{name}.json", io.BytesIO(encode(record)))

    def names(self, folder: str) -> list[str]:
        """The names of all records under `folder`, sorted."""
        found = (self.root / folder).rglob("*.json")
        return sorted(path.relative_to(self.root).with_suffix("").as_posix() for path in found)

    @contextmanager
    def lock(self, key: str, give_up: threading.Event | None = None) -> Iterator[None]:
        """Held by one thread of one process at a time, and freed if that process dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.root / sharded("locks", key))
        while not lock.is_locked:
            with suppress(Timeout):
                lock.acquire(timeout=0.2)
            if give_up and give_up.is_set() and not lock.is_locked:
                raise CancelledError
        try:
            yield
        finally:
            lock.release()

    def put_blob(self, content: bytes | IO[bytes]) -> str:
        self._join(alone=False)
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        source.seek(0)
        name = _hash(source)
        if not self.has_blob(name):
            source.seek(0)
            self._write(self.blob_path(name), source)
        return name

    @contextmanager
    def open_blob(self, name: str) -> Iterator[IO[bytes]]:
        if not self.has_blob(name):
            raise LostBlobError(
                f"{self.blob_path(name)} was pruned, or is damaged",
                "the next `skill-evals run` makes again what a verdict needs",
            )
        with self.blob_path(name).open("rb") as content:
            yield content

    def read_blob(self, name: str, limit: int = -1) -> bytes:
        with self.open_blob(name) as content:
            return content.read(limit)

    def has_blob(self, name: str) -> bool:
        """Whether the blob is there and whole."""
        try:
            with self.blob_path(name).open("rb") as content:
                return _hash(content) == name
        except FileNotFoundError:
            return False

    def blob_size(self, name: str) -> int | None:
        try:
            return self.blob_path(name).stat().st_size
        except FileNotFoundError:
            return None

    def drop_blob(self, name: str) -> None:
        self.blob_path(name).unlink(missing_ok=True)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Waits for every command that has put a blob to end, and keeps new ones waiting."""
        self.leave()
        self._join(alone=True)
        try:
            yield
        finally:
            self.leave()

    def leave(self) -> None:
        """This command needs no blob that the store's records do not name."""
        with self._joining:
            if self._leave:
                self._leave()
                self._leave = None

    def blob_path(self, name: str) -> Path:
        return self.root / sharded("blobs", name)

    def _join(self, *, alone: bool) -> None:
        import fcntl  # late, so that Windows gets as far as its own error message

        with self._joining:
            if self._leave is None:
                try:
                    (self.root / "locks").mkdir(parents=True, exist_ok=True)
                    descriptor = os.open(self.root / "locks" / "users", os.O_RDWR | os.O_CREAT)
                except OSError as error:
                    raise self._cannot_write(error) from error
                self._leave = weakref.finalize(self, os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)

    def _write(self, path: Path, source: IO[bytes]) -> None:
        partial = path.with_name(f".{os.urandom(8).hex()}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as target:
                shutil.copyfileobj(source, target)
            partial.replace(path)
        except OSError as error:
            if partial.exists():
                partial.unlink()
            raise self._cannot_write(error) from error

    def _cannot_write(self, error: OSError) -> SetupError:
        return SetupError(
            f"cannot write to {self.root}: {error.strerror}",
            "make room or allow writing there, or move it with SKILL_EVALS_HOME",
        )


def sharded(folder: str, key: str) -> str:
    return f"{folder}/{key[:2]}/{key}"


def spool() -> IO[bytes]:
    """A file for content of unknown size on its way to `put_blob`."""
    return tempfile.SpooledTemporaryFile(max_size=1 << 22)


def _hash(content: IO[bytes]) -> str:
    total = hashlib.sha256()
    while chunk := content.read(1 << 18):
        total.update(chunk)
    return total.hexdigest()
