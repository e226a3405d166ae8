"""Asks git whether a file's CRLF is its author's, or was put there by a checkout."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from skill_evals.errors import SetupError
from skill_evals.git import git

_PAGES = (":(icase)*SKILL.md", "*AGENTS.md", "*CLAUDE.md", "*GEMINI.md")
_CONVERTING = {f"core.autocrlf {yes}" for yes in ("true", "yes", "on", "1")} | {"core.eol crlf"}


class Checkouts:
    """Remembers git's answers for one command. Ask only about a file that has CRLF."""

    def __init__(self) -> None:
        self._converts, self._converted = cache(_converts), cache(_converted)

    def converted(self, path: Path) -> bool:
        """Never outside a repository or for an untracked file, where nothing can tell."""
        root = next((above for above in path.parents if os.path.lexists(above / ".git")), None)
        if root is None or not self._converts(root):
            return False
        # Git reads each file that it lists, so it gets a shelf of skills or else one folder.
        inside = (above for above in path.parents if above.is_relative_to(root))
        if shelf := next((above for above in inside if above.name == "skills"), None):
            return path in self._converted(shelf, ".")
        return path in self._converted(path.parent, ":(glob)*")


def _converts(root: Path) -> bool:
    """By its configuration, or by its pages where another git made it, as Windows does for WSL."""
    with suppress(SetupError):
        lines = git(root, "config", "--get-regexp", r"^core\.(autocrlf|eol)$").lower().splitlines()
        if _CONVERTING & {*{line.partition(" ")[0]: line for line in lines}.values()}:
            return True
    return bool(_converted(root, *_PAGES))


def _converted(folder: Path, *patterns: str) -> set[Path]:
    """The files that have LF in the index and CRLF on disk, with no attribute that asks for it."""
    try:
        entries = git(folder, "ls-files", "--eol", "-z", "--", *patterns).split("\0")[:-1]
    except SetupError:
        return set()
    found = set()
    for entry in entries:
        said, _, name = entry.partition("\t")
        index, disk, *attributes = said.split()
        is_meant = not {"attr/-text", "eol=crlf"}.isdisjoint(attributes)
        if index == "i/lf" and disk in ("w/crlf", "w/mixed") and not is_meant:
            found.add(folder / name)
    return found
