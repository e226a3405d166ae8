"""Programs and models that are kept between runs, for all of a user's projects."""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from skill_evals.errors import SetupError

log = logging.getLogger("skill_evals")


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The file or folder `name`, which one process at a time may `make`. It is whole or absent."""
    from platformdirs import user_cache_path

    path = user_cache_path("skill-evals") / name
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _make_once(path, make)
    except OSError as error:
        raise SetupError(
            f"could not write {path}: {error.strerror or error}",
            "free some disk space, or set XDG_CACHE_HOME to another folder",
        ) from error
    return path


def _make_once(path: Path, make: Callable[[Path], object]) -> None:
    from filelock import FileLock, Timeout

    lock, unfinished = FileLock(f"{path}.lock"), Path(f"{path}.unfinished")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=10)
        except Timeout:
            log.info("waiting for another run to prepare %s", path.name)
    try:
        if not path.exists():
            shutil.rmtree(unfinished, ignore_errors=True)  # left by a run that was killed
            unfinished.mkdir()
            make(made := unfinished / path.name)
            if made.is_file():
                with made.open("rb") as written:
                    os.fsync(written.fileno())
            made.rename(path)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
        lock.release()
