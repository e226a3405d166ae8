"""A recorded result as rows of the tables in `schema`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from skill_evals.store.store import LostBlobError, Store
from skill_evals.traces.events import ToolCall, ToolResult
from skill_evals.traces.trace import Trace
from skill_evals.verdicts import scores
from skill_evals.verdicts.evaluation import models
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult

# A column that a row leaves out is NULL.
Row = dict[str, Any]


def result_rows(recorded: Recorded, number: int) -> Iterator[tuple[str, Row]]:
    """Each row with the name of its table; all but tool calls."""
    yield "verdicts", _verdict(recorded) | {"number": number}
    measurement = recorded.evaluation.measurement
    for case in measurement.cases:
        scored = scores.counts_in_score(case)
        for trial in case.trials:
            link = {"result": recorded.id, "case_id": case.id, "arm": trial.arm, "trial": trial.id}
            yield "result_trials", link | _use(case, trial, scored)
            if trial.id is None or trial.status == "missing":
                continue
            yield "trials", _trial(measurement, case, trial)
            for grade in trial.grades:
                check = {"trial": trial.id, "check_id": grade.check, "judge": grade.judge}
                found = {"passed": grade.passed, "evidence": grade.evidence}
                role = {"required": grade.required, "scored": scored and scores.is_scored(grade)}
                yield "grades", {**check, **found, "kind": grade.kind, "text": grade.text}
                yield "result_grades", {**link, **check, **role}


def tool_call_rows(store: Store, trial: str, events: str) -> list[Row] | None:
    """None where the trial's events are lost."""
    calls: list[Row] = []
    by_id: dict[str, Row] = {}
    try:
        for event in Trace(events).read_events(store):
            if isinstance(event, ToolCall):
                row = {"trial": trial, "number": len(calls) + 1}
                names = ("turn", "name", "kind", "command", "path", "subagent")
                by_id[event.id] = row | {name: getattr(event, name) for name in names}
                calls.append(by_id[event.id])
            elif isinstance(event, ToolResult) and event.id in by_id:
                by_id[event.id].update(
                    failed=event.failed, denied=event.denied, exit_code=event.exit_code
                )
    except (LostBlobError, FileNotFoundError, msgspec.DecodeError):
        return None
    return calls


def _verdict(recorded: Recorded) -> Row:
    evaluation = recorded.evaluation
    measurement = evaluation.measurement
    row: Row = {
        "result": recorded.id,
        "skill": measurement.skill,
        "target": measurement.target,
        "recorded_at": recorded.at.replace(tzinfo=None).isoformat(),
        "version": measurement.version,
        "git_commit": measurement.commit,
        "skill_bytes": measurement.skill_bytes,
        "harness_version": measurement.harness_version,
        "model": ", ".join(models(measurement)) or None,
        "effort": measurement.effort or None,
        "runs": measurement.runs,
        "partial": measurement.partial,
        "verdict": evaluation.verdict,
        "stop": evaluation.stop,
        **msgspec.structs.asdict(evaluation.counts),
        "baseline": evaluation.comparison.version if evaluation.comparison else None,
        "gate_passed": evaluation.gate.passed,
        "gate_reasons": [reason.text for reason in evaluation.gate.reasons],
    }
    if lift := evaluation.lift:
        row.update(lift=lift.estimate, lift_low=lift.low, lift_high=lift.high)
    if (found := evaluation.comparison) and found.change:
        row.update(change=found.change.estimate, loss_ruled_out=found.loss_ruled_out)
    for name in ("recall", "precision", "accuracy"):
        row[f"trigger_{name}"] = getattr(evaluation.triggers, name, None)
    for side, arm in (("with", evaluation.with_skill), ("without", evaluation.without_skill)):
        row |= {f"{name}_{side}": getattr(arm, name) for name in ("score", "reliability", "leaks")}
        row |= {f"mean_{name}_{side}": getattr(arm, name) for name in ("tokens", "cost", "seconds")}
    return row


def _use(case: CaseResult, trial: TrialResult, scored: bool) -> Row:
    return {
        "kind": case.kind,
        "repeat": trial.repeat,
        "prompt": case.prompt,
        "should_trigger": case.should_trigger,
        "tags": list(case.tags),
        "known_issue": case.known_issue or None,
        "outcome": scores.outcome(case, trial),
        "score": scores.task_score(trial) if scored else None,
    }


def _trial(measurement: Measurement, case: CaseResult, trial: TrialResult) -> Row:
    row: Row = {
        "trial": trial.id,
        "skill": measurement.skill,
        "target": measurement.target,
        "case_id": case.id,
        "kind": case.kind,
        "arm": trial.arm,
        "repeat": trial.repeat,
        "status": trial.status,
        "error": trial.error or None,
        "refusal": trial.refusal or None,
        "limit_hit": trial.limit,
        "leaks": list(trial.leaks),
        "model": trial.model,
        "cost": trial.cost,
        "seconds": trial.seconds,
        "events": trial.events,
    }
    if trial.status == "done":
        row["loaded"] = trial.loaded
        row["skills_loaded"] = list(dict.fromkeys(s.name for s in trial.skill_loads if s.loaded))
        row["references_read"] = list(trial.references)
    if trial.tokens:
        row |= {f"{part}_tokens": n for part, n in msgspec.structs.asdict(trial.tokens).items()}
        row["tokens"] = trial.tokens.total
    return row
