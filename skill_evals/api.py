"""Evaluates and diagnoses skills from Python. `skill-evals run` goes through here too."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skill_evals.benchmark import tables
from skill_evals.features.watch.fleet import remember_flags
from skill_evals.runner import rounds
from skill_evals.runner.bench import Bench
from skill_evals.runner.outcome import Run, run_of
from skill_evals.runner.runner import Runner
from skill_evals.runner.selection import Selection, select
from skill_evals.settings import open_project

if TYPE_CHECKING:
    from skill_evals.features.review.diagnosis import Diagnosis


def evaluate(
    path: str | os.PathLike[str] = ".",
    *,
    target: str | Sequence[str] = (),
    case: str | Sequence[str] = (),
    fresh: bool = False,
    baseline: str | None = None,
    whole: bool = False,
    **settings: Any,
) -> Run:
    """Evaluate the skills under `path`, running only what the store lacks.

    `baseline` is `previous`, a git ref or `./PATH`: repeats are then added until a loss is
    shown or ruled out, unless `runs` is a number.
    With `whole`, `path` is a plugin or folder of skills, and all of it is set against none of it.
    `settings` are keys of skill-evals.yaml, such as `runs` (a number or "auto"), `judge`
    and `max_cost`.
    """
    project = open_project(Path(path)).overridden(targets=_several(target), **settings)
    with Bench(project) as bench:
        selection = select(
            bench,
            [Path(path)],
            _several(case),
            fresh=fresh,
            baseline=baseline,
            taken="whole" if whole else None,
        )
        return carry_out(bench, selection, attended=False)


def diagnose(
    path: str | os.PathLike[str] = ".",
    *,
    target: str | Sequence[str] = (),
    ask: bool = True,
    **settings: Any,
) -> "dict[tuple[str, str], list[Diagnosis]]":
    """Say what to fix for each failing case of the latest results, by skill and target.

    Starts no agent, and asks a model at most one question a case, once. With `ask=False` it
    spends nothing, and a case that needs a model's opinion stays `undecided`.
    `settings` are keys of skill-evals.yaml, such as `judge` and `max_cost`.
    """
    from skill_evals.features.review import diagnosis, inspection

    project = open_project(Path(path)).overridden(**settings)
    results = inspection.latest_results(project, [Path(path)], _several(target))
    measured = [result.evaluation.measurement for result in results]
    with Bench(project) as bench:
        found = {
            (one.skill, one.target): (
                diagnosis.diagnose(bench, one)
                if ask
                else diagnosis.stored_diagnosis(bench.store, one)
            )
            for one in measured
        }
    for line in (*inspection.edit_warnings(project, measured), *bench.tally.notes):
        warnings.warn(line.removeprefix("warning: "), stacklevel=2)
    return found


def carry_out(bench: Bench, selection: Selection, *, attended: bool) -> Run:
    """Where nobody has seen the plan and no cap is set, a default cap applies."""
    if not attended:
        bench.ledger.cap_by_default()
    settings = bench.project.settings
    asked = [rounds.as_asked(draft.adopt(bench.store), settings) for draft in selection.drafts]
    baselines = {of: draft.save(bench.store) for of, draft in selection.baselines.items()}
    remember_flags(bench, asked)  # so that the UI plans what the terminal did
    runner = Runner(bench, baselines)
    evaluations = [runner.record(plan).evaluation for plan in runner.run(asked)]
    if evaluations:
        tables.update(bench.store)
    return run_of(bench.tally, evaluations, selection.broken, selection.unevaluated)


def _several(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
