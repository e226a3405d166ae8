"""Finds skills, and the repository around each."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from skill_evals.cases.folders import children, exists, is_folder, is_litter, real
from skill_evals.cases.skills import RESOURCE_FOLDERS, is_results_folder, skill_file

_NOT_SOURCE = re.compile(
    r"\.?evals?|evaluations|(.*[_-])?fixtures?_*|test[_-]?data|_*tests?_*|vendor|third[_-]party"
    r"|site-packages|venv|\.cache|\.?worktrees|bower_components",
    re.IGNORECASE,
)
_BUILD_OUTPUT = ("dist", "build", "target", "out")


def find_skills(path: Path) -> list[Path]:
    """The folders of the skills at or under `path`, each once however it is linked."""
    start = real(path.parent if path.name.lower() == "skill.md" else path)
    folders = dict.fromkeys(_walk(start, inside_skill=False))
    return [folder for folder in folders if not _is_link_to_another(folder, folders)]


def _is_link_to_another(folder: Path, found: Collection[Path]) -> bool:
    page = folder / "SKILL.md"
    return page.is_symlink() and real(page).parent != folder and real(page).parent in found


def _walk(folder: Path, inside_skill: bool) -> Iterator[Path]:
    entries = children(folder)
    if any(entry.name.lower() == "skill.md" for entry in entries):
        inside_skill = True
        yield folder
    for entry in entries:
        if is_litter(entry.name) or not is_folder(entry):
            continue
        path = folder / entry.name
        # A skill may well be called "test" or "build".
        named_skill = not inside_skill and folder.name == "skills" and skill_file(path)
        if entry.is_symlink():
            if named_skill:
                yield real(path)
        elif named_skill or not _is_skipped(path, inside_skill):
            yield from _walk(path, inside_skill)


def _is_skipped(path: Path, inside_skill: bool) -> bool:
    if _NOT_SOURCE.fullmatch(path.name) or path.name in _BUILD_OUTPUT or is_results_folder(path):
        return True
    return inside_skill and path.name in RESOURCE_FOLDERS


def repository_root(folder: Path, given: Path, project_root: Path) -> Path:
    """How far a skill's evals, fixtures and links may reach: the git root, or else the folder
    that the user pointed at or that holds `skills/`. Never the whole of a home folder."""
    home = real(Path.home())
    around = [above for above in (folder, *folder.parents) if not home.is_relative_to(above)]
    for above in around:
        if exists(above / ".git"):
            return above
    holders = [above.parent for above in around[1:3] if above.name == "skills"]
    likely = {real(given), project_root, *holders}
    return next((above for above in reversed(around) if above in likely), folder)
