"""Puts a case's files where its prompt expects them."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from skill_evals.cases.fixtures import Found
from skill_evals.cases.folders import require_room
from skill_evals.cases.model import Case, InputFile
from skill_evals.cases.written import quoted
from skill_evals.errors import InputError

_HOLDER = re.compile(r"(?:(?:.*/)?(?:evals?|tests?)/(?:.*?/)??)?(?:files|fixtures|inputs)/|evals?/")
_OUTPUT = re.compile(r"(out|outputs?|results?|dist|build)/")
_PATH_CHARACTER = r"[A-Za-z0-9_.-]"


def staged(case: Case, found: Sequence[Found]) -> Case:
    """A file goes where the prompt names it, else where a check does, else beside its neighbours
    or at the top. The agent is told of those that the prompt does not name."""
    count, size = sum(len(one.files) for one in found), sum(one.size for one in found)
    require_room("its workspace", count, size)
    prompt = "\n".join((case.prompt, *case.follow_ups))
    checked = " ".join(str(check.params) for check in case.checks if check.kind != "judge")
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
