"""Suites as `list` prints them, and their problems as every command does."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import click
from msgspec.structs import asdict, replace

from skill_evals.cases.model import Case, Problem, Suite
from skill_evals.reports.text import columns, one_line
from skill_evals.verdicts.gate import counted


def listing_json(suites: Sequence[Suite]) -> dict[str, Any]:
    return {
        "skills": [
            {
                **skill_json(suite),
                "files": [file.path for file in suite.skill.files],
                "left_out": suite.skill.left_out,
                "plugin": suite.skill.plugin.name if suite.skill.plugin else None,
                "cases": [_case_json(case, suite) for case in suite.cases],
            }
            for suite in suites
        ]
    }


def skill_json(suite: Suite) -> dict[str, Any]:
    problems = list(map(asdict, suite.problems))
    path = os.path.relpath(suite.skill.path)
    return {"name": suite.skill.name, "path": path, "problems": problems}


def _case_json(case: Case, suite: Suite) -> dict[str, Any]:
    return {
        "id": case.id,
        "kind": case.kind,
        "prompt": case.prompt,
        "should_trigger": case.should_trigger,
        "checks": [asdict(c) | {"files": [file.path for file in c.files]} for c in case.checks],
        "source": os.path.relpath(case.source, suite.skill.folder),
        "files": [file.path for file in case.files],
        "follow_ups": case.follow_ups,
        "user": case.user and asdict(case.user),
        "services": {name: service.kind for name, service in case.services.items()},
        "tags": case.tags,
        "known_issue": case.known_issue,
        "draft": case.draft,
    }


def listing_lines(suites: Sequence[Suite], with_checks: bool) -> Iterator[str]:
    told = each_problem_once(suites)
    for number, suite in enumerate(suites):
        skill = suite.skill
        tasks = sum(case.kind == "task" for case in suite.cases)
        totals = f"{counted(tasks, 'task')}, {counted(len(suite.cases) - tasks, 'trigger')}"
        name = click.style(one_line(skill.name), bold=True)
        yield "\n" * bool(number) + f"{name}   {one_line(os.path.relpath(skill.path))}   {totals}"
        rows = [(one_line(c.id, 60), _kind(c), one_line(c.prompt, 70)) for c in suite.cases]
        for case, line in zip(suite.cases, columns(rows), strict=True):
            yield f"  {line}"
            if with_checks:
                yield from (f"      {one.kind}: {one_line(one.text)}" for one in case.checks)
                yield from (f"      file: {one_line(file.path)}" for file in case.files)
        if not suite.cases and not suite.problems:
            yield "  no evals: `skill-evals init` writes a first set"
        plugin = f", with the plugin {one_line(skill.plugin.name)}" if skill.plugin else ""
        yield f"  installs {counted(len(skill.files), 'file')}{plugin}"
        if skill.left_out:
            yield f"  left out: {one_line(', '.join(skill.left_out), 2000)}"
        yield from (f"  {line}" for line in problem_lines([told[number]]))


def problem_lines(suites: Sequence[Suite]) -> Iterator[str]:
    told = each_problem_once(suites)
    return (line for one in told for found in one.problems for line in _problem(one, found))


def each_problem_once(suites: Sequence[Suite]) -> list[Suite]:
    """A warning about a file that several skills share is kept for the first of them."""
    first: dict[tuple[str, Problem], int] = {}

    def is_first(number: int, suite: Suite, found: Problem) -> bool:
        place = os.path.normpath(suite.skill.folder / found.file)
        is_shared = found.severity == "warning" and found.file.startswith("..")
        return not is_shared or first.setdefault((place, replace(found, file="")), number) == number

    return [
        replace(
            suite, problems=tuple(one for one in suite.problems if is_first(number, suite, one))
        )
        for number, suite in enumerate(suites)
    ]


def _problem(suite: Suite, found: Problem) -> Iterator[str]:
    """Where and what, and then what to do."""
    place = os.path.relpath(suite.skill.folder / found.file)
    if found.case is not None:
        place += f", case {found.case}"
    severity = click.style(found.severity, fg="red" if found.severity == "error" else "yellow")
    yield f"{severity}: {one_line(f'{place}: {found.message}', 600)}"
    if found.hint:
        yield f"  {one_line(found.hint, 600)}"


def _kind(case: Case) -> str:
    trigger = "should trigger" if case.should_trigger else "should not trigger"
    kind = counted(len(case.checks), "check") if case.kind == "task" else trigger
    return kind + ", draft" * case.draft + ", known issue" * bool(case.known_issue)
