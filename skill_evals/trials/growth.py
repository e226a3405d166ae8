"""Stops an agent that writes without end, before it fills the disk for the other trials."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skill_evals.traces.events import Failed
from skill_evals.trials.watch import Watch

MOST_BYTES = 4 << 30
MOST_FILES = 500_000
LEAST_FREE = 1 << 20
ALWAYS_ENOUGH_FREE = 1 << 30
LOOK_SECONDS = 0.5
# Measuring a large box takes at most this share of a core.
LOOKING_SHARE = 0.05
NO_ROOM = "the disk that holds the workspace is running out; make room there, or set TMPDIR"


@contextmanager
def limited(folder: Path, watch: Watch) -> Iterator[list[str]]:
    """Gives a list that says why, once `folder` has grown too much since the block began."""
    said: list[str] = []
    over = threading.Event()
    size_before, files_before = _measure(folder)

    def follow() -> None:
        took = 0.0
        while not over.wait(max(LOOK_SECONDS, took / LOOKING_SHARE)):
            began = time.thread_time()
            size, files = _measure(folder)
            took = time.thread_time() - began
            if size - size_before > MOST_BYTES or files - files_before > MOST_FILES:
                said.append(f"the agent wrote over {MOST_BYTES >> 30} GiB or {MOST_FILES:,} files")
                watch.end(limit="output")
                return
            if lacks_room(folder, min(size - size_before, ALWAYS_ENOUGH_FREE)):
                # On a larger disk it might have passed, so this is no failure of the agent's.
                watch.end(error=Failed("crash", NO_ROOM))
                return

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield said
    finally:
        over.set()
        follower.join()
    if lacks_room(folder) and watch.limit != "output":
        watch.spoil(Failed("crash", NO_ROOM))


def lacks_room(folder: Path, needed: int = 0) -> bool:
    try:
        return shutil.disk_usage(folder).free < max(needed, LEAST_FREE)
    except FileNotFoundError:  # an unconfined agent can delete its box
        return False


def _measure(folder: Path) -> tuple[int, int]:
    """Bytes on disk, and files. The agent is at work, so anything may vanish or be locked."""
    size = files = 0
    waiting = [str(folder)]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    is_folder = entry.is_dir(follow_symlinks=False)
                    # Package managers link one copy of a file into many places.
                    size += found.st_blocks * 512 // (1 if is_folder else found.st_nlink or 1)
                    files += 1
                    waiting += [entry.path] if is_folder else []
    return size, files
