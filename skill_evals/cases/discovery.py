"""Finds skills, the repository around each, and the places where their eval files are kept."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from skill_evals.cases.folders import children, exists, is_folder, is_litter, real
from skill_evals.cases.formats.detection import DATA_SUFFIXES, OTHER_FORMATS, is_vercel_eval
from skill_evals.cases.formats.plugin_eval import case_file
from skill_evals.cases.skills import RESOURCE_FOLDERS, is_results_folder, skill_file
from skill_evals.cases.written import plain
from skill_evals.patterns import lazy

_NOT_SOURCE = lazy(
    r"\.?evals?|evaluations|(.*[_-])?fixtures?_*|test[_-]?data|_*tests?_*|vendor|third[_-]party"
    r"|site-packages|venv|\.cache|\.?worktrees|bower_components",
    re.IGNORECASE,
)
_BUILD_OUTPUT = ("dist", "build", "target", "out")

EVAL_FOLDER = lazy(r"(\.|skill[_-])?(evals?|evaluations?)", re.IGNORECASE)
TEST_FOLDER = lazy(r"tests?|testing", re.IGNORECASE)
MAX_DEPTH = 6

_CASE_FOLDERS = ("tasks", "cases", "scenarios")
NOT_CASES = lazy(
    r"(.*[_-])?(fixtures?|files|inputs?|outputs?|results?|runs|reports?|snapshots?|baselines?)_*"
    r"|assets|expected|golden|mocks|schemas?|artifacts|transcripts|logs|workspaces?|iteration-\d+"
    r"|with(out)?_skill|test[_-]?data|projects?|repos?",
    re.IGNORECASE,
)
_NOT_A_CASE_FILE = lazy(
    r"((.*[_.-])?results?|(evals?[_-])?(benchmark|grading|timing|feedback|metadata|report|history))"
    r"([_.-]v?\d.*)?|(.*\.)?schema|package(-lock)?|tsconfig|skill-evals.*",
    re.IGNORECASE,
)
_EVAL_NAME = lazy(
    r"(^|[_.-])(evals?|evaluations?|triggers?|test[_-]?(cases|prompts))($|[_.-])|(^|\.)prompts$",
    re.IGNORECASE,
)
_INSTRUCTION_EVALS = lazy(r"(AGENTS|CLAUDE|GEMINI)\.EVAL\.ya?ml", re.IGNORECASE)
_STRAY = lazy(r"(eval|trigger|queries|prompts).*\.(jsonl?|ya?ml|[ct]sv)$", re.IGNORECASE)
_STRAY_DEPTH = 4
_NO_STRAYS = lazy(
    r"vendor|third[_-]party|site-packages|venv|\.cache|\.?worktrees|bower_components|dist|build"
    r"|target|out|templates?|(.*[_.-])?(archived?|backups?|old|deprecated|workspace)",
    re.IGNORECASE,
)
_AFFIX = lazy(
    r"^(evals?|tests?)-|[.-](evals?|evaluations?|prompts|triggers?|tests?|cases|queries|workspace)$"
)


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


def instruction_evals(folder: Path) -> Iterator[Path]:
    """The eval files of the instruction files in or under `folder`."""
    for entry in children(folder):
        if _INSTRUCTION_EVALS.fullmatch(entry.name):
            yield from filter(is_instruction_evals, [Path(entry)])
        elif not (is_litter(entry.name) or entry.is_symlink()) and is_folder(entry):
            yield from () if _is_skipped(Path(entry), False) else instruction_evals(Path(entry))


def is_instruction_evals(path: Path) -> bool:
    """In other letters than AGENTS.EVAL.yaml, and with no such file beside it, it may be the
    evals of a skill called "agents"."""
    if not (found := _INSTRUCTION_EVALS.fullmatch(path.name)):
        return False
    page = f"{found[1].lower()}.md"
    return path.stem.isupper() or any(one.name.lower() == page for one in children(path.parent))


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
    if in_evals and is_vercel_eval(folder / "PROMPT.md"):
        yield folder / "PROMPT.md"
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
    return not (hidden or NOT_CASES.fullmatch(folder.name) or skill_file(folder))


def may_hold_cases(path: Path, in_evals: bool) -> bool:
    suffix = path.suffix.lower()
    is_one_case = path.parent.name in _CASE_FOLDERS
    if is_instruction_evals(path):
        return False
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


def strays_under(folder: Path, depth: int = 0) -> Iterator[Path]:
    """Files named like evals or triggers anywhere in a repository, but for inside its skills."""
    entries = children(folder)
    if depth and any(entry.name.lower() in ("skill.md", ".git") for entry in entries):
        return
    for entry in entries:
        name = entry.name
        if entry.is_symlink() or is_litter(name):
            continue
        if not entry.is_dir():
            if _STRAY.search(name) and may_hold_cases(folder / name, in_evals=True):
                yield folder / name
        elif depth < _STRAY_DEPTH and not (NOT_CASES.fullmatch(name) or _NO_STRAYS.fullmatch(name)):
            yield from strays_under(folder / name, depth + 1)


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
