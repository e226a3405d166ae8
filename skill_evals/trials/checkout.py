"""Lays a stored repository out in a workspace, and tells which of its files are still untouched.

Writing and deleting 50,000 files takes seconds, so a workspace that is done with is kept until
the command ends, and the next trial only replaces what was touched. A file's ctime says that: no
program can change a file, its mode or its links without moving it, except on tmpfs (see `stamp`).
"""

import os
import re
import stat
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from skill_evals.errors import SetupError
from skill_evals.git import git
from skill_evals.harnesses.base import Box, ProviderError
from skill_evals.sandbox import confine, scratch
from skill_evals.sandbox.docker import DockerBox
from skill_evals.store.store import LostBlobError, Store, sharded
from skill_evals.store.trees import Inode, get_base

Stamp = tuple[int, int, int, int, int]


def stamp(path: str, found: os.stat_result) -> Stamp:
    """On tmpfs a write through mmap moves only the access time, so there a read counts too. Git
    never writes that way."""
    read = found.st_atime_ns if _is_tmpfs(found.st_dev) and not path.startswith(".git/") else 0
    return found.st_ino, found.st_ctime_ns, found.st_mtime_ns, found.st_size, read


@cache
def _is_tmpfs(device: int) -> bool:
    line = rb"(?m)^\d+ \d+ %d:%d .* - tmpfs " % (os.major(device), os.minor(device))
    mounts = Path("/proc/self/mountinfo")
    return mounts.exists() and bool(re.search(line, mounts.read_bytes()))


@dataclass(frozen=True)
class _Spare:
    folder: Path
    base: str
    owner: int | None
    files: Mapping[str, Inode]
    stamps: dict[str, Stamp]


_spares: list[_Spare] = []
_lock = threading.Lock()


class Checkout:
    """`files` is the tree `base`, and `stamps` has each of its files as it was laid out."""

    def __init__(self, store: Store, base: str, box: Box) -> None:
        self.base, self.files = base, get_base(store, base)
        self.stamps: dict[str, Stamp] = {}
        self._store, self._root = store, box.workspace
        # Docker's boxes give root's files to the agent, which would count as touching them.
        self._owner = confine.NOBODY if isinstance(box, DockerBox) and not os.getuid() else None
        if spare := self._take_spare():
            self._reuse(spare)
        self._fill()

    def release(self) -> None:
        """Takes the files away for the next trial. Nothing may run in the box after this."""
        with suppress(OSError):  # a spare only saves time, and the trial is not stored yet
            if self._root.is_symlink() or not self._root.is_dir():
                return
            holder = scratch.new_folder(self._root.parents[2])
            self._root.chmod(0o755)
            folder = self._root.rename(holder / "spare")
            with _lock:
                _spares.append(_Spare(folder, self.base, self._owner, self.files, self.stamps))
            self._root.mkdir()

    def _take_spare(self) -> _Spare | None:
        """Any, so that there are never more of them than boxes were open at once."""
        with _lock:
            near = [one for one in _spares if one.folder.parents[1] == self._root.parents[1]]
            usable = [one for one in near if one.owner == self._owner]
            spare = max(usable, key=lambda one: one.base == self.base, default=None)
            _spares[:] = [one for one in _spares if one is not spare]
        return spare if spare and spare.folder.is_dir() else None

    def _reuse(self, spare: _Spare) -> None:
        """Leaves only the files that are untouched and wanted."""
        self._root.rmdir()
        spare.folder.rename(self._root)
        spare.folder.parent.rmdir()
        stamps, files = spare.stamps, self.files
        if spare.base != self.base:
            # What is unchanged between two commits needs only the other's time.
            alike = (p for p in stamps if p in files and _is_alike(files[p], spare.files[p]))
            stamps = {path: stamps[path] for path in alike}
        folders = [""]
        for folder in folders:
            place = f"{self._root}/{folder}"
            _reset_folder(place)
            with os.scandir(place) as entries:
                for entry in entries:
                    path, found = folder + entry.name, entry.stat(follow_symlinks=False)
                    if (now := stamp(path, found)) == stamps.get(path):
                        is_due = found.st_mtime_ns == files[path].mtime_ns
                        self.stamps[path] = now if is_due else self._finish(path)
                    elif not stat.S_ISDIR(found.st_mode):
                        Path(entry).unlink()
                    elif f"{path}/" in files:
                        folders.append(f"{path}/")
                    else:
                        scratch.remove(Path(entry))

    def _fill(self) -> None:
        missing = [path for path in self.files if path not in self.stamps]
        folders = sorted(path for path in missing if self.files[path].kind == "folder")
        missing = [path for path in missing if self.files[path].kind != "folder"]
        for path in folders:
            with suppress(FileExistsError):
                os.mkdir(f"{self._root}/{self._real(path)}")  # noqa: PTH102 - as in `_finish`
        for path in (path for path in missing if path.startswith(".git/")):
            with self._store.open_blob(self.files[path].blob) as content:
                (self._root / path).write_bytes(content.read())
        if tracked := [self._real(path) for path in missing if not path.startswith(".git/")]:
            workers = ("-c", f"checkout.workers={min(os.cpu_count() or 1, 8)}")
            try:
                own_git(self._root, *workers, "checkout-index", "-z", "--stdin", text=_all(tracked))
            except SetupError as error:
                raise ProviderError("setup", f"the repository: {error.message[:300]}") from error
        for path in missing:
            self.stamps[path] = self._finish(path)
        for path in folders:
            self._finish(path)

    def _finish(self, path: str) -> Stamp:
        """Gives it the stored mode and time. Paths stay strings, which is several times faster."""
        inode, place = self.files[path], f"{self._root}/{self._real(path)}"
        if self._owner is not None:
            os.chown(place, self._owner, self._owner, follow_symlinks=False)
        os.utime(place, ns=(inode.mtime_ns or 0,) * 2, follow_symlinks=False)
        found = os.lstat(place)
        if found.st_mode != inode.mode and inode.kind != "link":
            Path(place).chmod(stat.S_IMODE(inode.mode or 0))
            found = os.lstat(place)
        return stamp(path, found)

    def _real(self, path: str) -> str:
        return os.fsdecode(raw) if (raw := self.files[path].raw_path) else path


def lay_out(store: Store, repository: str, box: Box) -> Checkout | None:
    """Into a workspace that is still empty."""
    if not repository:
        return None
    base = store.get(sharded("repositories", repository), str)
    if base is None:
        raise LostBlobError(f"{store.place} lacks the case's repository", "run the command again")
    return Checkout(store, base, box)


def is_stored(store: Store, repository: str) -> bool:
    """`prune` drops the files that no trial needs any more."""
    base = store.get(sharded("repositories", repository), str)
    if base is None or not store.has_blob(base):
        return False
    blobs = {path: inode.blob for path, inode in get_base(store, base).items() if inode.blob}
    if not all(store.has_blob(blob) for path, blob in blobs.items() if path.startswith(".git/")):
        return False
    return store.in_bucket or None not in map(store.blob_size, blobs.values())


def note_stored(store: Store, repository: str, base: str) -> None:
    store.put(sharded("repositories", repository), base)


def own_git(folder: Path, *arguments: str, text: str = "", **variables: str) -> str:
    """In a repository of our making, which the user's settings and filters must not shape."""
    plain = {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_DEFAULT_REF_FORMAT": "files",
        "XDG_CONFIG_HOME": os.devnull,
        "GIT_DIR": f"{folder}/.git",
    }
    return git(folder, *arguments, text=text, **plain | variables)


def _is_alike(one: Inode, other: Inode) -> bool:
    return (one.blob, one.mode) == (other.blob, other.mode)


def _reset_folder(place: str) -> None:
    """An agent may have locked it, or left attributes on it."""
    os.chmod(place, 0o755)  # noqa: PTH101 - as in `_finish`
    for name in os.listxattr(place) if hasattr(os, "listxattr") else ():
        if name.startswith(("user.", "system.posix_acl")):
            os.removexattr(place, name)


def _all(paths: Iterable[str]) -> str:
    return "".join(f"{path}\0" for path in paths)
