"""Finds what would spoil an evaluation, without spending anything."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.frontmatter import read_page
from skill_evals.cases.model import Suite
from skill_evals.cases.skills import skill_file
from skill_evals.features.lint import evals, links, specification
from skill_evals.planning.suites import load_suites
from skill_evals.settings import Project


def lint(paths: Sequence[Path], project: Project) -> list[Suite]:
    """The suites under `paths`, each with what lint found added to its problems."""
    return [_linted(suite, project) for suite in load_suites(paths, project)]


def _linted(suite: Suite, project: Project) -> Suite:
    source = skill_file(suite.skill.folder)
    if not (source and suite.skill.files):
        return suite
    page = read_page(source)
    problems = (
        *specification.problems(suite.skill, source.name, page),
        *links.problems(suite.skill, source.name, page),
        *suite.problems,
        *evals.problems(suite, project.settings.most_runs),
    )
    return replace(suite, problems=problems)
