"""Lists a folder's files without its litter, and without leaving the repository."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from glob import glob
from pathlib import Path
from typing import Any

from skill_evals.cases.model import InputFile
from skill_evals.documents import MAX_BYTES, read_bytes
from skill_evals.errors import InputError, SetupError
from skill_evals.git import git
from skill_evals.patterns import lazy
from skill_evals.settings import CONFIG_NAME, STATE_NAME

MAX_FILES = 20_000
MAX_FOLDER_BYTES = 500_000_000
MAX_DEPTH = 100
MOST_SEARCHED = 50_000_000

_JUNK = lazy(
    r"\.(DS_Store|(pytest|mypy|ruff)_cache)|__pycache__|__MACOSX|Thumbs\.db|desktop\.ini|\._.*"
)
_LITTER = lazy(
    rf"{_JUNK.pattern}|\.(git|hg|svn|venv|tox|idea|ipynb_checkpoints|hypothesis|\w+_cache)"
    r"|node_modules|.*(\.py[co]|\.sw[op]|~)"
    rf"|{re.escape(STATE_NAME)}|{re.escape(CONFIG_NAME)}|\.tmp_dagster_home.*"
)


# Unlike Path's methods, these answer for a name that is too long or may not be looked at.
exists, is_file, is_folder = os.path.exists, os.path.isfile, os.path.isdir


def matching(pattern: str, base: Path) -> list[str]:
    """The paths from `base` that a glob matches. Unlike Path.glob, it takes any pattern."""
    return sorted(glob(pattern, root_dir=base, recursive=True))  # noqa: PTH207


def is_litter(name: str) -> bool:
    """Version control, caches, editors' leavings, and our own state and configuration."""
    return _LITTER.fullmatch(name) is not None


def is_junk(name: str) -> bool:
    """The litter that a system or a tool makes unasked, and that nobody could miss."""
    return _JUNK.fullmatch(name) is not None


def real(path: Path) -> Path:
    """Like `Path.resolve`, which raises on a loop of links."""
    return Path(os.path.realpath(path))


def children(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []


def input_file(path: str, source: Path) -> InputFile:
    return InputFile(path, source, bool(source.stat().st_mode & 0o100))


def texts(files: Iterable[InputFile]) -> Iterator[tuple[str, str]]:
    """Paths and texts to search, smallest first and as many as it is safe to hold at once."""
    sized = [
        (len(file.source) if isinstance(file.source, bytes) else file.source.stat().st_size, file)
        for file in files
    ]
    room = MOST_SEARCHED
    for size, file in sorted(sized, key=lambda pair: pair[0]):
        if size > MAX_BYTES or (room := room - size) < 0:
            return
        yield file.path, file.read().decode(errors="replace")


def require_room(what: str, files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_FOLDER_BYTES:
        limit = f"{MAX_FILES:,} files or {MAX_FOLDER_BYTES // 10**6} MB"
        raise InputError(f"{what} holds more than the limit of {limit}")


class Listing:
    """`files` under `folder`, what was `left_out`, and the `bad_links` among those."""

    def __init__(
        self, folder: Path, root: Path, unwanted: Callable[[Path], bool], *, whole: bool = True
    ) -> None:
        """Only a folder that is to be used `whole` is held to the limits."""
        self._root = root
        self._unwanted = unwanted
        self.size = 0
        self.left_out: list[str] = []
        self.bad_links: list[str] = []
        self.files: list[InputFile] = []
        for file in self._walk(folder, "", (folder,)):
            self.files.append(file)
            if whole:
                require_room(f'"{folder.name}"', len(self.files), self.size)

    def _walk(self, folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[InputFile]:
        if len(above) > MAX_DEPTH + 1:
            place = f'"{above[0].name}/{prefix[:40]}…"'
            raise InputError(f"{place} is nested deeper than the limit of {MAX_DEPTH} folders")
        for entry in children(folder):
            name, path = prefix + entry.name, folder / entry.name
            source = real(path) if entry.is_symlink() else path
            if is_litter(entry.name) or self._unwanted(path):
                self.left_out.append(name + "/" * source.is_dir())
            elif source != path and not self._may_follow(source, above):
                self.left_out.append(name)
                self.bad_links.append(name)
            elif source.is_dir():
                yield from self._walk(source, f"{name}/", (*above, source))
            elif not source.is_file():
                self.left_out.append(name)
            elif not os.access(source, os.R_OK):
                raise InputError(f'no permission to read "{name}"')
            elif re.search("[\ud800-\udfff]", name):
                raise InputError(f"the name {name!a} is not UTF-8", "rename the file")
            else:
                self.size += source.stat().st_size
                yield input_file(name, source)

    def _may_follow(self, target: Path, above: tuple[Path, ...]) -> bool:
        if not (target.is_relative_to(self._root) and target.exists()):
            return False
        if any(folder.is_relative_to(target) for folder in above):
            return False
        parts = target.relative_to(self._root).parts
        entered = [path for path in (target, *target.parents) if not above[0].is_relative_to(path)]
        return not any(map(is_litter, parts)) and not any(map(self._unwanted, entered))


class GitIgnore:
    """Says which paths under `folder` a fresh clone of `root` would lack."""

    def __init__(self, folder: Path, root: Path) -> None:
        self._folder = folder
        self._root = root
        self._rules: dict[Path, list[tuple[int, Any]]] = {}
        self._tracked: set[Path] | None = None

    def __call__(self, path: Path) -> bool:
        ignored = False
        for depth, rules in self._rules_in(path.parent):
            said = rules.check_file("/".join(path.parts[depth:]) + "/" * is_folder(path)).include
            ignored = ignored if said is None else said
        return ignored and path not in self._tracked_paths()

    def _rules_in(self, folder: Path) -> list[tuple[int, Any]]:
        """Each .gitignore from the root down, with the depth of its folder."""
        if folder not in self._rules:
            if folder == folder.parent or folder.parts[: len(self._root.parts)] != self._root.parts:
                return []
            self._rules[folder] = [*self._rules_in(folder.parent), *self._own_rules(folder)]
        return self._rules[folder]

    def _own_rules(self, folder: Path) -> list[tuple[int, Any]]:
        if not (is_file(f"{folder}/.gitignore") and os.access(f"{folder}/.gitignore", os.R_OK)):
            return []
        try:
            rules = _compiled(read_bytes(folder / ".gitignore").decode("utf-8-sig", "replace"))
        except (ValueError, re.error):
            return []
        # Rules that ignore the whole folder cannot tell its litter from its content.
        inside = self._folder.is_relative_to(folder)
        if inside and rules.match_file((self._folder / "SKILL.md").relative_to(folder)):
            return []
        return [(len(folder.parts), rules)]

    def _tracked_paths(self) -> set[Path]:
        if self._tracked is None:
            try:
                names = git(self._folder, "ls-files", "-z")
            except SetupError:
                names = ""
            files = [self._folder / name for name in names.split("\0") if name]
            self._tracked = {*files, *(above for file in files for above in file.parents)}
        return self._tracked


@lru_cache(maxsize=64)
def _compiled(rules: str) -> Any:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(rules.splitlines(), backend="simple")
