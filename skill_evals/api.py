"""Evaluates skills from Python. `skill-evals run` goes through here too."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from skill_evals.benchmark import tables
from skill_evals.defs import home
from skill_evals.defs.storage_faults import storage_fault
from skill_evals.errors import SetupError
from skill_evals.planning.plan import Plan
from skill_evals.records import encode
from skill_evals.runner import rounds
from skill_evals.runner.bench import Bench
from skill_evals.runner.comparing import ComparingStages
from skill_evals.runner.outcome import Run, run_of
from skill_evals.runner.selection import Selection, select
from skill_evals.runner.stages import Stages
from skill_evals.settings import open_project
from skill_evals.verdicts import history
from skill_evals.verdicts.history import Recorded

# How long an interrupted Dagster run gets to record that it has ended.
WIND_DOWN_SECONDS = 3


def evaluate(
    path: str | os.PathLike[str] = ".",
    *,
    target: str | Sequence[str] = (),
    case: str | Sequence[str] = (),
    fresh: bool = False,
    baseline: str | None = None,
    **settings: Any,
) -> Run:
    """Evaluate the skills under `path`, running only what the store lacks.

    `baseline` is `previous` or a git ref: repeats are then added until a loss is shown or
    ruled out, unless `runs` is a number.
    `settings` are keys of skill-evals.yaml, such as `runs` (a number or "auto"), `judge`
    and `max_cost`.
    """
    project = open_project(Path(path)).overridden(targets=_several(target), **settings)
    with Bench(project) as bench:
        selection = select(bench, [Path(path)], _several(case), fresh=fresh, baseline=baseline)
        return carry_out(bench, selection, attended=False)


def carry_out(bench: Bench, selection: Selection, *, attended: bool) -> Run:
    """Where nobody has seen the plan and no cap is set, a default cap applies."""
    if not attended:
        bench.ledger.cap_by_default()
    settings = bench.project.settings
    asked = [rounds.as_asked(draft.adopt(bench.store), settings) for draft in selection.drafts]
    baselines = {of: draft.save(bench.store) for of, draft in selection.baselines.items()}
    stages = ComparingStages(bench, baselines)
    plans = stages.start_rounds(asked)
    known = {plan.id: last for plan in plans if (last := _as_recorded(stages, plan))}
    shown = _see_through(stages, [plan for plan in plans if plan.id not in known])
    moved = {plan.id: new for plan in plans if (new := stages.successor(plan))}
    renewed = dict(zip(moved, stages.start_rounds(list(moved.values())), strict=True))
    shown &= _see_through(stages, list(renewed.values()))
    final = [renewed.get(plan.id, plan) for plan in plans]
    results = [known.get(plan.id) or stages.reach_verdict(plan) for plan in final]
    if results:
        tables.update(bench.store)
    for recorded in results if shown else ():
        home.mark_shown(bench.store, recorded)
    return run_of(
        bench.tally,
        [recorded.evaluation for recorded in results],
        selection.broken,
        selection.unevaluated,
    )


def _as_recorded(stages: ComparingStages, plan: Plan) -> Recorded | None:
    """The answer, if it can be given without Dagster, which takes seconds."""
    bench = stages.bench
    last = history.latest(bench.store, plan.skill, plan.target)
    if stages.has_started(plan) or last is None or not home.is_shown(bench.store, last):
        return None
    return last if encode(stages.evaluate(plan)) == encode(last.evaluation) else None


def _see_through(stages: Stages, plans: Sequence[Plan]) -> bool:
    """Waits for started plans, and says whether Dagster has recorded them."""
    bench = stages.bench
    try:
        try:
            _materialise(stages, plans)
        except Exception as error:
            if (fault := storage_fault(error)) is None:
                raise
            bench.tally.note(
                f"Dagster could not record this run ({fault}); the verdict does not depend on it. "
                f"Make room, or if it is damaged delete {bench.store.state / 'dagster'}"
            )
            for plan in plans:
                stages.run_agents(plan)
            return False
    except (SetupError, OSError):
        bench.pool.finish()  # the agents that are running are being paid for
        raise
    return True


def _materialise(stages: Stages, plans: Sequence[Plan]) -> None:
    """On a thread of its own, where Dagster leaves the signal handlers alone."""
    if not plans:
        return
    done: Future[None] = Future()

    def work() -> None:
        try:
            from skill_evals.defs.in_process import materialise

            materialise(stages, plans)
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    thread = threading.Thread(target=work, name="dagster", daemon=True)
    thread.start()
    try:
        done.result()
    except KeyboardInterrupt:
        stages.bench.pool.close()
        thread.join(WIND_DOWN_SECONDS)
        raise


def _several(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
