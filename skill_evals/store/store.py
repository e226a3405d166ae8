"""Immutable records and blobs, written atomically. layout.py lists the records."""

import hashlib
import io
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, TypeVar

import msgspec

from skill_evals.errors import InputError, SetupError
from skill_evals.records import encode
from skill_evals.shipped import how_to_install
from skill_evals.store.files import Files, Folder
from skill_evals.store.files import spool as spool
from skill_evals.store.layout import require_listed

FORMAT = 1

T = TypeVar("T")


class LostBlobError(SetupError):
    """Content that a record names is gone or damaged."""


class Store:
    """In the state folder, unless `shared` or SKILL_EVALS_STORE names another folder or a bucket.
    `place` is for messages. `root` is a folder even with a bucket, and then holds only `local`."""

    def __init__(self, state: Path, shared: str | None = None) -> None:
        shared = os.environ.get("SKILL_EVALS_STORE", "").strip() if shared is None else shared
        self.state = state
        self.in_bucket = shared.lower().startswith("s3://")
        elsewhere = bool(shared) and not self.in_bucket
        self.root = _shared_folder(shared) if elsewhere else state / "store"
        self.place = shared or str(self.root)
        self._folder = Folder(self.root, shared=elsewhere)
        self._files: Files = _bucket(shared) if self.in_bucket else self._folder
        self._joining = threading.Lock()
        self._leave: Callable[[], object] | None = None
        found = self.get("format", int)
        if found not in (None, FORMAT):
            raise SetupError(
                f"{self.place} has format {found}, and this release reads format {FORMAT}",
                "upgrade skill-evals",
            )

    @property
    def local(self) -> "Store":
        """For what describes or guards this machine's own files."""
        return Store(self.state, shared="")

    def create(self) -> None:
        if self.get("format", int) is None:
            self.put("format", FORMAT)
        if not (self.state / ".gitignore").exists():
            Folder(self.state).write(".gitignore", io.BytesIO(b"*\n"))

    def get(self, name: str, shape: type[T]) -> T | None:
        """The record, or None where it is missing or damaged, so that it is made again."""
        content = self._files.read(f"{name}.json")
        try:
            return None if content is None else msgspec.json.decode(content, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def size(self, name: str) -> int:
        """A record's bytes; 0 where it is missing."""
        return self._files.size(f"{name}.json")

    def put(self, name: str, record: object) -> None:
        require_listed(name, record)
        self._files.write(f"{name}.json", io.BytesIO(encode(record)))

    def names(self, folder: str) -> list[str]:
        """The names of all records under `folder`, sorted."""
        found = self._files.under(folder)
        return sorted(path.removesuffix(".json") for path in found if path.endswith(".json"))

    def records(self, folder: str, shape: type[T]) -> Iterator[T]:
        """Those under `folder` that can be read, by name."""
        return filter(None, (self.get(name, shape) for name in self.names(folder)))

    def lock(
        self, key: str, give_up: threading.Event | None = None
    ) -> AbstractContextManager[None]:
        """Held by one thread of one process at a time, and freed if that process dies."""
        return self._files.lock(sharded("locks", key), give_up)

    def put_blob(self, content: bytes | IO[bytes]) -> str:
        if not self.in_bucket:
            self._join(alone=False)
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        source.seek(0)
        name = _hash(source)
        if not self.has_blob(name):
            source.seek(0)
            self._files.write(sharded("blobs", name), source)
        return name

    @contextmanager
    def open_blob(self, name: str) -> Iterator[IO[bytes]]:
        with self._whole(name) as content:
            if content is None:
                raise LostBlobError(
                    f"{self.place}/{sharded('blobs', name)} was pruned, or is damaged",
                    "the next `skill-evals run` makes again what a verdict needs",
                )
            content.seek(0)
            yield content

    def read_blob(self, name: str, limit: int = -1) -> bytes:
        with self.open_blob(name) as content:
            return content.read(limit)

    def has_blob(self, name: str) -> bool:
        """Whether the blob is there and whole."""
        with self._whole(name) as content:
            return content is not None

    # Pruning, which needs a folder.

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
                    raise self._folder.cannot_write(error) from error
                self._leave = weakref.finalize(self, os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)

    @contextmanager
    def _whole(self, name: str) -> Iterator[IO[bytes] | None]:
        content = self._files.open(sharded("blobs", name))
        if content is None:
            yield None
            return
        with content:
            try:
                whole = _hash(content) == name
            except OSError as error:
                raise SetupError(f"cannot read from {self.place}: {error.strerror}") from error
            yield content if whole else None


def sharded(folder: str, key: str) -> str:
    return f"{folder}/{key[:2]}/{key}"


def _shared_folder(written: str) -> Path:
    folder = Path(written).expanduser()
    if not folder.is_absolute():
        raise InputError(
            f'SKILL_EVALS_STORE: "{written}" is neither an absolute path nor s3://BUCKET/PREFIX'
        )
    return folder.resolve()


def _bucket(url: str) -> Files:
    try:
        from skill_evals.store.bucket import Bucket
    except ModuleNotFoundError as error:
        raise SetupError(f"{url} needs obstore", how_to_install("s3")) from error
    return Bucket(url)


def _hash(content: IO[bytes]) -> str:
    total = hashlib.sha256()
    while chunk := content.read(1 << 18):
        total.update(chunk)
    return total.hexdigest()
