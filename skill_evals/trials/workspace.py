"""Puts stored trees into a box, and the finished workspace back into the store."""

import hashlib
import os
import re
import stat
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from msgspec.structs import replace

from skill_evals import shortening
from skill_evals.harnesses.base import Box, ProviderError
from skill_evals.records import Record, digest
from skill_evals.store.store import Store, spool
from skill_evals.store.trees import ROOT, Entry, Inode, Tree, put_differences, put_tree
from skill_evals.traces.trace import WORKSPACE
from skill_evals.trials import archives
from skill_evals.trials.archives import ArchiveSearch, Findings, is_archive, mapped
from skill_evals.trials.checkout import Checkout, stamp
from skill_evals.trials.record import Stage
from skill_evals.trials.secret_search import Content
from skill_evals.trials.secrets import Secrets, concealed

MOST_BYTES = 1 << 30
# A file that is kept is mapped into memory whole. No fixture is larger.
LARGEST_FILE = 512 << 20
MOST_FILES = 100_000
MOST_DEPTH = 100
SETUP_SECONDS = 600
LARGEST_SCRIPT = 1 << 20


class Capture(Record, frozen=True):
    tree: str
    # (path, name) for each secret that a file holds.
    marks: frozenset[tuple[str, str]]
    left_out: tuple[str, ...]

    def leaks(self, before: "Capture") -> tuple[str, ...]:
        """The secrets in files that did not hold them before. Git copies and repacks whatever
        is there, so its objects count only for a secret that was nowhere before."""
        held = {name for _, name in before.marks}
        new = self.marks - before.marks
        names = {name for path, name in new if not (name in held and archives.holds(path))}
        return tuple(sorted(names))


def unpack(store: Store, tree: Mapping[str, Entry], folder: Path, secrets: Secrets) -> None:
    root = folder.resolve()
    for path, entry in tree.items():
        if entry.left_out:
            continue
        target = folder / path
        if target.parent.resolve().is_relative_to(root) and target.is_symlink():
            target.unlink()  # a repository's link, which a fixture replaces
        if not target.resolve().is_relative_to(root):
            raise ProviderError("setup", f"{path} leads out of the workspace")
        try:
            make_folder(target if entry.kind == "folder" else target.parent)
            if entry.kind != "folder" and target.is_dir():
                raise FileExistsError
        except FileExistsError:
            raise ProviderError("setup", f"{path} would be both a file and a folder") from None
        if entry.kind == "link":
            target.symlink_to(os.fsdecode(secrets.reveal(store.read_blob(entry.blob))))
        elif entry.kind == "file":
            with store.open_blob(entry.blob) as content, target.open("wb") as copy:
                copy.writelines(revealed_file(path, entry, content, secrets))
            target.chmod(0o755 if entry.executable else 0o644)


def revealed_file(path: str, entry: Entry, stored: IO[bytes], secrets: Secrets) -> Iterable[bytes]:
    is_sealed = stored.read(len(archives.START)) == archives.START
    stored.seek(0)
    if is_sealed and not isinstance(entry, Inode):  # an agent can write that start too
        return [archives.unsealed(path, stored.read(), secrets)]
    if archives.is_loose(path):
        loose = archives.inflated(stored.read(archives.LARGEST))
        if (revealed := secrets.reveal(loose)) != loose:
            return [zlib.compress(revealed)]
        stored.seek(0)
    return secrets.reveal_file(stored)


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
    if (git / "index").exists() and _undoes_exclusion(box.workspace, skills_folder):
        make_folder(box.workspace / skills_folder)
        (box.workspace / skills_folder / ".gitignore").write_text("*\n")
        (box.workspace / skills_folder / ".gitignore").chmod(0o644)
    for command in stage.setup:
        result = box.run_command(command, SETUP_SECONDS)
        if result.exit_code != 0:
            ending = "timed out" if result.exit_code is None else f"exited {result.exit_code}"
            if re.search(r"Read-only file system|EROFS|externally-managed", result.output):
                ending += " (list packages under `environment`)"
            said = shortening.tail(result.output, 500).strip()
            raise ProviderError("setup", f"`{command}` {ending}: {said}")


def _undoes_exclusion(workspace: Path, skills_folder: str) -> bool:
    """A line such as `!.claude/skills/` in a .gitignore outranks .git/info/exclude."""
    parts = PurePosixPath(skills_folder).parts
    files = (workspace.joinpath(*parts[:depth], ".gitignore") for depth in range(len(parts)))
    rules = (file.read_bytes() for file in files if file.is_file() and not file.is_symlink())
    return any(re.search(rb"(?m)^!.*(skills|\*)/?\s*$", text) for text in rules)


def capture(
    store: Store,
    workspace: Path,
    secrets: Secrets,
    skip: Collection[str] = (),
    *,
    inputs: Iterable[Tree] = (),
    checkout: Checkout | None = None,
    written: Iterable[str] | None = None,
) -> Capture:
    """Links are stored as links and never followed. What cannot be kept is listed as left out.
    `inputs` are the trees that the workspace was made from. What is untouched of a `checkout` is
    neither read nor listed again, and counts toward no limit. If no command has run in it,
    `written` has the paths that we wrote, and the rest is not even looked at."""
    with ExitStack() as locks:
        listing = _Listing(workspace, skip, locks, checkout, written)
        listing.fit_limits()
        known = {entry.blob for given in inputs for entry in given.values()}
        keeper = _Keeper(store, listing, secrets, known)
        # What is too large to keep comes last, so that it cannot use up the time for archives.
        paths = sorted(listing.listed, key=lambda path: (path in listing.left_out, path))
        tree = dict(listing.unchanged_folder(path) or keeper.keep(path) for path in paths)
    notes = [
        f"{'the workspace' if path == ROOT else path[:60]} was not kept: {inode.left_out}"
        for path, inode in tree.items()
        if inode.left_out
    ]
    if checkout:
        if written is None:
            gone = checkout.files.keys() - listing.untouched_files() - tree.keys()
        else:  # a folder that was empty has another key now
            gone = checkout.files.keys() & {path[:-1] for path in tree if path.endswith("/")}
        new = {path: inode for path, inode in tree.items() if inode != checkout.files.get(path)}
        name = put_differences(store, checkout.base, {**dict.fromkeys(gone), **new})
    else:
        name = put_tree(store, tree)
    return Capture(name, frozenset(keeper.marks), tuple(notes[:10]))


class _Listing:
    """All that a workspace holds, and why some of it is to be left out. Its own path is ""."""

    def __init__(
        self,
        root: Path,
        skip: Collection[str],
        locks: ExitStack,
        checkout: Checkout | None,
        written: Iterable[str] | None,
    ) -> None:
        self.root, self._locks = root, locks
        self._stamps, self._base = (checkout.stamps, checkout.files) if checkout else ({}, {})
        self._worth_listing = None
        if checkout and written is not None:
            paths = map(PurePosixPath, (*written, ".git/info/exclude"))
            self._worth_listing = {str(folder) for path in paths for folder in path.parents}
        # The checkout's files that are as they were, by folder. Nothing else here has them.
        self._untouched: dict[str, list[str]] = {}
        self.found: dict[str, os.stat_result] = {}
        self.left_out: dict[str, str] = {}
        # What each crowded folder holds.
        self.unlisted: dict[str, list[str]] = {}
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
            if not self.is_filled(folder) and any(path.startswith(f"{folder}/") for path in skip):
                self.children[folder.rpartition("/")[0]].remove(folder)
                del self.found[folder]

    @property
    def listed(self) -> list[str]:
        """Each folder before what it holds."""
        paths = [""]
        for path in paths:
            paths += self.children.get(path, ())
        return paths

    def untouched_files(self) -> set[str]:
        folders = (path for path in self.listed if path not in self.left_out)
        return {path for folder in folders for path in self._untouched.get(folder, ())}

    def unchanged_folder(self, path: str) -> tuple[str, Inode] | None:
        inode, found = self._base.get(f"{path}/"), self.found[path]
        if inode is None or path in self.left_out or not self.is_filled(path):
            return None
        is_same = (inode.mode, inode.mtime_ns) == (found.st_mode, found.st_mtime_ns)
        return (f"{path}/", inode) if is_same else None

    def is_filled(self, folder: str) -> bool:
        return bool(self.children.get(folder) or self._untouched.get(folder))

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self.found[path].st_mode)

    def unlock(self, path: str, access: int) -> None:
        """Lets us in until the capture ends, where the agent or setup has locked us out."""
        if not os.access(f"{self.root}/{path}", access):
            mode = stat.S_IMODE(self.found[path].st_mode)
            (self.root / path).chmod(mode | access << 6)
            self._locks.callback((self.root / path).chmod, mode)

    def fit_limits(self) -> None:
        """Leaves out the most crowded folders and then the largest files."""
        crowded = f"the workspace has over {MOST_FILES:,} files"
        while (counts := self._counts())[""] > MOST_FILES and (folder := self._crowd(counts)):
            self.left_out[folder] = crowded
            self.unlisted[folder] = self._under(folder)
            self.children[folder] = []
        files = [path for path in self.listed if stat.S_ISREG(self.found[path].st_mode)]
        size, inodes = 0, set()
        for rank, path in enumerate(sorted(files, key=lambda path: self.found[path].st_size)):
            found = self.found[path]
            size += 0 if found.st_ino in inodes else found.st_size
            inodes.add(found.st_ino)
            if rank >= MOST_FILES:
                self.left_out[path] = crowded
            elif size > MOST_BYTES:
                self.left_out[path] = f"the workspace is over {MOST_BYTES >> 30} GiB"
            elif found.st_size > LARGEST_FILE:
                self.left_out[path] = f"it is over {LARGEST_FILE >> 20} MiB"

    def _list(self, folder: str, skip: Collection[str]) -> None:
        if folder.count("/") >= MOST_DEPTH:
            self.left_out[folder] = f"it is over {MOST_DEPTH} folders deep"
            return
        try:
            self.unlock(folder, os.R_OK | os.X_OK)
            start = f"{folder}/" if folder else ""
            with os.scandir(f"{self.root}/{folder}") as entries:
                found = {
                    path: entry.stat(follow_symlinks=False)
                    for entry in entries
                    if (path := start + entry.name) not in skip
                }
        except OSError as error:  # such as a path that is too long to name
            self.left_out[folder] = str(error.strerror)
            return
        self._untouched[folder] = [p for p in found if self._stamps.get(p) == stamp(p, found[p])]
        if (worth := self._worth_listing) is not None:
            self._untouched[folder] += [
                path for path in found if f"{path}/" in self._base and path not in worth
            ]
        self.children[folder] = sorted(found.keys() - self._untouched[folder])
        self.found |= {path: found[path] for path in self.children[folder]}

    def _under(self, folder: str) -> list[str]:
        paths = list(self.children[folder])
        for path in paths:
            paths += self.children.get(path) or self.unlisted.get(path, ())
        return paths

    def _counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for path in reversed(self.listed):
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

    def __init__(self, store: Store, listing: _Listing, secrets: Secrets, known: set[str]) -> None:
        self._archives, self._known = ArchiveSearch(secrets), known
        self._store, self._listing, self._secrets = store, listing, secrets
        self._place = os.fsencode(listing.root)
        self._first_links: dict[int, tuple[str, Inode]] = {}
        self.marks: set[tuple[str, str]] = set()

    def keep(self, path: str) -> tuple[str, Inode]:
        found, raw = self._listing.found[path], os.fsencode(path)
        hidden = self._hidden(raw)
        name = hidden.decode(errors="backslashreplace") or ROOT
        try:
            inode = self._inode(path, name, found)
        except OSError as error:
            why = f"it cannot be read ({error.strerror})"
            inode = replace(self._left_out(path, why), unsearched=True)
        inode = replace(
            inode,
            mode=found.st_mode,
            mtime_ns=found.st_mtime_ns,
            raw_path=hidden if path and name.encode() != raw else b"",
        )
        filled = inode.kind == "folder" and (self._listing.is_filled(path) or not path)
        return f"{name}/" if filled and not inode.left_out else name, inode

    def _hidden(self, path: bytes, place: str = "") -> bytes:
        """A file's name, or the target of the link at `place`, may hold a secret too."""
        spans = self._secrets.spans(path)
        hidden = b"".join(concealed(path, spans))
        self._note(place or hidden.decode(errors="replace"), {span.name for span in spans})
        return hidden

    def _inode(self, path: str, name: str, found: os.stat_result) -> Inode:
        if why := self._listing.left_out.get(path):
            inside = self._listing.unlisted.get(path, [path])
            files = [one for one in inside if stat.S_ISREG(self._listing.found[one].st_mode)]
            searched = bool(files) and self._searched(name, files)
            return replace(self._left_out(path, why), unsearched=not searched)
        if stat.S_ISDIR(found.st_mode):
            return Inode(kind="folder")
        if stat.S_ISLNK(found.st_mode):
            target = (self._listing.root / path).readlink()
            if target.is_relative_to(self._listing.root):
                target = WORKSPACE / target.relative_to(self._listing.root)
            link = self._hidden(os.fsencode(target), name)
            return Inode(self._store.put_blob(link), len(link), "link")
        if not stat.S_ISREG(found.st_mode):
            return self._left_out(path, "it is a pipe, socket or device")
        if linked := self._first_links.get(found.st_ino):
            self._note(name, [secret for place, secret in self.marks if place == linked[0]])
            return replace(linked[1], same_as=linked[0])
        inode = replace(self._file(path, name), executable=bool(found.st_mode & stat.S_IXUSR))
        if found.st_nlink > 1 and not inode.left_out:
            self._first_links[found.st_ino] = name, inode
        return inode

    def _file(self, path: str, name: str) -> Inode:
        with self._content(path) as content:
            if archives.is_loose(name) and (loose := archives.inflated(content)):
                return self._loose_object(path, name, content, loose)
            spans = self._secrets.spans(content)
            self._note(name, {span.name for span in spans})
            # What the trial was given is in the store already.
            if hashlib.sha256(content).hexdigest() not in self._known:
                inside = self._archives.search(content)
                if spans and is_archive(content):  # a mark would break it
                    inside = replace(inside, names=inside.names | {span.name for span in spans})
                if withheld := self._withheld(path, name, inside):
                    return withheld
            is_text = len(content) <= LARGEST_SCRIPT and content.find(b"\0") < 0
            made_in = str(self._listing.root) if is_text and content.find(self._place) >= 0 else ""
            with spool() as kept:
                for chunk in concealed(content, spans):
                    kept.write(chunk)
                size = kept.tell()
                return Inode(self._store.put_blob(kept), size, made_in=made_in)

    def _loose_object(self, path: str, name: str, content: Content, loose: bytes) -> Inode:
        """Its header keeps the first size, so revealing makes a valid object again."""
        spans = self._secrets.spans(loose)
        self._note(name, {span.name for span in spans})
        if withheld := self._withheld(path, name, self._archives.search(loose)):
            return withheld
        kept = zlib.compress(b"".join(concealed(loose, spans))) if spans else content[:]
        return Inode(self._store.put_blob(kept), len(kept))

    def _withheld(self, path: str, name: str, inside: Findings) -> Inode | None:
        self._note(name, inside.names)
        if inside.names:
            held = ", ".join(sorted(inside.names))
            return self._left_out(path, f"it holds the secret {held}, which cannot be redacted")
        if inside.gave_up:
            why = f"it could not be searched for secrets, as {inside.gave_up}"
            return replace(self._left_out(path, why), unsearched=True)
        return None

    def _searched(self, name: str, paths: Iterable[str]) -> bool:
        """Looks for leaks in what is too large to keep. Whether all of it was seen."""
        whole = True
        for path in paths:
            try:
                with self._content(path) as content:
                    found = self._archives.search(content, itself=True)
            except OSError:
                whole = False
                continue
            self._note(name, found.names)
            whole &= not found.gave_up
            if self._archives.is_out_of_time:
                return False
        return whole

    @contextmanager
    def _content(self, path: str) -> Iterator[Content]:
        self._listing.unlock(path, os.R_OK)
        with (self._listing.root / path).open("rb") as file, mapped(file) as content:
            yield content

    def _note(self, name: str, secrets: Iterable[str]) -> None:
        self.marks.update((name, secret) for secret in secrets)

    def _left_out(self, path: str, why: str) -> Inode:
        found = self._listing.found[path]
        inside = self._listing.unlisted.get(path)
        state = _state(
            [(one, self._listing.found[one]) for one in inside] if inside else [("", found)]
        )
        if not path or stat.S_ISDIR(found.st_mode):
            return Inode(kind="folder", left_out=why, stamp=state)
        executable = bool(found.st_mode & stat.S_IXUSR)
        return Inode(size=found.st_size, executable=executable, left_out=why, stamp=state)


def _state(found: Iterable[tuple[str, os.stat_result]]) -> str:
    facts = [(os.fsencode(path), one.st_ino, one.st_size, one.st_mtime_ns) for path, one in found]
    return digest(facts)[:16]
