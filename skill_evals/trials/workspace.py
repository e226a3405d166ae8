"""Puts stored trees into a box, and the finished workspace back into the store."""

import mmap
import os
import shutil
import stat
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import IO

from msgspec.structs import replace

from skill_evals import cuts
from skill_evals.harnesses.base import Box, ProviderError
from skill_evals.records import Record, digest
from skill_evals.store.store import Store, spool
from skill_evals.store.trees import ROOT, Entry, Inode, Tree, put_tree
from skill_evals.traces.trace import WORKSPACE
from skill_evals.trials import git_objects
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.spec import Stage

MOST_BYTES = 1 << 30
MOST_FILES = 100_000
MOST_DEPTH = 100
SETUP_SECONDS = 600
LARGEST_SCRIPT = 1 << 20


class Capture(Record, frozen=True):
    tree: str
    # (path, name) for each secret that a file holds.
    marks: frozenset[tuple[str, str]]
    left_out: tuple[str, ...]
    too_large: bool = False

    def leaks(self, before: "Capture") -> tuple[str, ...]:
        """The secrets in files that did not hold them before."""
        return tuple(sorted({name for _, name in self.marks - before.marks}))


def unpack(store: Store, tree: Mapping[str, Entry], folder: Path, secrets: Secrets) -> None:
    root = folder.resolve()
    for path, entry in tree.items():
        if entry.left_out:
            continue
        target = folder / path
        if not target.resolve().is_relative_to(root):
            raise ProviderError("setup", f"{path} leads out of the workspace")
        make_folder(target if entry.kind == "folder" else target.parent)
        if entry.kind == "link":
            target.symlink_to(os.fsdecode(secrets.reveal(store.read_blob(entry.blob))))
        elif entry.kind == "file":
            with store.open_blob(entry.blob) as content, target.open("wb") as copy:
                if git_objects.is_loose(path) and entry.size <= git_objects.LARGEST:
                    copy.write(git_objects.rewritten(content.read(), secrets.reveal))
                copy.writelines(secrets.reveal_file(content))
            target.chmod(0o755 if entry.executable else 0o644)


def make_folder(folder: Path) -> None:
    """With its parents, and the same mode under any umask."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)


def add_stand_ins(box: Box, stage: Stage) -> None:
    for name, script in stage.stand_ins.items():
        program = box.home / "bin" / PurePosixPath(name).name
        make_folder(program.parent)
        program.write_text(script if script.startswith("#!") else f"#!/bin/sh\n{script}\n", "utf-8")
        program.chmod(0o755)


def set_up(box: Box, stage: Stage, skills_folder: str) -> None:
    """Harnesses look for skills and instructions upward until they meet a repository."""
    git = box.workspace / ".git"
    for part in ("objects", "refs", "info"):
        make_folder(git / part)
    (git / "HEAD").write_text("ref: refs/heads/main\n")
    # Where it is missing, Claude Code's sandbox puts an unreadable one, and git then fails.
    (git / "config").touch()
    # `git status` must read the same in both arms.
    (git / "info" / "exclude").write_text(f"/{skills_folder}/\n")
    for name in ("HEAD", "config", "info/exclude"):
        (git / name).chmod(0o644)
    for command in stage.setup:
        result = box.run_command(command, SETUP_SECONDS)
        if result.exit_code != 0:
            ending = "timed out" if result.exit_code is None else f"exited {result.exit_code}"
            said = cuts.tail(result.output, 500).strip()
            raise ProviderError("setup", f"`{command}` {ending}: {said}")


def capture(
    store: Store,
    workspace: Path,
    secrets: Secrets,
    skip: Collection[str] = (),
    *,
    inputs: Iterable[Tree] = (),
) -> Capture:
    """Links are stored as links and never followed. What cannot be kept is listed as left out."""
    with ExitStack() as locks:
        listing = _Listing(workspace, skip, locks)
        listing.fit_limits()
        keeper = _Keeper(store, listing, secrets)
        tree = dict(map(keeper.keep, sorted(listing.found)))
    notes = [
        f"{'the workspace' if path == ROOT else path[:60]} was not kept: {inode.left_out}"
        for path, inode in tree.items()
        if inode.left_out
    ]
    return Capture(put_tree(store, tree), frozenset(keeper.marks), tuple(notes[:10]))


class _Listing:
    """All that a workspace holds, and why some of it is to be left out. Its own path is ""."""

    def __init__(self, root: Path, skip: Collection[str], locks: ExitStack) -> None:
        self.root, self._locks = root, locks
        self.found: dict[str, os.stat_result] = {}
        self.left_out: dict[str, str] = {}
        self.stamps: dict[str, str] = {}
        self.children: defaultdict[str, list[str]] = defaultdict(list)
        self.found[""] = root.lstat() if os.path.lexists(root) else os.stat_result((0,) * 10)
        if not self.is_folder(""):
            self.left_out[""] = "it was deleted, or replaced by a link"
            return
        folders = [""]
        for folder in folders:
            self._list(folder, skip)
            folders += filter(self.is_folder, self.children[folder])
        # These are there only because a skill was installed in them.
        for folder in reversed(folders[1:]):
            if not self.children[folder] and any(path.startswith(f"{folder}/") for path in skip):
                self.children[folder.rpartition("/")[0]].remove(folder)
                del self.found[folder]

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self.found[path].st_mode)

    def unlock(self, path: str, access: int) -> None:
        """Lets us in until the capture ends, where the agent or setup has locked us out."""
        if not os.access(self.root / path, access):
            mode = stat.S_IMODE(self.found[path].st_mode)
            (self.root / path).chmod(mode | access << 6)
            self._locks.callback((self.root / path).chmod, mode)

    def fit_limits(self) -> None:
        """Leaves out the most crowded folders and then the largest files."""
        crowded = f"the workspace has over {MOST_FILES:,} files"
        while (counts := self._counts())[""] > MOST_FILES and (folder := self._crowd(counts)):
            self.left_out[folder] = crowded
            inside = self._under(folder)
            self.stamps[folder] = _stamp((path, self.found.pop(path)) for path in inside)
            for path in (folder, *inside):
                self.children.pop(path, None)
        files = [path for path, found in self.found.items() if stat.S_ISREG(found.st_mode)]
        size, inodes = 0, set()
        for rank, path in enumerate(sorted(files, key=lambda path: self.found[path].st_size)):
            found = self.found[path]
            size += 0 if found.st_ino in inodes else found.st_size
            inodes.add(found.st_ino)
            if rank >= MOST_FILES:
                self.left_out[path] = crowded
            elif size > MOST_BYTES:
                self.left_out[path] = f"the workspace is over {MOST_BYTES >> 30} GiB"

    def _list(self, folder: str, skip: Collection[str]) -> None:
        if folder.count("/") >= MOST_DEPTH:
            self.left_out[folder] = f"it is over {MOST_DEPTH} folders deep"
            return
        try:
            self.unlock(folder, os.R_OK | os.X_OK)
            names = sorted(child.name for child in (self.root / folder).iterdir())
            paths = (f"{folder}/{name}".removeprefix("/") for name in names)
            found = {path: (self.root / path).lstat() for path in paths if path not in skip}
        except OSError as error:  # such as a path that is too long to name
            self.left_out[folder] = str(error.strerror)
            return
        self.found |= found
        self.children[folder] = list(found)

    def _under(self, folder: str) -> list[str]:
        paths = list(self.children[folder])
        for path in paths:
            paths += self.children.get(path, ())
        return paths

    def _counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for path in reversed(self.found):  # a folder is found before what it holds
            counts[path] = counts[path] or 1
            if path:
                counts[path.rpartition("/")[0]] += counts[path]
        return counts

    def _crowd(self, counts: Counter[str]) -> str:
        """`app/node_modules` rather than `app`. Empty where no folder is worth leaving out."""
        folder = ""
        while self.children.get(folder):
            largest = max(self.children[folder], key=counts.__getitem__)
            if counts[largest] <= max(1, MOST_FILES / 20, counts[folder] / 3 if folder else 0):
                break
            folder = largest
        return folder


class _Keeper:
    """Stores what a listing names, without its secrets."""

    def __init__(self, store: Store, listing: _Listing, secrets: Secrets) -> None:
        self._store, self._listing, self._secrets = store, listing, secrets
        self._place = os.fsencode(listing.root)
        self._first_links: dict[int, tuple[str, Inode]] = {}
        self.marks: set[tuple[str, str]] = set()

    def keep(self, path: str) -> tuple[str, Inode]:
        found, raw = self._listing.found[path], os.fsencode(path)
        name = self._secrets.redact(raw).decode(errors="backslashreplace") or ROOT
        try:
            inode = self._inode(path, name, found)
        except OSError as error:
            inode = self._left_out(path, f"it cannot be read ({error.strerror})")
        inode = replace(
            inode,
            mode=found.st_mode,
            mtime_ns=found.st_mtime_ns,
            raw_path=self._secrets.redact(raw) if path and name.encode() != raw else b"",
        )
        filled = inode.kind == "folder" and (self._listing.children.get(path) or not path)
        return f"{name}/" if filled and not inode.left_out else name, inode

    def _inode(self, path: str, name: str, found: os.stat_result) -> Inode:
        if why := self._listing.left_out.get(path):
            return self._left_out(path, why)
        if stat.S_ISDIR(found.st_mode):
            return Inode(kind="folder")
        if stat.S_ISLNK(found.st_mode):
            target = (self._listing.root / path).readlink()
            if target.is_relative_to(self._listing.root):
                target = WORKSPACE / target.relative_to(self._listing.root)
            link = self._secrets.redact(os.fsencode(target))
            return Inode(self._store.put_blob(link), len(link), "link")
        if not stat.S_ISREG(found.st_mode):
            return self._left_out(path, "it is a pipe, socket or device")
        if linked := self._first_links.get(found.st_ino):
            self.marks |= {(name, secret) for place, secret in self.marks if place == linked[0]}
            return replace(linked[1], same_as=linked[0])
        self._listing.unlock(path, os.R_OK)
        with (self._listing.root / path).open("rb") as file:
            inode = self._file(name, file, found.st_size)
        inode = replace(inode, executable=bool(found.st_mode & stat.S_IXUSR))
        if found.st_nlink > 1:
            self._first_links[found.st_ino] = name, inode
        return inode

    def _file(self, name: str, file: IO[bytes], size: int) -> Inode:
        if git_objects.is_loose(name) and size <= git_objects.LARGEST:
            loose = self._secrets.redact(git_objects.rewritten(file.read(), self._secrets.redact))
            return Inode(self._store.put_blob(loose), len(loose))
        if not size:
            return Inode(self._store.put_blob(b""))
        with spool() as kept, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            spots = [
                (m.span(), self._secrets.mark(m)) for m in self._secrets.pattern.finditer(content)
            ]
            for (start, end), mark in spots:
                kept.write(file.read(start - file.tell()) + mark)
                file.seek(end)
                self.marks.add((name, mark.decode().removeprefix("[secret:").removesuffix("]")))
            shutil.copyfileobj(file, kept)
            size = kept.tell()
            is_text = size <= LARGEST_SCRIPT and content.find(b"\0") < 0
            made_in = str(self._listing.root) if is_text and content.find(self._place) >= 0 else ""
            return Inode(self._store.put_blob(kept), size, made_in=made_in)

    def _left_out(self, path: str, why: str) -> Inode:
        found = self._listing.found[path]
        stamp = self._listing.stamps.get(path) or _stamp([("", found)])
        if not path or stat.S_ISDIR(found.st_mode):
            return Inode(kind="folder", left_out=why, stamp=stamp)
        executable = bool(found.st_mode & stat.S_IXUSR)
        return Inode(size=found.st_size, executable=executable, left_out=why, stamp=stamp)


def _stamp(found: Iterable[tuple[str, os.stat_result]]) -> str:
    facts = [(os.fsencode(path), one.st_ino, one.st_size, one.st_mtime_ns) for path, one in found]
    return digest(facts)[:16]
