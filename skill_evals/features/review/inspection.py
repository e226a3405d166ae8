"""Finds stored results by path and target, and a stored trial by the start of its id."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from skill_evals.cases.folders import real
from skill_evals.cases.skills import skill_file
from skill_evals.errors import InputError
from skill_evals.harnesses.registry import asked_targets, is_among
from skill_evals.planning.inputs import Inputs
from skill_evals.planning.suites import load_suites
from skill_evals.reports.text import one_line
from skill_evals.runner.drafting import suite_secrets
from skill_evals.settings import Project
from skill_evals.store.store import Store
from skill_evals.trials.record import Trial, load_trial
from skill_evals.verdicts import history
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import Measurement


def latest_results(
    project: Project, paths: Sequence[Path] = (), targets: Sequence[str] = ()
) -> list[Recorded]:
    """The current one of each skill and target; never none. A harness stands for its targets."""
    store = Store(project.state)
    found: list[Recorded] = []
    for _, names in groupby(history.names(store), key=lambda name: name.rpartition("/")[0]):
        readable = filter(None, (store.get(name, Recorded) for name in reversed(list(names))))
        found += filter(None, [history.current(readable)])
    if not found:
        raise InputError(f"no results in {store.place}", "run `skill-evals run` first")
    folders = {r.id: (project.root / r.evaluation.measurement.path).resolve() for r in found}
    # A skill that was removed or renamed keeps its history, and is shown when asked for.
    chosen = [] if paths else [r for r in found if folders[r.id].is_dir()] or found
    for path in paths:
        place = (path.parent if path.is_file() else path).resolve()
        under = [r for r in found if folders[r.id].is_relative_to(place)]
        under = under or [r for r in found if r.evaluation.skill == str(path)]
        if not under:
            known = ", ".join(dict.fromkeys(r.evaluation.measurement.path for r in found))
            raise InputError(f"no results for {path}", f"there are results for {known}")
        chosen += under
    asked = asked_targets(targets)
    for target in asked:
        if not any(is_among(result.evaluation.target, [target]) for result in chosen):
            known = ", ".join(dict.fromkeys(result.evaluation.target for result in chosen))
            raise InputError(f"no results on {target}", f"there are results on {known}")
    return list({r.id: r for r in chosen if is_among(r.evaluation.target, asked)}.values())


def find_trial(store: Store, start: str) -> Trial:
    start = start.strip().lower()
    hint = 'ids are in the output of `run`, and in: skill-evals sql "select * from trials"'
    if not re.fullmatch("[0-9a-f]{3,64}", start):
        raise InputError(f'"{start}" is not three or more characters of a trial\'s id', hint)
    ids = [name.rpartition("/")[2] for name in store.names(f"trials/{start[:2]}")]
    matching = [trial_id for trial_id in ids if trial_id.startswith(start)]
    if len(matching) > 1:
        raise InputError(f'"{start}" starts several ids', ", ".join(i[:12] for i in matching[:8]))
    trial = load_trial(store, matching[0]) if matching else None
    if trial is None:
        raise InputError(f'no trial "{start}" in {store.place}', hint)
    return trial


def staleness_lines(project: Project, results: Sequence[Recorded]) -> Iterator[str]:
    """What has happened since these results: edits, and runs of only some cases."""
    yield from edit_warnings(project, [result.evaluation.measurement for result in results])
    store = Store(project.state)
    for result in results:
        skill, target = result.evaluation.skill, result.evaluation.target
        if (last := history.latest(store, skill, target)) and last.id != result.id:
            yield (
                f"note: {one_line(f'{skill} on {target}')} is shown with all its cases; "
                "`skill-evals history --all` lists the later run of only some"
            )


def edit_warnings(project: Project, measured: Sequence[Measurement]) -> Iterator[str]:
    """Nothing is said of a skill that is gone or cannot be read."""
    results = [(real(project.root / one.path), one) for one in measured]
    folders = list(filter(skill_file, dict.fromkeys(folder for folder, _ in results)))
    with suppress(InputError):
        for suite in load_suites(folders, project) if folders else ():
            skill = suite.skill
            now = Inputs(suite_secrets(project, suite)).version(skill)
            stale = [one.target for at, one in results if at == skill.folder and one.version != now]
            if stale and skill.files:
                what = f"{skill.name} has been edited since its result on {', '.join(stale)}"
                yield f"warning: {one_line(what, 400)}; `skill-evals run` measures it again"
