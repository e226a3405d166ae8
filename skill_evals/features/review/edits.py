"""Says which results are of a version that is no longer the one on disk."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from skill_evals.cases.folders import real
from skill_evals.cases.skills import skill_file
from skill_evals.errors import InputError
from skill_evals.planning.inputs import Snapshot
from skill_evals.planning.suites import load_suites
from skill_evals.reports.terminal_text import one_line
from skill_evals.runner.drafting import suite_secrets
from skill_evals.settings import Project
from skill_evals.verdicts.measurement import Measurement


def edit_warnings(project: Project, measured: Sequence[Measurement]) -> Iterator[str]:
    """Nothing is said of a skill that is gone or cannot be read."""
    results = [(real(project.root / one.path), one) for one in measured]
    folders = list(filter(skill_file, dict.fromkeys(folder for folder, _ in results)))
    with suppress(InputError):
        for suite in load_suites(folders, project) if folders else ():
            skill, snapshot = suite.skill, Snapshot(suite_secrets(project, suite))
            now = snapshot.name(snapshot.tree(skill.files))
            stale = [one.target for at, one in results if at == skill.folder and one.version != now]
            if stale and skill.files:
                what = f"{skill.name} has been edited since its result on {', '.join(stale)}"
                yield f"warning: {one_line(what, 400)}; `skill-evals run` measures it again"
