"""A folder's content as a record: each path with the blob that holds it.

A workspace that began as a repository is stored as its differences from that base tree.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, TypeVar

import msgspec

from skill_evals.records import Record, encode
from skill_evals.store.store import Store

# The path of a tree's own folder, which is listed only where it was left out whole.
ROOT = "."
# No file has this path. Its blob is the base tree, and a path that is null was deleted from that.
_BASE = ""
_INDEX = ".git/index"

Change = Literal["added", "modified", "deleted"]


class Entry(Record, frozen=True):
    """A link's blob holds its target. A folder is listed only when it is empty or left out."""

    blob: str = ""
    size: int = 0
    kind: Literal["file", "link", "folder"] = "file"
    executable: bool = False
    # Why it has no blob although it was there. Of such a folder, not even the names are known.
    left_out: str = ""
    # For what was left out: stays the same for as long as nothing writes to it.
    stamp: str = ""
    # It was left out, and may hold a secret that was not found.
    unsearched: bool = False


class Inode(Entry, frozen=True):
    """An entry of a finished workspace, with what only a command can tell. None of that makes a
    file count as changed. A folder that holds something is listed too, as `path/`."""

    # As in `stat`, with the file's type. None in fixtures, and up to 0.2.0.
    mode: int | None = None
    mtime_ns: int | None = None
    # The path that it is a hard link to.
    same_as: str = ""
    # Its path, where that is not UTF-8 or holds a secret.
    raw_path: bytes = b""
    # The workspace's own path at the time, where this file's text names it.
    made_in: str = ""


Tree = dict[str, Entry]
_Listed = TypeVar("_Listed", bound=Entry)


def put_tree(store: Store, tree: Mapping[str, Entry]) -> str:
    return store.put_blob(encode(tree))


def put_differences(store: Store, base: str, differences: Mapping[str, Inode | None]) -> str:
    return store.put_blob(encode({_BASE: Inode(base), **differences}))


def get_tree(store: Store, name: str) -> Tree:
    listed = msgspec.json.decode(store.read_blob(name), type=dict[str, Entry | None])
    base = listed.pop(_BASE, None)
    own = {path: entry for path, entry in listed.items() if not path.endswith("/")}
    return _applied(_base_entries(_Base(base.blob, store)) if base else {}, own)


def get_inodes(store: Store, name: str) -> dict[str, Inode]:
    base, differences = get_differences(store, name)
    return _applied(get_base(store, base) if base else {}, differences)


def get_differences(store: Store, name: str) -> tuple[str, dict[str, Inode | None]]:
    """Its base tree, and how it differs from that. With no base, that is all of it."""
    listed = msgspec.json.decode(store.read_blob(name), type=dict[str, Inode | None])
    base = listed.pop(_BASE, None)
    return base.blob if base else "", listed


def get_base(store: Store, name: str) -> Mapping[str, Inode]:
    return _base_inodes(_Base(name, store))


def blobs_of(store: Store, name: str) -> set[str]:
    """All that is needed to restore it, but for the lists of files."""
    base, differences = get_differences(store, name)
    inodes = (*differences.values(), *(get_base(store, base).values() if base else ()))
    return {inode.blob for inode in inodes if inode and inode.blob}


def tree_is_whole(store: Store, name: str) -> bool:
    """A base is too large to read for each trial. Its index is its alone, and is pruned with it."""
    if not store.has_blob(name):
        return False
    base, differences = get_differences(store, name)
    if base and not (store.has_blob(base) and store.has_blob(get_base(store, base)[_INDEX].blob)):
        return False
    return all(map(store.has_blob, {one.blob for one in differences.values() if one and one.blob}))


@dataclass(frozen=True)
class _Base:
    """A name stands for the same content in every store."""

    name: str
    store: Store = field(compare=False)


@lru_cache(maxsize=4)
def _base_inodes(base: _Base) -> dict[str, Inode]:
    return msgspec.json.decode(base.store.read_blob(base.name), type=dict[str, Inode])


@lru_cache(maxsize=4)
def _base_entries(base: _Base) -> Tree:
    return get_tree(base.store, base.name)


def _applied(base: Mapping[str, _Listed], own: Mapping[str, _Listed | None]) -> dict[str, _Listed]:
    whole = dict(base)
    for path, entry in own.items():
        if entry is None:
            whole.pop(path, None)
        else:
            whole[path] = entry
    return whole


def left_out_folders(tree: Tree) -> list[str]:
    return [path for path, entry in tree.items() if entry.left_out and entry.kind == "folder"]


def changes(before: Tree, after: Tree) -> dict[str, Change]:
    """How each file or link changed. A folder counts through what it holds, unless it was left
    out. What is `modified` and was left out of either tree may only have been touched."""
    unlisted = {*left_out_folders(before), *left_out_folders(after)}
    if not unlisted:  # a repository's many files are the very same entries in both
        same = {path for path, entry in after.items() if before.get(path) is entry}
        before, after = ({p: tree[p] for p in tree.keys() - same} for tree in (before, after))
    within = tuple("" if folder == ROOT else f"{folder}/" for folder in unlisted)
    old, new = (
        {
            path: entry
            for path, entry in tree.items()
            if path in unlisted or not (entry.kind == "folder" or path.startswith(within))
        }
        for tree in (before, after)
    )
    for tree, listed in ((before, old), (after, new)):
        for folder in unlisted - listed.keys():
            if folder == ROOT or any(path.startswith(f"{folder}/") for path in tree):
                listed[folder] = Entry(kind="folder")
    return {
        path: "added" if path not in old else "modified" if path in new else "deleted"
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
    }
