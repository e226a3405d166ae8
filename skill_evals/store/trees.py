"""A folder's content as a record: each path with the blob that holds it."""

from typing import Literal

import msgspec

from skill_evals.records import Record, encode
from skill_evals.store.store import Store


class Entry(Record, frozen=True):
    """A link's blob holds its target. A folder is listed only when it is empty."""

    blob: str = ""
    size: int = 0
    kind: Literal["file", "link", "folder"] = "file"
    executable: bool = False


Tree = dict[str, Entry]


def put_tree(store: Store, tree: Tree) -> str:
    return store.put_blob(encode(tree))


def get_tree(store: Store, name: str) -> Tree:
    return msgspec.json.decode(store.read_blob(name), type=Tree)
