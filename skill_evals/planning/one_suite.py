"""For commands that work on exactly one skill."""

import os
from pathlib import Path

from skill_evals.cases.model import Suite
from skill_evals.cases.written import quoted
from skill_evals.errors import InputError
from skill_evals.planning.suites import load_suites
from skill_evals.settings import Project


def one_suite(path: Path, project: Project) -> Suite:
    """The skill at `path`, else the only one under it. Its SKILL.md can be read."""
    suites = load_suites([path], project)
    folder = path.resolve().parent if path.is_file() else path.resolve()
    here = [suite for suite in suites if suite.skill.folder == folder]
    if len(here or suites) > 1:
        folders = quoted(os.path.relpath(suite.skill.folder) for suite in suites)
        raise InputError(f"there are {len(suites)} skills under {path}", f"name one: {folders}")
    [suite] = here or suites
    if not suite.skill.files:
        fault = suite.problems[0]
        where = os.path.relpath(suite.skill.folder / fault.file)
        raise InputError(f"{where}: {fault.message}", fault.hint)
    return suite
