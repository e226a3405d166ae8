"""Files that a command writes where the user says."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from skill_evals.cases.folders import real
from skill_evals.cases.model import Suite
from skill_evals.cases.skills import skill_file
from skill_evals.errors import InputError
from skill_evals.planning.suites import load_suites
from skill_evals.runner.outcome import Run
from skill_evals.settings import Project

_OURS = re.compile(r"skill-evals[.-].*\w")


def prepare(path: Path, project: Project, suites: Sequence[Suite]) -> None:
    """Before anything is spent. In a skill, results would be installed with it the next time."""
    place = real(path)
    for folder in (suite.skill.folder for suite in suites):
        inside = place.is_relative_to(folder) and not place.is_relative_to(project.state)
        if inside and not any(map(_OURS.fullmatch, place.relative_to(folder).parts)):
            raise InputError(
                f"{path} would become part of the skill in {folder}",
                f"write it elsewhere, or call it skill-evals-{path.name}",
            )
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)


def prepare_anywhere(path: Path, project: Project) -> None:
    """`prepare`, for a command that has read no skill."""
    around = [folder for folder in (real(path), *real(path).parents) if skill_file(folder)][:1]
    prepare(path, project, load_suites(around, project) if around else [])


def write_reports(
    run: Run, project: Project, kept: Sequence[str], *, markdown: Path | None, junit: Path | None
) -> None:
    if markdown:
        from skill_evals.reports.markdown import run_markdown

        with _writing(markdown):
            markdown.write_text(run_markdown(run, project.root, kept), "utf-8", "replace")
    if junit:
        from skill_evals.reports.junit import run_junit

        with _writing(junit):
            junit.write_text(run_junit(run), "utf-8")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
