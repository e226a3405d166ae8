"""Makes the snapshot of an evaluation."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Literal

from msgspec.structs import replace

from skill_evals.errors import InputError, SetupError
from skill_evals.features.review.narrative import narrate
from skill_evals.features.snapshots.files import (
    KEY_LENGTH,
    CaseSnapshot,
    CheckSnapshot,
    SkillSnapshot,
    write_snapshot,
)
from skill_evals.planning.plan import load_plan
from skill_evals.planning.stored import judge_model
from skill_evals.records import ARMS
from skill_evals.runner.bench import Bench
from skill_evals.store.store import Store
from skill_evals.traces.events import ToolCall
from skill_evals.traces.trace import Trace
from skill_evals.verdicts import scores
from skill_evals.verdicts.evaluation import Evaluation, models
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult


def save_snapshot(bench: Bench, evaluation: Evaluation, *, summaries: bool = True) -> Path:
    """Write it beside the skill's evals. A summary is one judge call for each task."""
    measurement, name = evaluation.measurement, f"{evaluation.skill} on {evaluation.target}"
    if measurement.partial:
        raise InputError(f"{name}: a snapshot holds every case, and only some were run")
    if evaluation.verdict == "incomplete":
        raise SetupError(
            f"{name}: no snapshot written: {'; '.join(r.text for r in evaluation.gate.reasons)}",
            "`skill-evals run` shows why, and fills in what is missing",
        )
    # Nothing rests on a case with a known issue, which may lack trials or grades.
    cases = sorted((c for c in measurement.cases if not c.known_issue), key=lambda c: c.id)
    taken = {case.id: case_snapshot(bench.store, case) for case in cases}
    told = {
        case.id: bench.pool.submit(partial(narrate, bench, _typical(case).id or ""))
        for case in cases
        if summaries and case.kind == "task"
    }
    try:
        taken |= {case: replace(taken[case], summary=one.result()) for case, one in told.items()}
    except SetupError as error:
        message = f"{name}: no snapshot written: {error.message}"
        raise SetupError(message, "try again, or with --no-summaries") from error
    by_arm = {arm: evaluation.arm(arm).score for arm in ARMS}
    snapshot = SkillSnapshot(
        skill=measurement.skill,
        target=measurement.target,
        version=measurement.version[:KEY_LENGTH],
        models=tuple(models(measurement)),
        judge=judge_of(bench.store, measurement),
        verdict=evaluation.verdict,
        score={arm: round(score, 2) for arm, score in by_arm.items() if score is not None},
        cases=taken,
    )
    return write_snapshot(bench.project.root / measurement.path, snapshot)


def judge_of(store: Store, measurement: Measurement) -> str | None:
    plan = load_plan(store, measurement.plan)
    return judge_model(store, plan) if plan else None


def case_snapshot(store: Store, case: CaseResult) -> CaseSnapshot:
    trials = case.arm("with_skill")
    loads = {load.name for trial in trials for load in trial.skill_loads if load.loaded}
    taken = CaseSnapshot(
        case.kind, case.key[:KEY_LENGTH], tuple(t.loaded for t in trials), skills=(*sorted(loads),)
    )
    refused = (place for place, t in enumerate(trials, 1) if t.refusal and not t.limit)
    taken = replace(taken, refused=tuple(refused))
    if case.kind == "trigger":  # it is stopped early, so what it used says nothing
        return taken
    known = scores.case_scores(case, "with_skill")
    worked = () if taken.refused else trials  # a refusal is quick, and does none of the work
    return replace(
        taken,
        score=round(fmean(known), 2) if known else None,
        tools=tuple(sorted({name for trial in trials for name in _tools(store, trial)})),
        tokens=tuple(map(int, _rounded(t.tokens.total if t.tokens else None for t in worked))),
        seconds=_rounded(trial.seconds for trial in worked),
        checks=tuple(_checks(trials)),
        used_up=all(t.limit or t.refusal for t in trials) and any(t.limit for t in trials),
    )


def _checks(trials: Sequence[TrialResult]) -> Iterator[CheckSnapshot]:
    """The scored ones. A trial that used up a limit fails them all."""
    grades = {g.check: g for trial in trials for g in trial.grades if scores.is_scored(g)}
    for key, grade in grades.items():
        yield CheckSnapshot(
            grade.text,
            key[:KEY_LENGTH],
            tuple(_result(trial, key) for trial in trials),
            grade.required,
        )


def _result(trial: TrialResult, check: str) -> Literal["pass", "fail", "refused"]:
    grades = [grade for grade in trial.grades if grade.check == check]
    if not trial.limit and (trial.refusal or any(grade.refused for grade in grades)):
        return "refused"
    return "pass" if any(grade.passed for grade in grades) else "fail"


def _tools(store: Store, trial: TrialResult) -> Iterator[str]:
    events = Trace(trial.events).read_events(store) if trial.events else ()
    return (event.name for event in events if isinstance(event, ToolCall))


def _typical(case: CaseResult) -> TrialResult:
    """The repeat with the median score."""
    ranked = sorted(case.arm("with_skill"), key=lambda trial: scores.task_score(trial) or 0)
    return ranked[(len(ranked) - 1) // 2]


def _rounded(amounts: Iterable[float | None]) -> tuple[float, ...]:
    """To two figures, which keeps a diff quiet."""
    given = list(amounts)
    return () if None in given else tuple(float(f"{amount:.2g}") for amount in given)
