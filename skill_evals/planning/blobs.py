"""The contents of a plan's files, from when they are hashed until they are stored."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import IO, cast

from skill_evals.errors import InputError
from skill_evals.store.store import Store
from skill_evals.store.trees import Entry
from skill_evals.trials.sealing import without_secrets
from skill_evals.trials.secrets import Secrets

# One command holds the plans of hundreds of skills, each with its siblings.
MOST_HELD = 2_000_000


class Blobs:
    """By their hashes, with secrets redacted. Files past the first few megabytes are read again
    when they are wanted, and must then be as they were."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._room = secrets, MOST_HELD
        self._held: dict[str, bytes] = {}
        self._on_disk: dict[str, Path] = {}

    def add(self, content: bytes) -> str:
        """Content that has no secret."""
        name = hashlib.sha256(content).hexdigest()
        self._held[name] = content
        return name

    def add_file(self, source: Path | bytes) -> Entry:
        with self._open(source) as file:
            size = file.seek(0, 2)
            file.seek(0)
            if isinstance(source, bytes) or size <= self._room:
                self._room -= size
                return Entry(self.add(file.read()), size)
            name = hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()
        self._on_disk[name] = source
        return Entry(name, size)

    def __getitem__(self, name: str) -> bytes:
        if name in self._held:
            return self._held[name]
        with self._open(self._on_disk[name]) as file:
            content = file.read()
        self._require(name, hashlib.sha256(content).hexdigest())
        return content

    def save(self, store: Store) -> None:
        for content in self._held.values():
            store.put_blob(content)
        for name, path in self._on_disk.items():
            if not store.has_blob(name):
                with self._open(path) as file:
                    self._require(name, store.put_blob(file))

    @contextmanager
    def _open(self, source: Path | bytes) -> Iterator[IO[bytes]]:
        try:
            file = BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from error
        with file:
            yield (
                BytesIO(without_secrets(file.read(), self._secrets))
                if self._secrets.given
                else file
            )

    def _require(self, name: str, found: str) -> None:
        if found != name:
            path = self._on_disk[name]
            raise InputError(f"{path} changed while it was being read", "run the command again")
