"""Where eval files are kept: in a skill, and around it."""

import re
from collections.abc import Iterator
from pathlib import Path

from skill_evals.cases.folders import children, is_folder, is_litter
from skill_evals.cases.formats.detection import DATA_SUFFIXES, OTHER_FORMATS
from skill_evals.cases.formats.plugin_eval import case_file
from skill_evals.cases.skills import is_results_folder, skill_file
from skill_evals.cases.written import plain

EVAL_FOLDER = re.compile(r"(\.|skill[_-])?(evals?|evaluations?)", re.IGNORECASE)
TEST_FOLDER = re.compile(r"tests?|testing", re.IGNORECASE)
MAX_DEPTH = 6

_CASE_FOLDERS = ("tasks", "cases", "scenarios")
_NOT_CASES = re.compile(
    r"(.*[_-])?(fixtures?|files|inputs?|outputs?|results?|runs|reports?|snapshots?|baselines?)_*"
    r"|assets|expected|golden|mocks|schemas?|artifacts|transcripts|logs|workspaces?|iteration-\d+"
    r"|with(out)?_skill|test[_-]?data|projects?|repos?",
    re.IGNORECASE,
)
_NOT_A_CASE_FILE = re.compile(
    r"((.*[_.-])?results?|(evals?[_-])?(benchmark|grading|timing|feedback|metadata|report|history))"
    r"([_.-]v?\d.*)?|(.*\.)?schema|package(-lock)?|tsconfig|skill-evals.*",
    re.IGNORECASE,
)
_EVAL_NAME = re.compile(
    r"(^|[_.-])(evals?|evaluations?|triggers?|test[_-]?(cases|prompts))($|[_.-])|(^|\.)prompts$",
    re.IGNORECASE,
)
_AFFIX = re.compile(
    r"^(evals?|tests?)-|[.-](evals?|evaluations?|prompts|triggers?|tests?|cases|queries|workspace)$"
)


def has_eval_name(path: Path) -> bool:
    return _EVAL_NAME.search(path.stem) is not None


def is_meant_as_evals(relative: Path) -> bool:
    """By its folder or name. Any other file has to show it by its content."""
    by_name = re.search(r"(^|[_.-])evals?$|\.prompts$", relative.stem, re.IGNORECASE)
    return bool(by_name) or any(map(EVAL_FOLDER.fullmatch, relative.parts[:-1]))


def must_hold_cases(path: Path) -> bool:
    is_among_cases = EVAL_FOLDER.fullmatch(path.parent.name) or path.parent.name in _CASE_FOLDERS
    return bool(is_among_cases) or has_eval_name(path) or path == case_file(path.parent)


def files_under(folder: Path, in_evals: bool, depth: int = 0) -> Iterator[Path]:
    """The files that may hold cases. Outside an evals or tests folder the name must say so."""
    if in_evals and (case := case_file(folder)):
        yield case
        return
    for entry in children(folder):
        path = folder / entry.name
        if is_litter(entry.name):
            continue
        if not is_folder(entry):
            if may_hold_cases(path, in_evals):
                yield path
        elif depth < MAX_DEPTH and _may_enter(path, entry.is_symlink()):
            opens = EVAL_FOLDER.fullmatch(entry.name) or TEST_FOLDER.fullmatch(entry.name)
            yield from files_under(path, in_evals or bool(opens), depth + 1)


def _may_enter(folder: Path, is_link: bool) -> bool:
    if is_link:
        return bool(EVAL_FOLDER.fullmatch(folder.name))
    if case_file(folder) or folder.parent.name == "suites" or (folder / "evals.json").exists():
        return not (skill_file(folder) or folder.name in ("fixtures", "files", "results", "runs"))
    hidden = folder.name.startswith(".") and not EVAL_FOLDER.fullmatch(folder.name)
    return not (hidden or _NOT_CASES.fullmatch(folder.name) or skill_file(folder))


def may_hold_cases(path: Path, in_evals: bool) -> bool:
    suffix = path.suffix.lower()
    is_one_case = path.parent.name in _CASE_FOLDERS
    if path.name.startswith(".") or (_NOT_A_CASE_FILE.fullmatch(path.stem) and not is_one_case):
        return False
    if suffix in DATA_SUFFIXES:
        return in_evals or has_eval_name(path)
    if suffix in OTHER_FORMATS:
        listed = re.search("cases|scenarios|queries|^prompt$", path.stem) or has_eval_name(path)
        return bool(in_evals and listed) or path.stem.lower() == "evals"
    return False


def places_beside(folder: Path) -> list[Path]:
    """The folders and files directly in `folder` that may hold the evals of skills below it."""
    found = []
    for entry in children(folder):
        path = folder / entry.name
        if is_litter(entry.name) or (
            entry.name[0] == "." and not EVAL_FOLDER.fullmatch(entry.name)
        ):
            continue
        if not is_folder(entry):
            if may_hold_cases(path, in_evals=False):
                found.append(path)
        elif (
            EVAL_FOLDER.fullmatch(entry.name)
            or TEST_FOLDER.fullmatch(entry.name)
            or entry.name.endswith(("-evals", "-tests"))
            or is_results_folder(path)
        ) and not (skill_file(path) or entry.is_symlink()):
            found.append(path)
    return found


def collections_in(folder: Path) -> list[Path]:
    """Folders such as examples/, which may hold `<skill>/evals/` away from the skill."""
    inner = [
        Path(entry) for entry in children(folder) if is_folder(entry) and not entry.is_symlink()
    ]
    shown = [path for path in inner if not (path.name.startswith(".") or is_litter(path.name))]
    return [path for path in shown if not skill_file(path)]


def names_in(relative: Path) -> Iterator[str]:
    """The names of skills that a path could stand for, the most particular first."""
    for part in reversed((*relative.parts[:-1], relative.stem)):
        name = plain(part)
        yield name
        while (shorter := _AFFIX.sub("", name, count=1)) != name:
            yield (name := shorter)
