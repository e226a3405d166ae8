"""Finds the files of a case's `solution`, and keeps them out of every workspace."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.fixtures import Finder, staged
from skill_evals.cases.model import Case, Problem
from skill_evals.cases.written import Fixture, problem, quoted
from skill_evals.errors import InputError

_OF_THE_SKILL = ("SKILL.md", "references", "scripts", "assets", "agents")


def with_solution_files(
    case: Case, written: Sequence[Fixture], finder: Finder, skill: Path
) -> Case:
    """They are found and placed as fixtures are."""
    if not (case.solution and written):
        return case
    found = [one for fixture in written for one in finder.find(fixture)]
    files = staged(replace(case, files=()), found).files
    case = replace(case, solution=replace(case.solution, files=files))
    own = [skill / name for name in _OF_THE_SKILL] if (skill / "SKILL.md").exists() else []
    for source in solution_sources([case]):
        if any(map(source.is_relative_to, own)):
            raise InputError(
                f'the solution\'s "{source.name}" is part of the skill, which the agent gets',
                "keep the solution's files in evals/",
            )
    return case


def solution_sources(cases: Iterable[Case]) -> Iterator[Path]:
    files = (file for case in cases if case.solution for file in case.solution.files)
    return (file.source for file in files if isinstance(file.source, Path))


def withhold_solutions(cases: list[Case], skill: Path) -> Iterator[Problem]:
    """Takes them out of the fixtures of all these cases, and says where it did."""
    sources = set(solution_sources(cases))
    for place, case in enumerate(cases if sources else ()):
        if dropped := [file.path for file in case.files if file.source in sources]:
            files = tuple(file for file in case.files if file.path not in dropped)
            announced = tuple(path for path in case.announced_files if path not in dropped)
            cases[place] = replace(case, files=files, announced_files=announced)
            message = f"{quoted(dropped)} is part of a solution, so no workspace gets it"
            hint = "keep solutions apart from the fixtures"
            yield problem("warning", skill, case.source, message, hint, case.id)
