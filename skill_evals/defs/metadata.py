"""What each materialisation says. Anyone's own words go in tables, which Dagster shows as plain
text, and never in Markdown."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from skill_evals.planning.plan import Plan
from skill_evals.records import ARMS, Arm
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.measuring import trial_result
from skill_evals.verdicts import scores
from skill_evals.verdicts.arms import count_outcomes
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.measurement import CaseResult, Grade, TrialResult

MOST_ROWS = 100

Metadata = dict[str, Any]


def of_cases(plan: Plan, arm: Arm) -> Metadata:
    cases = [case for case in plan.cases if arm in case.arms]
    rows = (
        {"case": case.id, "kind": case.kind, "prompt": case.prompt, "checks": len(case.checks)}
        for case in cases
    )
    return {"repeats": plan.runs, "trials": len(list(plan.trials(arm))), **table("cases", rows)}


def of_trials(bench: Bench, plan: Plan, arm: Arm) -> Metadata:
    found = [(s, bench.tally.outcome(s.planned.key)) for s in bench.all_stored(plan, arm)]
    outcomes = [outcome for _, outcome in found]

    def dollars(wanted: str) -> float | None:
        costs = [stored.cost for stored, outcome in found if outcome == wanted]
        return None if None in costs else round(float(sum(scores.known(costs))), 6)

    errors = (
        {"case": stored.planned.case.id, "error": trial_result(stored).error}
        for stored, outcome in found
        if outcome == "error"
    )
    return {
        "ran": outcomes.count("ran"),
        "reused": outcomes.count("reused"),
        "errors": outcomes.count("error"),
        "not_started": outcomes.count("skipped"),
        "cost": dollars("ran"),
        "saved": dollars("reused"),
        **table("what_went_wrong", errors),
        **_stopped(bench),
    }


def of_traces(bench: Bench, plan: Plan, arm: Arm) -> Metadata:
    traces = [stored.trace for stored in bench.all_stored(plan, arm) if stored.trace]
    return {
        "traces": len(traces),
        "tool_calls": sum(trace.tool_calls for trace in traces),
        "loaded_the_skill": sum(plan.skill in trace.skills_loaded for trace in traces),
    }


def of_grades(bench: Bench, plan: Plan, arm: Arm, *, judged: bool) -> Metadata:
    trials = [(s.planned.case.id, trial_result(s)) for s in bench.all_stored(plan, arm)]
    grades = [
        (case, trial, grade)
        for case, trial in trials
        for grade in trial.grades
        if bool(grade.judge) == judged
    ]
    passed = [grade.passed for *_, grade in grades]
    return {
        "passed": passed.count(True),
        "failed": passed.count(False),
        "undecided": passed.count(None),
        **_failed_checks(grades),
        **(_stopped(bench) if judged else {}),
    }


def of_verdict(found: Evaluation) -> Metadata:
    """What is unknown is left out, so that no plot shows it as zero."""
    lift, triggers, measured = found.lift, found.triggers, found.measurement
    grades = (
        (case.id, trial, grade)
        for case in measured.cases
        for trial in case.arm("with_skill")
        for grade in trial.grades
    )
    # The scores of an incomplete evaluation are not a fair sample.
    arms = () if found.verdict == "incomplete" else ARMS
    numbers = {
        "lift": lift and lift.estimate,
        "lift_low": lift and lift.low,
        "lift_high": lift and lift.high,
        **{f"score_{arm}": found.arm(arm).score for arm in arms},
        **{f"cost_a_trial_{arm}": found.arm(arm).cost for arm in arms},
        "trigger_recall": triggers.recall if triggers and arms else None,
        "trigger_precision": triggers.precision if triggers and arms else None,
    }
    return {
        "verdict": found.verdict or "no lift measured",
        "gate": "passed" if found.gate.passed else f"not passed: {gate_reasons(found)}",
        **{name: round(float(n), 4) for name, n in numbers.items() if isinstance(n, int | float)},
        **table("cases", map(_case_row, measured.cases)),
        **_failed_checks(grades),
        "repeats": measured.runs,
        "version": measured.version[:12],
    }


def gate_reasons(found: Evaluation) -> str:
    return "; ".join(one_line(reason.text, 400) for reason in found.gate.reasons)


def table(name: str, rows: Iterable[Mapping[str, Any]]) -> Metadata:
    """Nothing where there is no row."""
    records = [
        dg.TableRecord({k: one_line(v, 500) if isinstance(v, str) else v for k, v in row.items()})
        for row in rows
    ]
    left_out = {f"{name}_left_out": len(records) - MOST_ROWS} if len(records) > MOST_ROWS else {}
    return {name: dg.MetadataValue.table(records[:MOST_ROWS]), **left_out} if records else {}


def _failed_checks(grades: Iterable[tuple[str, TrialResult, Grade]]) -> Metadata:
    rows = (
        {"case": case, "check": g.text, "evidence": g.evidence, "trial": (trial.id or "")[:8]}
        for case, trial, g in grades
        if not g.passed
    )
    return table("failed_checks", rows)


def _case_row(case: CaseResult) -> dict[str, str]:
    def passing(arm: Arm) -> str:
        trials = len(case.arm(arm))
        return f"{count_outcomes([case], arm).passed}/{trials}" if trials else "-"

    return {"case": case.id, "kind": case.kind, **{arm: passing(arm) for arm in ARMS}}


def _stopped(bench: Bench) -> Metadata:
    notes = "; ".join(one_line(note, 400) for note in list(bench.tally.notes))
    return {"stopped": notes} if notes else {}
