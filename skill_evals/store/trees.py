"""A folder's content as a record: each path with the blob that holds it."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from skill_evals.records import Record, encode
from skill_evals.store.store import Store

# The path of a tree's own folder, which is listed only where it was left out whole.
ROOT = "."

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


def put_tree(store: Store, tree: Mapping[str, Entry]) -> str:
    return store.put_blob(encode(tree))


def get_tree(store: Store, name: str) -> Tree:
    listed = msgspec.json.decode(store.read_blob(name), type=Tree)
    return {path: entry for path, entry in listed.items() if not path.endswith("/")}


def get_inodes(store: Store, name: str) -> dict[str, Inode]:
    return msgspec.json.decode(store.read_blob(name), type=dict[str, Inode])


def left_out_folders(tree: Tree) -> list[str]:
    return [path for path, entry in tree.items() if entry.left_out and entry.kind == "folder"]


def changes(before: Tree, after: Tree) -> dict[str, Change]:
    """How each file or link changed. A folder counts through what it holds, unless it was left
    out. What is `modified` and was left out of either tree may only have been touched."""
    unlisted = {*left_out_folders(before), *left_out_folders(after)}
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
