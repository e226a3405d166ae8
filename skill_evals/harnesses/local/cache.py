"""What is kept between runs, for all of a user's projects."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from skill_evals.errors import SetupError
from skill_evals.records import digest

log = logging.getLogger("skill_evals")


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The file `name`, which one process at a time may `make`. It is whole or absent."""
    import platformdirs

    file = platformdirs.user_cache_path("skill-evals") / "models" / name
    if file.exists():
        return file
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        _make_once(file, make)
    except OSError as error:
        raise SetupError(
            f"could not write {file}: {error.strerror or error}",
            "free some disk space, or set XDG_CACHE_HOME to another folder",
        ) from error
    return file


def checksum(file: Path) -> str:
    """Gigabytes take seconds to hash, so the answer is kept until the file changes."""

    def compute(note: Path) -> None:
        log.info("reading %s, once, to identify it", file.name)
        with file.open("rb") as content:
            note.write_text(hashlib.file_digest(content, "sha256").hexdigest())

    state = file.stat()
    seen = digest(state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    return cached(f"{seen[:32]}.sha256", compute).read_text()


def _make_once(file: Path, make: Callable[[Path], object]) -> None:
    from filelock import FileLock, Timeout

    lock, partial = FileLock(f"{file}.lock"), Path(f"{file}.partial")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=10)
        except Timeout:
            log.info("waiting for another run to prepare %s", file.name)
    try:
        if not file.exists():
            make(partial)
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
        lock.release()
