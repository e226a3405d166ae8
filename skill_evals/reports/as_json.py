"""An evaluation as plain values for `--json`. Every key is always there; unknown is null."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from skill_evals.records import ARMS
from skill_evals.reports.routing import routing_json
from skill_evals.verdicts import advice, arms, fields, scores, stopping
from skill_evals.verdicts.across_targets import AcrossTargets
from skill_evals.verdicts.advice import check_patterns, outliers
from skill_evals.verdicts.arms import count_outcomes, is_time_apart
from skill_evals.verdicts.blind_spots import blind_spots
from skill_evals.verdicts.evaluation import Evaluation, models, waived
from skill_evals.verdicts.gate import Gate
from skill_evals.verdicts.measurement import CaseResult, Pair, TrialResult
from skill_evals.verdicts.preference import Preference
from skill_evals.verdicts.samples import SampleResult
from skill_evals.verdicts.statistics import mean_of_cases


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    measurement, counted = evaluation.measurement, evaluation.triggers

    def by_arm(field: str) -> dict[str, Any]:
        return {arm: _plain(getattr(evaluation.arm(arm), field)) for arm in ARMS}

    return {
        "skill": measurement.skill,
        "subject": measurement.subject,
        "target": measurement.target,
        "verdict": evaluation.verdict,
        "score": by_arm("score"),
        "lift": _plain(evaluation.lift),
        "preference": _preference(evaluation.preference, measurement.pairs),
        "baseline_preference": _preference(
            evaluation.baseline_preference, evaluation.baseline_pairs
        ),
        "triggers": {
            **{name: getattr(counted, name, None) for name in ("precision", "recall", "accuracy")},
            **asdict(counted or arms.Triggers(0, 0, 0, 0)),
            "descriptions_hidden": measurement.descriptions_hidden,
        },
        "gate": _gate(evaluation.gate),
        "waived": [reason.text for reason in waived(evaluation)],
        "path": measurement.path,
        "version": measurement.version,
        "commit": measurement.commit,
        "harness_version": measurement.harness_version,
        "effort": measurement.effort or None,
        "models": models(measurement),
        "runs": measurement.runs,
        "rounds": _rounds(evaluation),
        "partial": measurement.partial,
        "trials": _plain(evaluation.counts),
        **{
            field: by_arm(field)
            for field in ("outcomes", "reliability", "tokens", "cost", "seconds", "leaks", "leaked")
        },
        "cost_change": _plain(evaluation.cost_change),
        "time_change": _plain(evaluation.time_change),
        "time_apart": is_time_apart(scores.paired_tasks(measurement)),
        "savings": list(evaluation.savings),
        "to_settle": _plain(advice.to_settle(evaluation)),
        "baseline": _plain(evaluation.comparison),
        "samples": list(map(_sample, evaluation.samples)),
        "pooled": evaluation.pooled and _sample(evaluation.pooled),
        "refused": [c.id for c in measurement.cases if any(map(scores.is_refused, c.trials))],
        "confusion": [
            {"case": case, "skill": skill, "trials": count}
            for case, takers in arms.confusion(measurement).items()
            for skill, count in takers.most_common()
        ],
        "routing": routing_json(evaluation),
        "fields": _plain(fields.extractions(measurement)),
        "fields_across_cases": _plain(fields.across_cases(measurement)),
        "checks": _plain(check_patterns(measurement)),
        "blind_spots": _plain(blind_spots(evaluation)),
        "outliers": _plain(outliers(measurement)),
        "missing": _plain(
            sorted({n for c in measurement.cases for t in c.trials for n in t.missing})
        ),
        "notes": list(measurement.notes),
        "cases": [_case(case) for case in measurement.cases],
    }


def across_json(found: AcrossTargets) -> dict[str, Any]:
    def named(place: int) -> dict[str, str]:
        return {"target": found.cells[place].target, "arm": found.cells[place].arm}

    contrasts = [
        {**_plain(one), "first": named(one.first), "second": named(one.second)}
        for one in found.contrasts
    ]
    cheapest = None if found.cheapest is None else named(found.cheapest)
    return {**_plain(found), "contrasts": contrasts, "cheapest": cheapest}


def _gate(gate: Gate) -> dict[str, Any]:
    reasons = [reason.text for reason in gate.reasons]
    return {"passed": gate.passed, "reasons": reasons, "exit_status": gate.exit_status}


def _preference(found: Preference | None, pairs: Sequence[Pair]) -> dict[str, Any] | None:
    """Pairs that all have a known issue are listed, and have no figures."""
    return _plain(found or Preference("incomplete")) | {"pairs": _plain(pairs)} if pairs else None


def _sample(sample: SampleResult) -> dict[str, Any]:
    return {**_plain(sample), "gate": _gate(sample.gate)}


def _rounds(evaluation: Evaluation) -> dict[str, Any] | None:
    runs, max_runs = evaluation.measurement.runs, evaluation.measurement.max_runs
    if max_runs is None:
        return None
    return {"round": len(stopping.rounds(runs)), "max_runs": max_runs, "stop": evaluation.stop}


def _case(case: CaseResult) -> dict[str, Any]:
    scored = scores.counts_in_score(case)
    found = {arm: scores.case_scores(case, arm) if scored else [] for arm in ARMS}
    return {
        "id": case.id,
        "kind": case.kind,
        "should_trigger": case.should_trigger,
        "explicit": case.explicit,
        "known_issue": case.known_issue or None,
        "draft": case.draft,
        "tags": list(case.tags),
        "score": {arm: mean_of_cases([found[arm]]) if found[arm] else None for arm in ARMS},
        "outcomes": {arm: _plain(count_outcomes([case], arm)) for arm in ARMS},
        "trials": [_trial(case, trial, scored) for trial in case.trials],
    }


def _trial(case: CaseResult, trial: TrialResult, scored: bool) -> dict[str, Any]:
    done = trial.status == "done"
    return {
        "id": trial.id,
        "arm": trial.arm,
        "repeat": trial.repeat,
        "outcome": scores.outcome(case, trial),
        "score": scores.task_score(trial) if scored else None,
        "loaded": trial.loaded if done else None,
        "limit": trial.limit,
        "error": trial.error or None,
        "fault": trial.fault or next((grade.fault for grade in trial.grades if grade.fault), None),
        "missing": _plain(trial.missing),
        "refusal": trial.refusal or None,
        "unanswered": trial.unanswered or None,
        "damage": list(trial.damage),
        "failed_checks": [grade.text for grade in trial.grades if grade.passed is False],
    }


def _plain(value: object) -> Any:
    """Unlike a stored record, with the fields that are at their default."""
    if isinstance(value, Struct):
        return {name: _plain(part) for name, part in asdict(value).items()}
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    return [_plain(part) for part in value] if isinstance(value, list | tuple) else value
