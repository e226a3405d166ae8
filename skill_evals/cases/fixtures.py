"""Finds a case's files inside the repository, within limits, and puts them in place."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath

from msgspec.json import Encoder
from msgspec.structs import replace

from skill_evals.cases.folders import (
    GitIgnore,
    Listing,
    exists,
    input_file,
    is_file,
    is_junk,
    is_litter,
    matching,
    real,
    require_room,
)
from skill_evals.cases.model import Case, InputFile
from skill_evals.cases.skills import is_credential, is_results_folder
from skill_evals.cases.written import EvalFile, Fixture, quoted
from skill_evals.documents import MAX_TOGETHER
from skill_evals.errors import InputError
from skill_evals.patterns import lazy
from skill_evals.records import Record

_HOLDER = lazy(r"(?:(?:.*/)?(?:evals?|tests?)/(?:.*?/)??)?(?:files|fixtures|inputs)/|evals?/")
_OUTPUT = lazy(r"(out|outputs?|results?|dist|build)/")
_PATH_CHARACTER = r"[A-Za-z0-9_.-]"
_INSTEAD = {
    ".git": "; for its history, give the folder as `repository: {path: FOLDER}`",
    **dict.fromkeys(("node_modules", ".venv"), "; list the packages under `environment`"),
}

MAX_FILES_OF_ALL_CASES = 1_000_000


class Found(Record, frozen=True):
    """A file, or a folder's files with their paths in it. The author may have given a `target`."""

    written: str
    target: str | None
    files: tuple[InputFile, ...]
    size: int
    warning: str = ""


class Finder:
    """Looks for the fixtures of one eval file. Nothing in `hidden` comes along with a folder."""

    def __init__(
        self, eval_file: Path, skill: Path, name: str, root: Path, hidden: Collection[Path]
    ) -> None:
        here = eval_file.parent
        in_evals = here.name.lower() in ("evals", "eval")
        near = (here.parent, skill, here) if in_evals else (here, skill, here.parent)
        bases = dict.fromkeys((*near, here / "files", here / "fixtures", root))
        self._bases = [base for base in bases if base.is_relative_to(root)]
        self._name = name
        # Defaults give every case the same fixture, which is then found and held once.
        self._files, self._found = cache(self._list), cache(self._found_or_not)
        self._here, self._skill, self._root, self._hidden = here, skill, root, hidden

    def find(self, fixture: Fixture) -> list[Found]:
        found = self._found(fixture)
        if isinstance(found, InputError):
            raise InputError(found.message, found.hint)
        return found

    def _found_or_not(self, fixture: Fixture) -> list[Found] | InputError:
        try:
            return self._look_for(fixture)
        except InputError as error:
            return error

    def _look_for(self, fixture: Fixture) -> list[Found]:
        target = None if fixture.target is None else _inside_workspace(fixture.target)
        if fixture.content is not None:
            if target in (None, "."):
                raise InputError("a file with content needs a path")
            content = fixture.content.encode()
            return [Found("", target, (InputFile("", content),), len(content))]
        sources, left_out = self._find(fixture.source.replace("\\", "/"))
        found = [
            Found(
                name, None if target == "." and source.is_file() else target, *self._files(source)
            )
            for name, source in sources.items()
        ]
        if warning := _why_left_out(left_out, "is not a file, so the pattern leaves it out"):
            found.append(Found("", ".", (), 0, warning))
        return found

    def _find(self, written: str) -> tuple[dict[str, Path], list[str]]:
        """Also gives what a pattern matches and does not bring."""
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
                return {written: self._allowed(base / tail, written)}, []
            if "*" in tail and (names := matching(tail, base)):
                kept = [name for name in names if not any(map(is_litter, name.split("/")))]
                kept = [name for name in kept if is_file(f"{base}/{name}")]
                require_room(f'"{written}"', len(kept), 0)
                if not all(real(base / name).is_relative_to(self._root) for name in names):
                    raise outside
                brought = {*kept, *(str(up) for name in kept for up in PurePosixPath(name).parents)}
                lost = (_up_to_litter(name) for name in names if name.rstrip("/") not in brought)
                return {name: self._allowed(base / name, name) for name in kept}, sorted(set(lost))
        if not real(self._bases[0] / written).is_relative_to(self._root):
            raise outside
        raise InputError(f'no file "{written}"', self._hint(written))

    def _tries(self, written: str) -> Iterator[tuple[Path, str]]:
        yield from ((base, written) for base in self._bases)
        # Written from the root of a repository that the skill has since been copied out of.
        for name in (self._name, self._skill.name):
            _, found, tail = f"/{written}".partition(f"/{name}/")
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

    def _list(self, source: Path) -> tuple[tuple[InputFile, ...], int, str]:
        if not source.is_dir():
            require_room(f'"{source.name}"', 1, size := source.stat().st_size)
            return (input_file("", source),), size, ""
        ignored = GitIgnore(source, self._root)
        listing = Listing(
            source,
            self._root,
            lambda path: path in self._hidden or is_results_folder(path) or ignored(path),
        )
        if listing.bad_links:
            links = quoted(listing.bad_links)
            raise InputError(f"the link {links} is broken, loops or leaves the repository")
        why = "is an eval file or ignored by git, so it is left out of the workspace"
        return tuple(listing.files), listing.size, _why_left_out(listing.left_out, why)

    def _hint(self, written: str) -> str:
        places = dict.fromkeys(os.path.relpath(base, self._skill) for base in self._bases[:3])
        looked = f"looked in {', '.join(f'{place}/' for place in places)} and the repository's root"
        name = PurePosixPath(written).name
        nearby = {path.name: path for path in islice(self._here.rglob("*"), 500)}
        for near in get_close_matches(name, nearby, n=1, cutoff=0.85):
            return f'{looked}; did you mean "{nearby[near].relative_to(self._here)}"?'
        return looked


def _why_left_out(paths: Iterable[str], otherwise: str) -> str:
    by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for path in paths:
        name = PurePosixPath(path).name
        if not is_junk(name):
            litter = f"is left out of the workspace{_INSTEAD.get(name, ', as files so named are')}"
            by_reason[litter if is_litter(name) else otherwise].append(path)
    return ". ".join(f"{quoted(named)} {reason}" for reason, named in by_reason.items())


def _up_to_litter(path: str) -> str:
    parts = path.split("/")
    end = next((at for at, part in enumerate(parts, 1) if is_litter(part)), len(parts))
    return "/".join(parts[:end])


def _inside_workspace(target: str) -> str:
    path = os.path.normpath(target.replace("\\", "/"))
    if path.startswith(("/", "~")) or ".." in path.split("/") or "\0" in path:
        raise InputError(f'"{target}" is outside the workspace', "give a relative path")
    return path


def staged(case: Case, found: Sequence[Found]) -> Case:
    """A file goes where the prompt names it, else where a check does, else beside its neighbours
    or at the top. The agent is told of those that the prompt does not name."""
    count, size = sum(len(one.files) for one in found), sum(one.size for one in found)
    require_room("its workspace", count, size)
    prompt = "\n".join((case.prompt, *case.follow_ups))
    checked = " ".join(
        str(check.params) for check in case.checks if check.kind not in ("judge", "prefer")
    )
    paths = [_tidy(one.written) for one in found if one.target is None]
    named = {path: _named_place(path, prompt) for path in paths}
    placed = {path: place or _named_place(path, checked) for path, place in named.items()}
    moves = dict.fromkeys(_move(path, place) for path, place in placed.items() if place)
    places = {path: place or _beside(path, moves) for path, place in placed.items()}
    if len(set(places.values())) < len(places):
        places = {path: path for path in places}
        named = dict.fromkeys(places, "")

    files: dict[str, InputFile] = {}
    for one in found:
        for file in one.files:
            path = str(PurePosixPath(one.target or places[_tidy(one.written)], file.path))
            files[path] = replace(file, path=path)
    if both := files.keys() & {str(up) for path in files for up in PurePosixPath(path).parents}:
        raise InputError(f"{quoted(sorted(both))} would be both a file and a folder")
    announced = [place for path, place in places.items() if not named[path] and place != "."]
    return replace(case, files=tuple(files.values()), announced_files=tuple(announced))


def _tidy(written: str) -> str:
    return "/".join(part for part in os.path.normpath(written).split("/") if part != "..") or "."


def _named_place(path: str, text: str) -> str:
    """By the longest stretch of `path` that `text` names: the file, or a folder above it."""
    parts = path.split("/")
    for end in range(len(parts), 0, -1) if path != "." else ():
        is_whole = end == len(parts)
        stretch = "/" + "/".join(parts[:end])
        said = _mentions(parts[end - 1], text, is_folder=not is_whole or "." not in parts[-1])
        elsewhere = [one for one in said if is_whole and not _OUTPUT.match(one)]
        if own := [one for one in said if stretch.endswith(f"/{one}")] or elsewhere:
            return "/".join((own[0], *parts[end:]))
    return ""


def _mentions(name: str, text: str, is_folder: bool) -> list[str]:
    """The relative paths in `text` that end in `name`, the longest first."""
    if name not in text:
        return []
    start = rf"(?<!{_PATH_CHARACTER})(?<![/~])(?:\./)?"
    path = rf"((?:{_PATH_CHARACTER}+/)*{re.escape(name)})(?!\.?[A-Za-z0-9_-])/?"
    found = re.finditer(start + path, text)
    said = [one[1] for one in found if not is_folder or "/" in one[0] or re.search("[_-]", name)]
    return sorted((one for one in said if ".." not in one.split("/")), key=len, reverse=True)


def _move(path: str, place: str) -> tuple[str, str]:
    """The start of `path` that was taken off, and what was put there, to get `place`."""
    old, new = path.split("/"), place.split("/")
    while old and new and old[-1] == new[-1] and len(old) > 1:
        old, new = old[:-1], new[:-1]
    return "".join(f"{part}/" for part in old), "".join(f"{part}/" for part in new)


def _beside(path: str, moves: Iterable[tuple[str, str]]) -> str:
    """Files from one folder keep their places relative to each other."""
    for old, new in moves:
        if path.startswith(old):
            return new + path.removeprefix(old)
    holder = _HOLDER.match(path)
    return path[holder.end() :] if holder else path


def require_within_limits(file: EvalFile, finder: Finder) -> None:
    text, files, encoder = 0, 0, Encoder(enc_hook=str)
    for written in file.cases:
        text += len(encoder.encode(written.case))
        for fixture in written.fixtures:
            with suppress(InputError):  # it is reported with its case
                files += sum(len(found.files) for found in finder.find(fixture))
        if text > MAX_TOGETHER or files > MAX_FILES_OF_ALL_CASES:
            limit = f"{MAX_TOGETHER // 10**6} MB of text or {MAX_FILES_OF_ALL_CASES:,} files"
            raise InputError(
                f"its cases together pass the limit of {limit}, counting each use",
                "give fewer cases the large defaults or fixtures",
            )
