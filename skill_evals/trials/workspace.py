"""Puts stored trees into a box, and the finished workspace back into the store."""

import mmap
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from skill_evals.harnesses.base import Box, ProviderError
from skill_evals.records import Record
from skill_evals.store.store import Store, spool
from skill_evals.store.trees import Entry, Tree, put_tree
from skill_evals.trials import git_objects
from skill_evals.trials.secrets import Secrets
from skill_evals.trials.spec import Stage

MOST_BYTES = 1 << 30
MOST_FILES = 100_000
MOST_DEPTH = 100
SETUP_SECONDS = 600
LARGEST_REVEALED = 16 << 20


class Capture(Record, frozen=True):
    tree: str
    # (path, name) for each secret that a file holds.
    marks: frozenset[tuple[str, str]]
    left_out: tuple[str, ...]
    too_large: bool


def unpack(store: Store, tree: Tree, folder: Path, secrets: Secrets) -> None:
    for path, entry in tree.items():
        target = folder / path
        if not target.resolve().is_relative_to(folder.resolve()):
            raise ProviderError("setup", f"{path} leads out of the workspace")
        target.parent.mkdir(parents=True, exist_ok=True)
        if entry.kind == "folder":
            target.mkdir(exist_ok=True)
        elif entry.kind == "link":
            target.symlink_to(os.fsdecode(store.read_blob(entry.blob)))
        else:
            with store.open_blob(entry.blob) as content, target.open("wb") as copy:
                if entry.size <= LARGEST_REVEALED:
                    copy.write(_changed(path, content.read(), secrets.reveal))
                shutil.copyfileobj(content, copy)
            target.chmod(0o755 if entry.executable else 0o644)


def add_stand_ins(box: Box, stage: Stage) -> None:
    for name, script in stage.stand_ins.items():
        program = box.home / "bin" / PurePosixPath(name).name
        program.parent.mkdir(exist_ok=True)
        program.write_text(script if script.startswith("#!") else f"#!/bin/sh\n{script}\n", "utf-8")
        program.chmod(0o755)


def set_up(box: Box, stage: Stage, skills_folder: str) -> None:
    """Harnesses look for skills and instructions upward until they meet a repository."""
    git = box.workspace / ".git"
    for part in ("objects", "refs", "info"):
        (git / part).mkdir(parents=True, exist_ok=True)
    (git / "HEAD").write_text("ref: refs/heads/main\n")
    # Where it is missing, Claude Code's sandbox puts an unreadable one, and git then fails.
    (git / "config").touch()
    # `git status` must read the same in both arms.
    (git / "info" / "exclude").write_text(f"/{skills_folder}/\n")
    for command in stage.setup:
        result = box.run_command(command, SETUP_SECONDS)
        if result.exit_code != 0:
            ending = "timed out" if result.exit_code is None else f"exited {result.exit_code}"
            raise ProviderError("setup", f"`{command}` {ending}: {result.output[-500:].strip()}")


def capture(store: Store, workspace: Path, secrets: Secrets, skip: Collection[str] = ()) -> Capture:
    """Links are stored as links and never followed; pipes and devices are left out."""
    tree: Tree = {}
    marks: set[tuple[str, str]] = set()
    left_out: list[str] = []
    total = 0

    def shown(path: str) -> str:
        return secrets.redact(os.fsencode(path)).decode(errors="replace")

    def unread(path: str, why: str) -> None:
        left_out.append(f"{shown(path)[:60] or 'the workspace'} was not kept: {why}")

    for path, found in _walk(workspace, skip, unread):
        name = shown(path)
        total += found.st_size
        if total > MOST_BYTES or len(tree) >= MOST_FILES:
            why = f"the workspace passed {MOST_BYTES >> 30} GiB or {MOST_FILES:,} files at {name}"
            return Capture(put_tree(store, tree), frozenset(marks), (why,), too_large=True)
        if stat.S_ISDIR(found.st_mode):
            tree[name] = Entry(kind="folder")
        elif stat.S_ISLNK(found.st_mode):
            link = secrets.redact(os.fsencode((workspace / path).readlink()))
            tree[name] = Entry(store.put_blob(link), len(link), "link")
        elif stat.S_ISREG(found.st_mode):
            if not _made_readable(workspace / path, found):
                unread(path, "it cannot be read")
                continue
            if git_objects.is_loose(path) and found.st_size <= LARGEST_REVEALED:
                content = _changed(path, (workspace / path).read_bytes(), secrets.redact)
                tree[name] = Entry(store.put_blob(content), len(content))
                continue
            tree[name], held = _keep_file(store, workspace / path, found, secrets)
            marks.update((name, secret) for secret in held)
        else:
            left_out.append(f"{name} is a pipe, socket or device, and was not kept")
    return Capture(put_tree(store, tree), frozenset(marks), tuple(left_out[:10]), too_large=False)


def _changed(path: str, content: bytes, change: Callable[[bytes], bytes]) -> bytes:
    content = git_objects.rewritten(content, change) if git_objects.is_loose(path) else content
    return change(content)


def _walk(
    root: Path, skip: Collection[str], unread: Callable[[str, str], None]
) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders, and the folders that are empty."""
    if root.is_symlink():
        unread("", "it was replaced by a link")
        return
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        if folder.count("/") >= MOST_DEPTH:
            unread(folder, f"it is over {MOST_DEPTH} folders deep")
            continue
        try:
            (root / folder).chmod(0o755)  # the agent may have locked us out
            names = sorted(child.name for child in (root / folder).iterdir())
        except OSError as error:
            unread(folder, str(error.strerror))
            continue
        if folder and not names and not any(path.startswith(f"{folder}/") for path in skip):
            yield folder, (root / folder).lstat()
        for path in (f"{folder}/{name}".removeprefix("/") for name in names):
            if path in skip:
                continue
            try:
                found = (root / path).lstat()
            except OSError as error:  # such as a path that is too long to name
                unread(path, str(error.strerror))
                continue
            if stat.S_ISDIR(found.st_mode):
                waiting.append(path)
            else:
                yield path, found


def _made_readable(path: Path, found: os.stat_result) -> bool:
    if not found.st_mode & stat.S_IRUSR:
        with suppress(OSError):
            path.chmod(found.st_mode | stat.S_IRUSR)
    return os.access(path, os.R_OK)


def _keep_file(
    store: Store, path: Path, found: os.stat_result, secrets: Secrets
) -> tuple[Entry, set[str]]:
    held: set[str] = set()
    with path.open("rb") as file, spool() as kept:
        if found.st_size:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                spots = [(at.span(), secrets.mark(at)) for at in secrets.pattern.finditer(content)]
            for (start, end), mark in spots:
                kept.write(file.read(start - file.tell()) + mark)
                file.seek(end)
                held.add(mark.decode().removeprefix("[secret:").removesuffix("]"))
            shutil.copyfileobj(file, kept)
        size = kept.tell()
        return Entry(store.put_blob(kept), size, executable=bool(found.st_mode & 0o100)), held
