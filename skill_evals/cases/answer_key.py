"""Keeps the evals out of the skill, and the skill and its like out of the fixtures."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.folders import texts
from skill_evals.cases.frontmatter import read_page
from skill_evals.cases.model import Case, InputFile, Skill
from skill_evals.cases.skills import skill_name
from skill_evals.errors import InputError
from skill_evals.patterns import lazy

_FOR_TESTS = lazy(r"(.*[_-])?fixtures?|tests?|testing|test[_-]?(data|files|materials)")
_ALWAYS_THE_SKILL = ("references", "scripts", "agents")

SEARCHED_BYTES = 1 << 20

# As part of a pattern: the hidden folders in which harnesses keep skills and settings.
HARNESS_FOLDER = r"\.(?:claude|agents|codex|gemini|opencode|pi)"
_READ_BY_HARNESSES = lazy(
    r"(^|/)("
    r"(CLAUDE|AGENTS?|GEMINI)(\.local|\.override)?\.md|\.(cursor|windsurf)rules|opencode\.jsonc?"
    r"|\.github/(copilot-instructions\.md|(instructions|agents|prompts|skills|hooks)/.+)"
    rf"|({HARNESS_FOLDER}|\.cursor)/.+"
    r")$",
    re.IGNORECASE,
)
_IMPORT = lazy(r"(?<![\w@])@((?:\\ |[^\s`*\"'()<>\[\]#])+)")


def only_for_evals(skill: Skill, used: Collection[Path | bytes]) -> list[Path]:
    """Those of the skill's files and folders that serve its evals and that it never mentions."""
    tops = {file.path.partition("/")[0] for file in skill.files if "/" in file.path}
    folders = [top for top in sorted(tops) if _FOR_TESTS.fullmatch(top)]
    files = [
        file
        for file in skill.files
        if file.source in used and file.path.partition("/")[0] not in _ALWAYS_THE_SKILL
    ]
    if not (folders or files):
        return []
    text = _instructions(skill)
    return [
        *(skill.folder / top for top in folders if f"{top}/" not in text),
        *(skill.folder / file.path for file in files if Path(file.path).name not in text),
    ]


def _instructions(skill: Skill) -> str:
    own = (
        file
        for file in skill.files
        if isinstance(file.source, bytes) or file.path.partition("/")[0] in _ALWAYS_THE_SKILL
    )
    return "\n".join(text for _, text in texts(own))


def without_the_skill(case: Case, skill: Skill, evals: Collection[Path]) -> tuple[Case, list[str]]:
    """The case without files that are the skill, a copy of it or an eval file; and their paths."""
    if not case.files:
        return case, []
    unfair = {*evals, *(file.source for file in skill.files)}
    pages = [file for file in case.files if _is_copy(file, skill)]
    copies = list(_copied_files(pages, skill))
    dropped = {
        file.path
        for file in case.files
        if file.source in unfair or file in pages or _is_under(file, copies)
    }
    files = tuple(file for file in case.files if file.path not in dropped)
    there = {file.path for file in files}
    there |= {path[:at] for path in there for at, mark in enumerate(path) if mark == "/"}
    announced = tuple(path for path in case.announced_files if path in there)
    return replace(case, files=files, announced_files=announced), sorted(dropped)


def _is_under(file: InputFile, paths: Collection[Path]) -> bool:
    return isinstance(file.source, Path) and any(map(file.source.is_relative_to, paths))


def _copied_files(pages: Iterable[InputFile], skill: Skill) -> Iterator[Path]:
    """Where a copy of the skill has its other files."""
    for page in pages:
        if isinstance(page.source, Path) and page.source.parent != skill.folder:
            yield from (page.source.parent / top for top in _ALWAYS_THE_SKILL)


def _is_copy(file: InputFile, skill: Skill) -> bool:
    """Any version of this skill's SKILL.md."""
    if isinstance(file.source, bytes):
        return file.source == skill.files[0].source
    if file.source.suffix.lower() != ".md":
        return False
    if file.source.parent == skill.folder and file.source.name.lower() == "skill.md":
        return True
    if file.source.name.lower() == "skill.md":
        try:
            name = read_page(file.source).fields.get("name")
            return skill_name(file.source.parent, name) == skill.name
        except InputError:
            return False
    original = skill.files[0].read()
    return file.source.stat().st_size == len(original) and file.read() == original


def is_instruction(path: str) -> bool:
    """By its path alone: a harness reads it without being asked."""
    return _READ_BY_HARNESSES.search(path) is not None


def instruction_paths(paths: Collection[str], read: Callable[[str], bytes]) -> set[str]:
    """Those of a workspace's files that a harness reads, with what they import as `@path`.
    `read` need give only a file's first SEARCHED_BYTES."""
    found = set(filter(is_instruction, paths))
    waiting = list(found)
    while waiting:
        path = waiting.pop()
        for written in _IMPORT.findall(read(path).decode(errors="replace")):
            named = posixpath.join(posixpath.dirname(path), written.replace("\\ ", " "))
            imported = posixpath.normpath(named.rstrip(".,;:!?"))
            if imported in paths and imported not in found:
                found.add(imported)
                waiting.append(imported)
    return found


def instructions_in(files: Iterable[InputFile]) -> dict[str, InputFile]:
    by_path = {file.path: file for file in files}
    found = instruction_paths(by_path, lambda path: _start(by_path[path]))
    return {path: by_path[path] for path in sorted(found)}


def _start(file: InputFile) -> bytes:
    if isinstance(file.source, bytes):
        return file.source[:SEARCHED_BYTES]
    with file.source.open("rb") as opened:
        return opened.read(SEARCHED_BYTES)
