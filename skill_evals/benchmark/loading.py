"""Adds results to a DuckDB file. Importing this takes a fifth of a second."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from skill_evals.benchmark.schema import KEYS, TABLES, VIEWS
from skill_evals.records import encode
from skill_evals.store.store import LostBlobError, Store
from skill_evals.traces.events import ToolCall, ToolResult
from skill_evals.traces.trace import Trace
from skill_evals.verdicts import history, scores
from skill_evals.verdicts.across_targets import AcrossTargets, Contrast, across_targets
from skill_evals.verdicts.evaluation import models
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, Measurement, Pair, TrialResult
from skill_evals.verdicts.routing import routing_of
from skill_evals.verdicts.statistics import Interval

# A column that a row leaves out is NULL.
Row = dict[str, Any]

_BATCH_TRIALS = 10_000
# DuckDB takes about 8 kB for each row of JSON that it parses.
_ROWS_AT_ONCE = 500

# Each table's new rows, by their key or else their position.
Batch = dict[str, dict[object, Row]]


def load(path: Path, store: Store, names: Sequence[str]) -> None:
    """Add the results with these names in the store, making the file if it is not there."""
    with duckdb.connect(path) as database:
        database.begin()
        for table, columns in TABLES.items():
            listed = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({listed})")
        for view, query in VIEWS.items():
            database.execute(f"CREATE VIEW IF NOT EXISTS {view} AS {query}")
        batch: Batch = {table: {} for table in TABLES}
        skills = set()
        for name in names:
            if recorded := store.get(name, history.Recorded):
                skills.add(recorded.evaluation.skill)
                for table, row in _result_rows(recorded, history.number(name)):
                    key = tuple(row[column] for column in KEYS.get(table, ()))
                    batch[table][key or len(batch[table])] = row
            if len(batch["result_trials"]) >= _BATCH_TRIALS or name == names[-1]:
                _add(database, store, batch)
                batch = {table: {} for table in TABLES}
        _renew_contrasts(database, store, skills)
        database.commit()
        database.checkpoint()


def _add(database: duckdb.DuckDBPyConnection, store: Store, batch: Batch) -> None:
    trials = list(batch["trials"].values())
    calls = _count_calls(database, store, trials)
    for table, rows in batch.items():
        _insert(database, table, calls if table == "tool_calls" else list(rows.values()))


def _renew_contrasts(database: duckdb.DuckDBPyConnection, store: Store, skills: set[str]) -> None:
    rows: list[Row] = []
    for skill in sorted(skills):
        last = history.latest_names(store, skill)
        if len(last) > 1:
            database.execute("DELETE FROM contrasts WHERE skill = ?", [skill])
            latest = (store.get(name, Recorded) for name in last)
            for found in across_targets(one.evaluation for one in latest if one):
                rows += (_contrast(found, one) for one in found.contrasts)
    _insert(database, "contrasts", rows)


def _contrast(found: AcrossTargets, pair: Contrast) -> Row:
    row: Row = {"skill": found.skill, "tasks": len(found.tasks)}
    for side, place in (("", pair.first), ("other_", pair.second)):
        row |= {f"{side}target": found.cells[place].target, f"{side}arm": found.cells[place].arm}
    return row | _interval("change", pair.score) | _interval("cost_change", pair.cost)


def _interval(name: str, found: Interval | None) -> Row:
    if found is None:
        return {}
    return {name: found.estimate, f"{name}_low": found.low, f"{name}_high": found.high}


def _count_calls(database: duckdb.DuckDBPyConnection, store: Store, trials: list[Row]) -> list[Row]:
    """Fill in each trial's number of tool calls, and give the calls that are not loaded yet."""
    if not trials:
        return []
    _stage(database, "trials", trials)
    same = "trials.trial = new.trial AND trials.events = new.events"
    query = f"SELECT trials.trial, trials.tool_calls FROM trials JOIN new ON {same}"
    loaded = dict(database.execute(f"{query} WHERE trials.tool_calls IS NOT NULL").fetchall())
    database.execute(
        f"""DELETE FROM tool_calls WHERE trial IN (
                SELECT new.trial FROM new ANTI JOIN trials ON {same})"""
    )
    calls: list[Row] = []
    for trial in trials:
        if trial["trial"] in loaded:
            trial["tool_calls"] = loaded[trial["trial"]]
        elif trial["events"]:
            found = _tool_call_rows(store, trial["trial"], trial["events"])
            trial["tool_calls"] = None if found is None else len(found)
            calls += found or ()
    return calls


def _insert(database: duckdb.DuckDBPyConnection, table: str, rows: list[Row]) -> None:
    if not rows:
        return
    _stage(database, table, rows)
    if table in KEYS:
        same = (f"{table}.{key} IS NOT DISTINCT FROM new.{key}" for key in KEYS[table])
        database.execute(f"DELETE FROM {table} USING new WHERE {' AND '.join(same)}")
    database.execute(f"INSERT INTO {table} BY NAME SELECT * FROM new")


def _stage(database: duckdb.DuckDBPyConnection, table: str, rows: list[Row]) -> None:
    """Puts rows in the table `new`. As JSON, since importing pandas takes longer than a load."""
    shape = encode([TABLES[table]]).decode()
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        into = "INSERT INTO new" if start else "CREATE OR REPLACE TEMPORARY TABLE new AS"
        database.execute(
            f"{into} SELECT unnest(from_json($rows, $shape), max_depth := 2)",
            {"rows": encode(rows[start : start + _ROWS_AT_ONCE]).decode(), "shape": shape},
        )


def _result_rows(recorded: Recorded, number: int) -> Iterator[tuple[str, Row]]:
    """Each row with the name of its table; all but tool calls."""
    yield "verdicts", _verdict(recorded) | {"number": number}
    measurement = recorded.evaluation.measurement
    yield from _routing_rows(measurement, recorded.id)
    compared = {"control": measurement.pairs, "baseline": recorded.evaluation.baseline_pairs}
    for against, pairs in compared.items():
        for pair in pairs:
            yield "result_pairs", _pair(pair) | {"result": recorded.id, "against": against}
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


def _routing_rows(measurement: Measurement, result: str) -> Iterator[tuple[str, Row]]:
    if found := routing_of(measurement):
        yield from (("result_routing", one.row() | {"result": result}) for one in found.skills)
        yield from (("result_thefts", one.row() | {"result": result}) for one in found.thefts)


def _tool_call_rows(store: Store, trial: str, events: str) -> list[Row] | None:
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
        "subject": measurement.subject,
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
    row |= _interval("lift", evaluation.lift)
    if found := evaluation.comparison:
        row |= _interval("change", found.change)
        row.update(loss_ruled_out=found.loss_ruled_out, candidate=found.candidate or None)
    if preference := evaluation.preference:
        row["preference"] = preference.verdict
        if rate := preference.rate:
            row.update(win_rate=rate.estimate, win_rate_low=rate.low, win_rate_high=rate.high)
    if (against := evaluation.baseline_preference) and against.rate:
        row["baseline_win_rate"] = against.rate.estimate
    for name in ("recall", "precision", "accuracy"):
        row[f"trigger_{name}"] = getattr(evaluation.triggers, name, None)
    for side, arm in (("with", evaluation.with_skill), ("without", evaluation.without_skill)):
        row |= {f"{name}_{side}": getattr(arm, name) for name in ("score", "reliability", "leaks")}
        row |= {f"mean_{name}_{side}": getattr(arm, name) for name in ("tokens", "cost", "seconds")}
    return row


def _pair(pair: Pair) -> Row:
    same = ("repeat", "text", "judge", "outcome", "evidence")
    return {name: getattr(pair, name) for name in same} | {
        "case_id": pair.case,
        "trial": pair.ours,
        "other_trial": pair.theirs,
        "check_id": pair.check,
        "known_issue": pair.known_issue or None,
    }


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
