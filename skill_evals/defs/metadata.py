"""What each materialisation and check says. Anyone's own words go in tables, which Dagster shows
as plain text, and never in Markdown."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import dagster as dg

from skill_evals.defs import DEFINITIONS
from skill_evals.defs.partitions import evaluation_key
from skill_evals.features.watch.output import standing_row
from skill_evals.features.watch.standing import LAST_NIGHT, LastNight, Standing, open_standings
from skill_evals.planning.plan import Plan
from skill_evals.records import ARMS, Arm, digest
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.steps import AGENT_RUNS, JUDGE_GRADES, TRACES, Step
from skill_evals.store.store import Store
from skill_evals.verdicts import scores
from skill_evals.verdicts.arms import count_outcomes
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult

MOST_ROWS = 100

Metadata = dict[str, Any]


class Check(NamedTuple):
    name: str
    passed: bool
    metadata: Metadata


class Report(NamedTuple):
    """One materialisation, whether a step yields it or the sensor publishes it."""

    version: str
    metadata: Metadata
    checks: tuple[Check, ...] = ()


def of_cases(plan: Plan) -> Metadata:
    rows = (
        {"case": case.id, "kind": case.kind, "prompt": case.prompt, "checks": len(case.checks)}
        for case in plan.cases
    )
    return {"repeats": plan.runs, "trials": len(list(plan.places())), **table("cases", rows)}


def of_step(step: Step, bench: Bench, plan: Plan, measured: Measurement) -> Metadata:
    if step is AGENT_RUNS:
        return _of_trials(bench, plan)
    if step is TRACES:
        traces = [stored.trace for stored in bench.all_stored(plan) if stored.trace]
        return {
            "traces": len(traces),
            "tool_calls": sum(trace.tool_calls for trace in traces),
            "loaded_the_skill": sum(plan.skill in trace.skills_loaded for trace in traces),
        }
    grades = [one for one in _grades(measured) if bool(one[2].judge) == (step is JUDGE_GRADES)]
    passed = [grade.passed for *_, grade in grades]
    return {
        "passed": passed.count(True),
        "failed": passed.count(False),
        "undecided": passed.count(None),
        **_failed_checks(grades),
    }


def _of_trials(bench: Bench, plan: Plan) -> Metadata:
    """The sensor has no tally, so it cannot say which trials a terminal reused."""
    found = [(s, bench.tally.outcome(s.planned.key)) for s in bench.all_stored(plan) if s.trial]
    said: Metadata = {"trials": len(found)}
    for outcome, money in (("ran", "cost"), ("reused", "saved")) if bench.tally.total else ():
        costs = [stored.cost for stored, its in found if its == outcome]
        said[outcome] = len(costs)
        said |= {} if None in costs else {money: _rounded(sum(scores.known(costs)))}
    return said


def of_verdict(recorded: Recorded) -> Report:
    """What is unknown is left out, so that no plot shows it as zero."""
    found = recorded.evaluation
    lift, triggers, measured = found.lift, found.triggers, found.measurement
    # The scores of an incomplete evaluation are not a fair sample.
    arms = () if found.verdict == "incomplete" else ARMS
    numbers = {
        "lift": lift and lift.estimate,
        "lift_low": lift and lift.low,
        "lift_high": lift and lift.high,
        "win_rate": found.preference and found.preference.rate and found.preference.rate.estimate,
        **{f"score_{arm}": found.arm(arm).score for arm in arms},
        **{f"cost_a_trial_{arm}": found.arm(arm).cost for arm in arms},
        "trigger_recall": triggers.recall if triggers and arms else None,
        "trigger_precision": triggers.precision if triggers and arms else None,
    }
    key = evaluation_key(found.skill, found.target)
    page = f"/assets/verdicts?view=partitions&partition={quote(key)}"
    said = {
        "verdict": found.verdict or "no lift measured",
        "gate": "passed" if found.gate.passed else f"not passed: {_gate_reasons(found)}",
        **{name: _rounded(n) for name, n in numbers.items() if isinstance(n, int | float)},
        **table("cases", map(_case_row, measured.cases)),
        **_failed_checks(one for one in _grades(measured) if one[1].arm == "with_skill"),
        **({"partial": "only some cases have been run"} if measured.partial else {}),
        "repeats": measured.runs,
        "version": measured.version[:12],
        "measured": dg.MetadataValue.timestamp(recorded.at),
        "page": dg.MetadataValue.url(page),
    }
    why = {} if found.gate.passed else {"why": _gate_reasons(found)}
    return Report(recorded.id, said, (Check("gate", found.gate.passed, why),))


def of_tables(path: Path) -> Report:
    return Report(str(path.stat().st_mtime_ns), {"path": dg.MetadataValue.path(path)})


def of_watch(store: Store) -> Report:
    night, waiting = store.get(LAST_NIGHT, LastNight), open_standings(store)
    regressed = [one for one in waiting if one.finding.status == "regressed"]
    findings = list(map(standing_row, waiting))
    said: Metadata = {"regressed": len(regressed), "caught_up": len(waiting) - len(regressed)}
    said |= table("findings", findings)
    if night:
        said |= {"trials": night.trials, "cost": _rounded(night.cost)}
        said |= table("last_night", night.rows)
    regressions = table("regressions", map(standing_row, regressed))
    faults = table("faults", ({"fault": fault} for fault in (night.faults if night else ())))
    checks = (
        Check("no_regression", not regressed, regressions | _how_to_accept(regressed)),
        Check("measured", not faults, faults),
    )
    return Report(digest(night, findings)[:16], said, checks)


def _how_to_accept(regressed: list[Standing]) -> Metadata:
    if not regressed:
        return {}
    skills = sorted({one.accepted.skill for one in regressed})[:MOST_ROWS]
    config = "ops:\n  accept_findings:\n    config:\n      skills: " + json.dumps(skills)
    launchpad = f"/locations/{DEFINITIONS}/jobs/accept/playground/setup?config={quote(config)}"
    return {
        "what_to_do": "Fix the skill, or accept its latest result with the job `accept`.",
        "accept": dg.MetadataValue.url(launchpad),
    }


def table(name: str, rows: Iterable[Mapping[str, Any]]) -> Metadata:
    """Nothing where there is no row."""
    records = [
        dg.TableRecord({k: one_line(v, 500) if isinstance(v, str) else v for k, v in row.items()})
        for row in rows
    ]
    left_out = {f"{name}_left_out": len(records) - MOST_ROWS} if len(records) > MOST_ROWS else {}
    return {name: dg.MetadataValue.table(records[:MOST_ROWS]), **left_out} if records else {}


def _rounded(number: float) -> float:
    return round(float(number), 4)


def _gate_reasons(found: Evaluation) -> str:
    return "; ".join(one_line(reason.text, 400) for reason in found.gate.reasons)


def _grades(measured: Measurement) -> Iterable[tuple[str, TrialResult, Grade]]:
    return ((c.id, trial, g) for c in measured.cases for trial in c.trials for g in trial.grades)


def _failed_checks(grades: Iterable[tuple[str, TrialResult, Grade]]) -> Metadata:
    """Those with the skill come first, since a long table is cut."""
    rows = (
        {
            "case": case,
            "arm": trial.arm,
            "check": grade.text,
            "evidence": grade.evidence,
            "trial": (trial.id or "")[:8],
        }
        for case, trial, grade in sorted(grades, key=lambda one: ARMS.index(one[1].arm))
        if grade.passed is False
    )
    return table("failed_checks", rows)


def _case_row(case: CaseResult) -> dict[str, str]:
    def passing(arm: Arm) -> str:
        counts = count_outcomes([case], arm)
        scored = counts.passed + counts.failed
        parts = [f"{counts.passed}/{scored}"] if scored else []
        if unscored := len(case.arm(arm)) - scored:
            parts.append(f"{unscored} with no result")
        return ", ".join(parts) or "-"

    return {"case": case.id, "kind": case.kind, **{arm: passing(arm) for arm in ARMS}}
