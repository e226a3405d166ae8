"""Finds the files of a case's `solution`, and keeps those and other answers from the agent."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.check_files import EXPECTED, CheckFiles, gathered, is_in_evals
from skill_evals.cases.fixtures import Finder, staged
from skill_evals.cases.folders import children
from skill_evals.cases.model import Case, InputFile, Problem, Skill
from skill_evals.cases.skills import RESOURCE_FOLDERS, skill_file
from skill_evals.cases.written import Fixture, problem, quoted
from skill_evals.documents import read_text
from skill_evals.errors import InputError
from skill_evals.patterns import lazy

_OF_THE_SKILL = ("SKILL.md", "agents", *RESOURCE_FOLDERS)
_PATH = lazy(r"(?<![\w.$}~/-])(?:\./)?(\.?\w[\w.@+-]*(?:/[\w.@+-]+)*)")
_FOR_ANSWERS = lazy(r"(?i)solution|solve|golden|expected|answer|oracle")
_COPY = lazy(r"(?i)( copy| \(\d+\))?\.(xls[xm]?|ods|[ct]sv)(\.\w+|~)?")


def with_solution_files(
    case: Case, written: Sequence[Fixture], finder: Finder, skill: Path
) -> Case:
    """They are found and placed as fixtures are. One that the case starts with is no answer."""
    if not case.solution:
        return case
    found = [one for fixture in written for one in finder.find(fixture)]
    given = set(case.files)
    files = tuple(one for one in staged(replace(case, files=()), found).files if one not in given)
    for file in files:
        if isinstance(file.source, Path):
            require_apart(file.source, skill, "the solution's")
    borrowed = tuple(_named_in("\n".join(case.solution.commands), finder, skill))
    return replace(case, solution=replace(case.solution, files=files, borrowed=borrowed))


def require_apart(answers: Path, skill: Path, what: str) -> None:
    """To hide a file that the skill needs would be to measure another skill."""
    page = skill_file(skill)
    if not (page and answers.is_relative_to(skill)):
        return
    path = answers.relative_to(skill).as_posix()
    is_named = not is_in_evals(path) and re.search(
        rf"(?<![\w-]){re.escape(path)}(?![\w-])", read_text(page)
    )
    if is_named or path.partition("/")[0] in _OF_THE_SKILL:
        raise InputError(
            f'{what} "{answers.name}" is part of the skill, which the agent gets',
            "keep it, or a copy, in evals/",
        )


def copies_of(tables: Collection[Path]) -> Iterator[Path]:
    """The spreadsheets and backups that lie beside them."""
    for table in tables:
        for entry in children(table.parent):
            name, stem = entry.name.lower(), table.stem.lower()
            if name.startswith(stem) and _COPY.fullmatch(name.removeprefix(stem)):
                yield Path(entry)


def _named_in(commands: str, finder: Finder, skill: Path) -> Iterator[InputFile]:
    """The author's files that commands name, with what their scripts need. Any other path is
    the workspace's."""
    paths = set(_PATH.findall(commands))
    for top in sorted({path.partition("/")[0] for path in paths}):
        is_own = top in RESOURCE_FOLDERS and skill_file(skill) and (skill / top).is_dir()
        if is_own or is_in_evals(top) or _FOR_ANSWERS.search(top):
            with suppress(InputError):  # the commands may make it
                files = (file for one in finder.find(Fixture(top, top)) for file in one.files)
                held = (replace(file, path=Path(top, file.path).as_posix()) for file in files)
                pool = {file.path: file for file in held}
                yield from gathered(paths, pool)


def solution_sources(cases: Sequence[Case]) -> set[Path]:
    """Without those that a case still has as its input, as the next step of a job does."""
    sources = {path for case in cases for path in _sources(case)}
    return sources and sources - {file.source for case in cases for file in case.files}


def _sources(case: Case) -> set[Path]:
    files = case.solution.files if case.solution else ()
    return {file.source for file in files if isinstance(file.source, Path)}


def withhold_solutions(cases: list[Case], skill: Path) -> Iterator[Problem]:
    """One that lies among its own case's fixtures leaves those of all these cases, with a word."""
    sources = {
        path
        for case in cases
        if (own := _sources(case))
        for path in own.intersection(file.source for file in case.files)
    }
    for place, case in enumerate(cases if sources else ()):
        if dropped := [file.path for file in case.files if file.source in sources]:
            files = tuple(file for file in case.files if file.path not in dropped)
            announced = tuple(path for path in case.announced_files if path not in dropped)
            cases[place] = replace(case, files=files, announced_files=announced)
            message = f"{quoted(dropped)} is part of a solution, so no workspace gets it"
            hint = "keep solutions apart from the fixtures"
            yield problem("warning", skill, case.source, message, hint, case.id)


def answers_in(
    skill: Skill, cases: Sequence[Case], tables: Collection[Path], root: Path
) -> set[Path | bytes]:
    """Files beside the skill's own material: what a solution's commands name, what the checks of
    `each` compare with, and the spreadsheet or backup of a table."""
    checks = CheckFiles(skill, root)
    files = [file for case in cases if case.solution for file in case.solution.borrowed]
    for case in (case for case in cases if case.from_each):
        named = (file for check in case.checks for file in checks.named(check, case).files)
        files += (file for file in named if EXPECTED.search(file.path))
    copies = set(copies_of(tables))
    files += (file for file in skill.files if file.source in copies)
    return {file.source for file in files if file.path.partition("/")[0] not in _OF_THE_SKILL}
