"""Finds stored results by path and target, a trial by its id, and what was edited since."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from skill_evals.cases.folders import real
from skill_evals.cases.instructions import find_instructions
from skill_evals.cases.members import taken_as
from skill_evals.cases.model import Case, Check, Subject, Suite
from skill_evals.cases.skills import skill_file
from skill_evals.errors import InputError
from skill_evals.harnesses.registry import asked_targets, is_among
from skill_evals.planning.plan import PlannedCase, load_plan
from skill_evals.planning.suites import configured_suites, load_suites
from skill_evals.records import encode
from skill_evals.reports.text import one_line
from skill_evals.runner.drafting import suite_secrets, version_now
from skill_evals.settings import Project
from skill_evals.store.store import Store
from skill_evals.trials.record import Trial, load_trial
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult

Edited = Literal["skill", "evals"]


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
        raise InputError(
            f"no results in {store.place}",
            "run `skill-evals run` first, or give the path of a skill that ran in another project",
        )
    folders = {r.id: (project.root / r.evaluation.measurement.path).resolve() for r in found}
    # A skill that was removed or renamed keeps its history, and is shown when asked for.
    chosen = [] if paths else [r for r in found if folders[r.id].exists()] or found
    for path in paths:
        pages = find_instructions(path) if path.is_file() else []
        place = pages[0] if pages else (path.parent if path.is_file() else path).resolve()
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


class Placed(NamedTuple):
    evaluation: Evaluation
    case: CaseResult
    trial: TrialResult


def find_case(results: Sequence[Recorded], name: str) -> list[Placed]:
    """The trials of each case with this id, or else with one that is written much like it."""
    every = [
        Placed(result.evaluation, case, trial)
        for result in results
        for case in result.evaluation.measurement.cases
        for trial in case.trials
    ]
    loose = re.sub("^(case |eval-)", "", name.strip().casefold())
    found = [one for one in every if one.case.id == name]
    return found or [one for one in every if one.case.id.casefold() in (loose, name.casefold())]


def find_trial(store: Store, start: str) -> Trial:
    start = start.strip().lower()
    hint = "`skill-evals show CASE` lists the ids of a case's trials"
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
    suites = suites_now(project, measured)
    stale: dict[tuple[str, Edited], list[str]] = {}
    for one in measured:
        if what := edited(project, suites.get((one.path, one.subject)), one):
            stale.setdefault((one.skill, what), []).append(one.target)
    for (skill, what), targets in stale.items():
        subject = f"{skill} has" if what == "skill" else f"the evals of {skill} have"
        words = f"{subject} been edited since its result on {', '.join(targets)}"
        flag = f" --{taken}" if (taken := taken_as(skill)) else ""
        yield f"warning: {one_line(words, 400)}; `skill-evals run{flag}` measures it again"


def suites_now(
    project: Project, measured: Sequence[Measurement]
) -> dict[tuple[str, Subject], Suite]:
    """By a measurement's `path` and `subject`, but for those that are gone or cannot be read."""
    paths = {real(project.root / one.path): one.path for one in measured}
    folders = [path for path in paths if skill_file(path) or path.is_file()]
    suites: list[Suite] = []
    with suppress(InputError):
        suites += load_suites(folders, project) if folders else ()
    for path, taken in {(one.path, taken_as(one.skill)) for one in measured}:
        with suppress(InputError):
            suites += load_suites([project.root / path], project, taken) if taken else ()
    found = (suite for suite in suites if suite.skill.path in paths and suite.skill.files)
    return {(paths[suite.skill.path], suite.skill.subject): suite for suite in found}


def edited(project: Project, suite: Suite | None, measurement: Measurement) -> Edited | None:
    """What has changed since `measurement`: the skill's files, or its prompts and checks."""
    if suite is None:
        return None
    secrets = suite_secrets(project, suite)
    with suppress(InputError):
        if version_now(project, suite) != measurement.version:
            return "skill"
    plan = load_plan(Store(project.state), measurement.plan)
    if plan is None or suite.has_error:
        return None

    def is_same(case: Case, planned: PlannedCase) -> bool:
        checks = [secrets.redact_record(replace(check, files=())) for check in case.checks]
        now = secrets.conceal_record(case.prompt), case.should_trigger, case.known_issue
        return now == (planned.prompt, planned.should_trigger, planned.known_issue) and (
            _meaning(checks)
            == _meaning(one.check for one in (*planned.checks, *planned.preferences))
        )

    cases = {case.id: case for case in suite.cases}
    if all(one.id in cases and is_same(cases[one.id], one) for one in plan.cases):
        return None if plan.partial or len(cases) == len(plan.cases) else "evals"
    return "evals"


def _meaning(checks: Iterable[Check]) -> set[bytes]:
    return {encode([c.kind, c.params, c.required, c.known_issue]) for c in checks}


def never_run(project: Project, paths: Sequence[Path], results: Sequence[Recorded]) -> list[Suite]:
    """The skills under `paths`, or in the project, that are in none of `results`."""
    measured = {result.evaluation.skill for result in results}
    found: dict[Path, Suite] = {}
    for path in paths or [project.root]:
        with suppress(InputError):  # a skill's name, or a folder whose skills are gone
            found |= {suite.skill.path: suite for suite in load_suites([path], project)}
    listed = configured_suites(paths or [project.root], project)
    return [suite for suite in (*found.values(), *listed) if suite.skill.name not in measured]
