"""Finds a case's files, and puts them where its prompt expects them."""

import os
import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from itertools import islice
from pathlib import Path, PurePosixPath

from skill_evals.cases.folders import (
    GitIgnore,
    Listing,
    exists,
    input_file,
    is_litter,
    matching,
    real,
)
from skill_evals.cases.model import InputFile
from skill_evals.cases.skills import is_credential, is_results_folder
from skill_evals.cases.written import Fixture, quoted
from skill_evals.errors import InputError
from skill_evals.records import Record

_HOLDER = re.compile(r"(?:(?:.*/)?(?:evals?|tests?)/(?:.*?/)??)?(?:files|fixtures|inputs)/|evals?/")
_PATH_CHARACTER = r"[A-Za-z0-9_.-]"


class Staged(Record, frozen=True):
    """`announced` is its place in the workspace, where the prompt does not give it."""

    files: tuple[InputFile, ...]
    announced: str = ""
    warning: str = ""


class Finder:
    """Looks for the fixtures of one eval file. Nothing in `hidden` comes along with a folder."""

    def __init__(self, eval_file: Path, skill: Path, root: Path, hidden: Collection[Path]) -> None:
        here = eval_file.parent
        in_evals = here.name.lower() in ("evals", "eval")
        near = (here.parent, skill, here) if in_evals else (here, skill, here.parent)
        bases = dict.fromkeys((*near, here / "files", here / "fixtures", root))
        self._bases = [base for base in bases if base.is_relative_to(root)]
        self._here, self._skill, self._root, self._hidden = here, skill, root, hidden

    def stage(self, fixture: Fixture, prompt: str) -> list[Staged]:
        if fixture.content is not None:
            target = _inside_workspace(fixture.target or "")
            if target == ".":
                raise InputError("a file with content needs a path")
            return [Staged((InputFile(target, fixture.content.encode()),))]
        staged = []
        for written, source in self._find(fixture.source.replace("\\", "/")):
            if fixture.target is None:
                target, is_named = _place(written, prompt)
            else:
                target, is_named = _inside_workspace(fixture.target), True
            if target == "." and not source.is_dir():
                target, is_named = _place(written, prompt)
            files, warning = self._files(source, target)
            staged.append(Staged(files, "" if is_named else target, warning))
        return staged

    def _find(self, written: str) -> list[tuple[str, Path]]:
        if "\0" in written or "\n" in written or len(written) > 1000:
            raise InputError(f"{written[:60]!r} is not a path", 'give text as "path" and "content"')
        outside = InputError(f'"{written}" is outside the repository', "copy it into the evals")
        if written.startswith(("/", "~")) or re.match("[A-Za-z]:/", written):
            raise InputError(f'"{written}" is an absolute path', "give it from the skill's folder")
        for base, tail in self._tries(written):
            if not real(base / tail).is_relative_to(self._root):
                if os.path.lexists(base / tail) and not self._exists_inside(written):
                    raise outside
                continue
            if exists(base / tail):
                return [(written, self._allowed(base / tail, written))]
            if "*" in tail and (names := matching(tail, base)):
                if not all(real(base / name).is_relative_to(self._root) for name in names):
                    raise outside
                files = [name for name in names if (base / name).is_file()]
                kept = [name for name in files if not any(map(is_litter, name.split("/")))]
                return [(name, self._allowed(base / name, name)) for name in kept]
        if not any(real(base / written).is_relative_to(self._root) for base in self._bases):
            raise outside
        raise InputError(f'no file "{written}"', self._hint(written))

    def _tries(self, written: str) -> Iterator[tuple[Path, str]]:
        yield from ((base, written) for base in self._bases)
        # Written from the root of a repository that the skill has since been copied out of.
        _, found, tail = f"/{written}".partition(f"/{self._skill.name}/")
        if found and tail:
            yield self._skill, tail

    def _exists_inside(self, written: str) -> bool:
        paths = (real(base / written) for base in self._bases)
        return any(path.is_relative_to(self._root) and exists(path) for path in paths)

    def _allowed(self, path: Path, written: str) -> Path:
        source = real(path)
        if any(map(is_litter, source.relative_to(self._root).parts)):
            raise InputError(f'"{written}" is version control, a cache or our own state')
        if is_credential(source) and GitIgnore(source.parent, self._root)(source):
            raise InputError(
                f'"{written}" looks like real credentials, since git ignores it',
                "name the variables under secrets, or commit a made-up file",
            )
        if not (source.is_dir() or (source.is_file() and os.access(source, os.R_OK))):
            raise InputError(f'"{written}" is not a file that can be read')
        return source

    def _files(self, source: Path, target: str) -> tuple[tuple[InputFile, ...], str]:
        if not source.is_dir():
            return (input_file(target, source),), ""
        ignored = GitIgnore(source, self._root)
        listing = Listing(
            source,
            self._root,
            lambda path: path in self._hidden or is_results_folder(path) or ignored(path),
        )
        if listing.bad_links:
            links = quoted(listing.bad_links)
            raise InputError(f"the link {links} is broken, loops or leaves the repository")
        files = tuple(
            InputFile(str(PurePosixPath(target, file.path)), file.source, file.executable)
            for file in listing.files
        )
        left = [name for name in listing.left_out if not is_litter(PurePosixPath(name).name)]
        why = "is an eval file or ignored by git, so it is left out of the workspace"
        return files, f"{quoted(left)} {why}" if left else ""

    def _hint(self, written: str) -> str:
        places = dict.fromkeys(os.path.relpath(base, self._skill) for base in self._bases[:3])
        looked = f"looked in {', '.join(f'{place}/' for place in places)} and the repository's root"
        name = PurePosixPath(written).name
        nearby = {path.name: path for path in islice(self._here.rglob("*"), 500)}
        for near in get_close_matches(name, nearby, n=1, cutoff=0.85):
            return f'{looked}; did you mean "{nearby[near].relative_to(self._here)}"?'
        return looked


def _inside_workspace(target: str) -> str:
    path = os.path.normpath(target.replace("\\", "/"))
    if path.startswith(("/", "~")) or ".." in path.split("/") or "\0" in path:
        raise InputError(f'"{target}" is outside the workspace', "give a relative path")
    return path


def _place(written: str, prompt: str) -> tuple[str, bool]:
    """Where the file goes, and whether the prompt says so."""
    parts = [part for part in PurePosixPath(os.path.normpath(written)).parts if part != ".."]
    if not parts:
        return ".", True
    # The longest stretch of the path that the prompt names: the file, or a folder above it.
    for end in range(len(parts), 0, -1):
        is_folder = end < len(parts) or "." not in parts[-1]
        for said in _mentions(parts[end - 1], prompt, is_folder):
            whole = end == len(parts)
            if whole or f"/{'/'.join(parts[:end])}".endswith(f"/{said}"):
                return "/".join((said, *parts[end:])), True
    path = "/".join(parts)
    holder = _HOLDER.match(path)
    return path[holder.end() :] if holder else path, False


def _mentions(name: str, prompt: str, is_folder: bool) -> list[str]:
    if name not in prompt:
        return []
    before = rf"(?<!{_PATH_CHARACTER})(?<![/~])(?:\./)?((?:{_PATH_CHARACTER}+/)*{re.escape(name)})"
    found = re.finditer(before + rf"(?!\.?[A-Za-z0-9_-])(/?)({_PATH_CHARACTER}?)", prompt)
    said = [m[1] for m in found if not is_folder or "/" in m[0] or re.search("[_-]", name)]
    return sorted((path for path in said if ".." not in path.split("/")), key=len, reverse=True)
