"""A copy of a finished workspace that a command cannot tell from the one that the agent left."""

import os
import re
import shlex
import stat
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from io import BytesIO
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from skill_evals.harnesses.base import Box, CommandResult, Confinement, Process, ProviderError
from skill_evals.sandbox import scratch
from skill_evals.store.store import Store
from skill_evals.store.trees import (
    ROOT,
    Entry,
    Inode,
    Tree,
    get_differences,
    get_inodes,
    left_out_folders,
)
from skill_evals.traces.trace import WORKSPACE
from skill_evals.trials.checkout import Checkout
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.workspace import make_folder, revealed_file, unpack

REFRESH_SECONDS = 60
MOST_REPOSITORIES = 50


class LeftOutError(Exception):
    """A command needed something that was not kept, so its outcome says nothing."""


class RestoredBox:
    """Its commands' output is redacted before a check can shorten it. A file that was left out is
    there by name, size and mode, and a command that reads it raises LeftOutError."""

    def __init__(self, box: Box, store: Store, tree: str, secrets: Secrets) -> None:
        self.workspace, self.home, self.stopped = box.workspace, box.home, box.stopped
        self._box, self.secrets = box, secrets
        base, differences = get_differences(store, tree)
        inodes = {path: inode for path, inode in differences.items() if inode}
        self._checkout = Checkout(store, base, box) if base else None
        if self._checkout:
            inodes = _make_way(self.workspace, self._checkout.files, differences) | inodes
        self._placeholders = {
            self.workspace / _real_path(path, inode, secrets): (path, inode)
            for path, inode in inodes.items()
            if inode.left_out and not _is_special(inode)
        }
        _restore(store, inodes, self.workspace, secrets, box.inside(box.workspace), in_box=True)
        self._sees_reads = not self._placeholders or _records_reads(self.home)
        # A checkout's own index holds for every copy, and need only meet the placeholders.
        listed = {*inodes, *([".git/index"] if base and self._placeholders else [])}
        self._tracked = self._refresh_git(
            sorted(path for path in listed if f"/{path}".endswith("/.git/index"))
        )

    @property
    def confined(self) -> bool:
        return self._box.confined

    @property
    def own_sandbox(self) -> Confinement | None:
        return self._box.own_sandbox

    @property
    def shares_workspace(self) -> bool:
        return self._box.shares_workspace

    def inside(self, path: Path) -> str:
        return self._box.inside(path)

    def start_agent(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, needs: Sequence[Path] = ()
    ) -> AbstractContextManager[Process]:
        return self._box.start_agent(argv, env, stdin, needs)

    def stop(self) -> None:
        self._box.stop()

    def release(self) -> None:
        """Once no more commands will run."""
        if self._checkout:
            self._checkout.release()

    def run_command(self, command: str, timeout: float) -> CommandResult:
        result, read = self._watched(command, timeout)
        for place, (path, inode) in self._placeholders.items():
            # Looking a name up in a folder leaves no mark on it.
            named = inode.kind == "folder" and (path == ROOT or _names(command, place.name))
            if named or place in read or (place in self._tracked and _names(command, "git")):
                raise LeftOutError(f"it needs {path}, which was not kept: {inode.left_out}")
        output = self.secrets.redact(result.output.encode()).decode(errors="replace")
        return replace(result, output=output)

    def _watched(self, command: str, timeout: float) -> tuple[CommandResult, set[Path]]:
        """Also gives the placeholders that the command read, or may have."""
        for place, (_, inode) in self._placeholders.items():
            with suppress(OSError):  # any read moves an access time that is this old
                os.utime(place, ns=(0, inode.mtime_ns or 0), follow_symlinks=False)
        result = self._box.run_command(command, timeout)
        return result, {p for p in self._placeholders if not self._sees_reads or _was_read(p)}

    def _refresh_git(self, indexes: list[str]) -> set[Path]:
        """An index knows files by inode, so `git diff-index` would take every copy for an edit.
        Gives the placeholders that git now takes for edits."""
        folders = [f"./{index.removesuffix('.git/index')}" for index in indexes[:MOST_REPOSITORIES]]
        # Git obeys the agent's configuration.
        if not (folders and self.confined and self.shares_workspace):
            return set()
        refresh = "-c core.fsmonitor=false -c core.hooksPath=/dev/null update-index -q --refresh"
        commands = (f"git -C {shlex.quote(folder)} {refresh}" for folder in folders)
        return self._watched("; ".join(commands), REFRESH_SECONDS)[1]


def with_secrets(box: Box, path: str, stored: bytes) -> bytes:
    """A stored file as a command in `box` is to have it."""
    if not isinstance(box, RestoredBox):
        return stored
    return b"".join(revealed_file(path, Entry(), BytesIO(stored), box.secrets))


def why_failure_is_unsure(after: Tree) -> str:
    """A failed command may have looked for a name in a folder that was left out."""
    for folder in left_out_folders(after):
        return f"it failed, and may need {folder}, which was not kept: {after[folder].left_out}"
    return ""


def copy_out(store: Store, tree: str, folder: Path) -> None:
    """For code that is not confined: without secrets, set-user-ID bits, or what was left out."""
    _restore(store, get_inodes(store, tree), folder, Secrets({}), str(folder), in_box=False)


def _make_way(
    folder: Path, base: Mapping[str, Inode], differences: Mapping[str, Inode | None]
) -> dict[str, Inode]:
    """Removes what differs from a checkout. Gives the folders whose times that will move."""
    # In this order, nothing is removed through a link.
    for path in sorted(differences.keys() & base.keys(), reverse=True):
        target = folder / _real_path(path, base[path], Secrets({}))
        if base[path].kind != "folder":
            target.unlink()
        elif differences[path] is None and path != f"{ROOT}/":
            scratch.remove(target)
    above = {f"{PurePosixPath(path).parent}/" for path in differences}
    return {path: base[path] for path in (above & base.keys()) - differences.keys()}


def _restore(
    store: Store,
    inodes: Mapping[str, Inode],
    folder: Path,
    secrets: Secrets,
    seen_as: str,
    *,
    in_box: bool,
) -> None:
    paths = {path: _real_path(path, inode, secrets) for path, inode in inodes.items()}
    kept = {path: inode for path, inode in inodes.items() if in_box or not inode.left_out}
    unpack(
        store, {paths[p]: inode for p, inode in kept.items() if not inode.same_as}, folder, secrets
    )
    root = folder.resolve()
    for path, inode in kept.items():
        target = folder / paths[path]
        if inode.left_out or inode.same_as:
            source = folder / paths[inode.same_as] if inode.same_as else target
            if not all(place.resolve().is_relative_to(root) for place in (source, target)):
                raise ProviderError("setup", f"{path} leads out of the workspace")
            make_folder(target.parent)
        if inode.same_as:
            target.hardlink_to(source)
        elif inode.left_out:
            _make_placeholder(target, inode)
        elif inode.made_in:  # as the scripts of a virtual environment do
            then, now = os.fsencode(inode.made_in), os.fsencode(seen_as)
            target.write_bytes(target.read_bytes().replace(then, now))
        elif inode.kind == "link" and (named := target.readlink()).is_relative_to(WORKSPACE):
            target.unlink()
            target.symlink_to(seen_as / named.relative_to(WORKSPACE))
    # Deepest first, since a folder's mode may lock us out of it.
    for path in sorted(kept, key=lambda path: len(Path(paths[path]).parts), reverse=True):
        inode, target = kept[path], folder / paths[path]
        if inode.mode and inode.mtime_ns is not None and os.path.lexists(target):
            os.utime(target, ns=(inode.mtime_ns, inode.mtime_ns), follow_symlinks=False)
            if not target.is_symlink():
                target.chmod(inode.mode & (0o7777 if in_box else 0o1777))


def _real_path(path: str, inode: Inode, secrets: Secrets) -> str:
    return os.fsdecode(secrets.reveal(inode.raw_path)) if inode.raw_path else path


def _names(command: str, name: str) -> bool:
    return re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", command) is not None


def _is_special(inode: Inode) -> bool:
    return stat.S_IFMT(inode.mode or 0) in (stat.S_IFIFO, stat.S_IFSOCK)


def _make_placeholder(target: Path, inode: Inode) -> None:
    if inode.kind == "folder":
        make_folder(target)
    elif stat.S_ISFIFO(inode.mode or 0):
        os.mkfifo(target)
    elif _is_special(inode):
        with suppress(OSError):  # macOS makes a socket only for a program that listens on it
            os.mknod(target, stat.S_IFSOCK)
    else:
        with target.open("wb") as file:
            file.write(b"not kept\n")  # a program may skip a file that is one hole
            file.truncate(inode.size)


def _was_read(path: Path) -> bool:
    try:
        return path.lstat().st_atime_ns != 0
    except OSError:  # it may have been moved, and read there
        return True


def _records_reads(folder: Path) -> bool:
    """False on a disk that is mounted with `noatime`."""
    probe = folder / ".probe"
    probe.write_bytes(b"?")
    os.utime(probe, (0, 1))
    probe.read_bytes()
    moved = _was_read(probe)
    probe.unlink()
    return moved
