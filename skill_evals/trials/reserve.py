"""Disk space that is set aside, so that what was paid for can be stored on a disk that fills."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from skill_evals.errors import SetupError
from skill_evals.store.files import Folder

MEBIBYTES = 16

T = TypeVar("T")


class Reserve:
    """A file with no name, which goes when this process does."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._release: Callable[[], object] | None = None
        self._failure: SetupError | None = None

    def hold(self) -> None:
        """Raises SetupError where nothing more should be paid for."""
        with self._lock:
            if self._failure:
                raise SetupError(self._failure.message, self._failure.hint)
            if self._release is None:
                try:
                    self._release = weakref.finalize(self, os.close, self._take())
                except OSError as error:
                    raise Folder(self._folder).cannot_write(error) from error

    def keep(self, save: Callable[[], T]) -> T:
        """`save`, and if the store refuses, once more in the space that was set aside."""
        try:
            return save()
        except SetupError as error:
            with self._lock:
                self._failure = error
                if self._release:
                    self._release()
            return save()

    def _take(self) -> int:
        self._folder.mkdir(parents=True, exist_ok=True)
        filling = os.urandom(1 << 20)  # some file systems compress zeros away
        with tempfile.TemporaryFile(dir=self._folder) as file:
            file.writelines([filling] * MEBIBYTES)
            file.flush()
            return os.dup(file.fileno())
