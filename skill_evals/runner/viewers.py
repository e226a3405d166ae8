"""Gives a trial's documents a viewer that knows the secrets which they must not show."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from skill_evals.errors import InputError, SetupError
from skill_evals.grading.changes import saved_outside
from skill_evals.grading.viewing import Viewer, ViewingError, renderer_of, why_missing
from skill_evals.grading.workspace import INSTALLED
from skill_evals.harnesses.registry import open_harness
from skill_evals.planning.plan import Plan
from skill_evals.planning.stored import Stored
from skill_evals.runner.bench import Bench
from skill_evals.store.store import Store
from skill_evals.trials.record import Stage, Trial
from skill_evals.trials.secrets import Secrets, declared_values, decoy_values, proxy_passwords


def viewer_of(store: Store, trial: Trial, *, stored_only: bool = False) -> Viewer:
    """For showing a trial, which does not itself record the names of its secrets."""

    @cache
    def secrets() -> Secrets:
        plans = store.records("plans", Plan)
        specs = (arm.spec for plan in plans for case in plan.cases for arm in case.arms.values())
        its = (s for s in specs if (s.prompts, s.installed) == (trial.prompts, trial.installed))
        return _secrets([spec.stage for spec in its], trial.target)

    return Viewer(store, None if stored_only else secrets)


def grading_viewer(bench: Bench, stored: Stored) -> Viewer:
    """With the plan's renderers and no others, whatever pictures the store has."""
    plan, stage = stored.planned.plan, stored.planned.spec.stage
    return Viewer(
        bench.store,
        cache(lambda: _secrets([stage], plan.target)),
        plan.renderers or (),
        bench.pool.box,
        may_go_unconfined=plan.sandbox == "none",
    )


def renderers_needed(plan: Plan, trials: Iterable[Stored]) -> dict[str, bool]:
    """Those for the files of its judged trials, and whether the plan has each."""
    if plan.renderers is None:
        return {}
    paths = (
        path
        for one in trials
        if one.trace and (one.planned.case.preferences or any(c.judged for c in one.checks))
        for path in (
            *(change.path for change in one.trace.files_changed if change.change != "deleted"),
            *saved_outside(one.store, one.trace),
        )
        if not INSTALLED.search(path)
    )
    names = sorted({name for path in paths if (name := renderer_of(path))})
    return {name: name in plan.renderers for name in names}


def renderer_notes(store: Store, plan: Plan, trials: Iterable[Stored]) -> Iterator[str]:
    for name, had in renderers_needed(plan, trials).items():
        if not had:
            unseen = f"in both arms the judge saw no picture of the files that need {name}"
            yield f"{unseen}: {why_missing(store, name)}"


def _secrets(stages: Iterable[Stage], target: str) -> Secrets:
    given: dict[str, str] = {}
    kept = proxy_passwords()
    try:
        for stage in stages:
            given |= decoy_values(stage.decoys) | declared_values(stage.secrets)
    except InputError as error:
        raise ViewingError(f"a document is not read while {error.message}") from error
    with suppress(InputError, SetupError):  # showing a trial needs no login
        kept |= open_harness(target).login().secrets
    return Secrets(given, kept)
