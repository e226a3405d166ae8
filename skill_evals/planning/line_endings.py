"""Asks git whether a file's CRLF or executable bit is its author's, or its checkout's."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from skill_evals.cases.folders import is_file
from skill_evals.errors import SetupError
from skill_evals.git import git

_HEAD = 8000
_PAGES = (":(icase)*SKILL.md", "*AGENTS.md", "*CLAUDE.md", "*GEMINI.md")
_CONVERTING = {f"core.autocrlf {yes}" for yes in ("true", "yes", "on", "1")} | {"core.eol crlf"}


class Checkouts:
    """Remembers its answers for one command, in which many skills may share a file."""

    def __init__(self) -> None:
        self._converts, self._converted = cache(_converts), cache(_converted)
        self.may_have_crlf, self._bits = cache(_may_have_crlf), cache(_bits)

    def converted(self, path: Path) -> bool:
        """Of a file that has CRLF. Outside a repository, or untracked, nothing can tell."""
        root = _root(path)
        if root is None or not self._converts(root):
            return False
        # Git reads each file that it lists, so it gets a shelf of skills or else one folder.
        inside = (above for above in path.parents if above.is_relative_to(root))
        if shelf := next((above for above in inside if above.name == "skills"), None):
            return path in self._converted(shelf, ".")
        return path in self._converted(path.parent, ":(glob)*")

    def hides_modes(self, path: Path) -> bool:
        """Every file looks executable, even git's own, as on a Windows drive under WSL."""
        root = _root(path)
        own = (root / ".git", root / ".git/HEAD") if root else ()
        return any(is_file(one) and one.stat().st_mode & 0o100 for one in own)

    def committed_bit(self, path: Path) -> bool | None:
        """None for a file that is untracked."""
        return self._bits(path.parent).get(path.name)


def _root(path: Path) -> Path | None:
    return next((above for above in path.parents if os.path.lexists(above / ".git")), None)


def _bits(folder: Path) -> dict[str, bool]:
    try:
        entries = git(folder, "ls-files", "--stage", "-z", "--", ":(glob)*").split("\0")[:-1]
    except SetupError:
        return {}
    return {entry.partition("\t")[2]: not entry.startswith("100644") for entry in entries}


def head_of(source: Path | bytes) -> bytes:
    if isinstance(source, bytes):
        return source[:_HEAD]
    try:
        descriptor = os.open(source, os.O_RDONLY)
    except OSError:  # reported when the file is installed
        return b""
    try:
        return os.read(descriptor, _HEAD)
    finally:
        os.close(descriptor)


def _may_have_crlf(source: Path | bytes) -> bool:
    head = head_of(source)
    has_long_line = len(head) == _HEAD and b"\n" not in head
    return (b"\r\n" in head or has_long_line) and b"\0" not in head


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
