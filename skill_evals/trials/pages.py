"""Gives a reader the text of the installed skills, where it needs that to understand the output."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Protocol, runtime_checkable

from skill_evals.harnesses.base import Harness, Reader
from skill_evals.store.store import Store
from skill_evals.store.trees import Tree


@runtime_checkable
class TakesPages(Protocol):
    def take_pages(self, pages: Callable[[], Mapping[str, str]]) -> None:
        """`pages` gives each installed SKILL.md by its skill's name. Few trials need them."""


def reader_for(harness: Harness, store: Store, installed: Tree) -> Reader:
    reader = harness.reader()
    if isinstance(reader, TakesPages):
        reader.take_pages(cache(partial(_pages, store, installed)))
    return reader


def _pages(store: Store, installed: Tree) -> dict[str, str]:
    paths = (path for path in map(PurePosixPath, installed) if path.name == "SKILL.md")
    # A skill may hold examples of other skills, so the shallowest of a name is the installed one.
    return {
        path.parent.name: store.read_blob(installed[str(path)].blob).decode(errors="replace")
        for path in sorted(paths, key=lambda path: -len(path.parts))
    }
