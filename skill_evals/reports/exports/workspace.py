"""An `iteration-N/` workspace, in the shape that skill-creator's aggregator and viewer read.

That shape has no state for an error, and its aggregator averages every grading.json. So only
the trials that the lift rests on get one."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from skill_evals.errors import InputError
from skill_evals.features.review.feedback import RUN_IDS_FILE, case_folder, run_ids
from skill_evals.harnesses.registry import open_harness
from skill_evals.records import ARMS
from skill_evals.reports.exports.folders import hashed_name, numbered, safe_name, write_json
from skill_evals.reports.text import interval, printable
from skill_evals.store.store import LostBlobError, Store
from skill_evals.store.trees import get_tree
from skill_evals.traces.trace import FileChange
from skill_evals.trials.record import Trial, load_trial
from skill_evals.trials.tracing import read_trace
from skill_evals.verdicts import scores
from skill_evals.verdicts.evaluation import gaps
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, TrialResult

Json = dict[str, Any]
# Each figure of a run that is summarised, and the form of its delta.
_FIGURES = {"pass_rate": "+.2f", "time_seconds": "+.1f", "tokens": "+.0f"}

MOST_FILES = 100
ANSWER, NOTES = "answer.md", "notes.txt"
# The viewer hides the first three, and a SKILL.md would make the folder a skill.
_RESERVED = ("transcript.md", "user_notes.md", "metrics.json", "skill.md", ANSWER, NOTES)
# skill-creator's viewer puts text inside a script element as it is, where these tags would act.
_SCRIPT_TAG = r"(?i)<(?=/?script)"


def write_workspaces(store: Store, results: Sequence[Recorded], into: Path) -> list[Path]:
    """One for each result that has tasks."""
    with_tasks = [result for result in results if _tasks(result)]
    if not with_tasks:
        raise InputError(
            "a workspace holds tasks, and these results have only triggers",
            "export them with --format atif, csv or parquet",
        )
    return [_write_workspace(store, result, into) for result in with_tasks]


def _tasks(result: Recorded) -> list[CaseResult]:
    return [case for case in result.evaluation.measurement.cases if case.kind == "task"]


def _write_workspace(store: Store, result: Recorded, into: Path) -> Path:
    measurement, tasks = result.evaluation.measurement, _tasks(result)
    paired = {case.id for case in scores.paired_tasks(measurement)}
    parent = into / f"{safe_name(measurement.skill)}-workspace" / safe_name(measurement.target)
    runs: list[Json] = []
    with numbered(parent, "iteration") as export:
        for number, case in zip(_numbers(tasks), tasks, strict=True):
            folder = export.folder / case_folder(case.id)
            runs += _write_case(folder, store, case, number, compared=case.id in paired)
        write_json(export.folder / "benchmark.json", _benchmark(result, runs))
        write_json(export.folder / RUN_IDS_FILE, run_ids(measurement))
    return export.folder


def _numbers(tasks: list[CaseResult]) -> list[int]:
    """The viewer wants numbers: the cases' own ids where they all are, else their places."""
    own = [int(c.id) for c in tasks if c.id.isdecimal() and len(c.id) < 10]
    return own if len(set(own)) == len(tasks) else list(range(1, len(tasks) + 1))


def _write_case(
    folder: Path, store: Store, case: CaseResult, number: int, *, compared: bool
) -> Iterator[Json]:
    named = {"eval_id": number, "eval_name": _for_viewer(case.id)}
    texts = dict.fromkeys(_for_viewer(g.text) for trial in case.trials for g in trial.grades)
    metadata = named | {"prompt": _for_viewer(case.prompt), "assertions": list(texts)}
    # The aggregator looks in the first of these, and the viewer in the others.
    for place in (folder, *(folder / arm for arm in ARMS if case.arm(arm))):
        write_json(place / "eval_metadata.json", metadata)
    # Even a trial that never ran gets its folder: the aggregator takes the first arm in which
    # it finds one for the skill's, and would otherwise turn its delta round.
    for trial in case.trials:
        run = folder / trial.arm / f"run-{trial.repeat}"
        score = scores.task_score(trial) if compared else None
        stored = load_trial(store, trial.id) if trial.id else None
        _write_outputs(run / "outputs", store, stored, list(_notes(trial, score)))
        tokens = trial.tokens.total if trial.tokens else None
        if trial.seconds is not None:
            timing = {
                "total_tokens": tokens,
                "duration_ms": round(trial.seconds * 1000),
                "total_duration_seconds": trial.seconds,
            }
            write_json(run / "timing.json", _known(timing))
        if score is not None:
            grading = _grading(trial, score)
            write_json(run / "grading.json", grading)
            yield named | {
                "configuration": trial.arm,
                "run_number": trial.repeat,
                "result": _known(
                    grading["summary"] | {"time_seconds": trial.seconds, "tokens": tokens}
                ),
                "expectations": grading["expectations"],
            }


def _grading(trial: TrialResult, score: float) -> Json:
    graded = [(g.text, g.passed, g.evidence) for g in trial.grades if scores.is_scored(g)]
    if trial.limit:
        graded = [("Finishes within its limits", False, f"It used up its {trial.limit} limit.")]
    elif trial.refusal:
        graded = [("The provider does not refuse", False, trial.refusal)]
    listed = [
        # The viewer also puts evidence in an attribute, with its quotation marks as they are.
        {
            "text": _for_viewer(text),
            "passed": bool(passed),
            "evidence": _for_viewer(why).replace('"', "'"),
        }
        for text, passed, why in graded
    ]
    passes = sum(bool(passed) for _, passed, _ in graded)
    counts = {"passed": passes, "failed": len(graded) - passes, "total": len(graded)}
    summary = counts | {"pass_rate": score}
    return {"assertion_results": listed, "expectations": listed, "summary": summary}


def _notes(trial: TrialResult, score: float | None) -> Iterator[str]:
    if trial.status == "missing":
        yield "Not scored: this trial has not been run."
    elif trial.status == "error":
        yield f"Not scored: an error that is not the agent's doing. {trial.error}"
    elif score is None:
        yield "Not scored: a check is undecided, or the case has no score in both arms to compare."
    for grade in trial.grades:
        if score is None or not scores.is_scored(grade):
            outcome = {True: "passed", False: "failed", None: "undecided"}[grade.passed]
            yield f"Outside the score, {outcome}: {grade.text} ({grade.evidence})"


def _benchmark(result: Recorded, runs: list[Json]) -> Json:
    evaluation, measurement = result.evaluation, result.evaluation.measurement
    summary: dict[str, Json] = {arm: {} for arm in ARMS} | {"delta": {}}
    for figure, form in _FIGURES.items():
        arms = [[r["result"].get(figure) for r in runs if r["configuration"] == a] for a in ARMS]
        whole = {arm: v for arm, v in zip(ARMS, arms, strict=True) if v and None not in v}
        for arm, values in whole.items():
            summary[arm][figure] = _spread(values)
        if evaluation.lift and len(whole) == len(ARMS):
            change = round(fmean(whole["with_skill"]) - fmean(whole["without_skill"]), 9) + 0.0
            summary["delta"][figure] = format(change, form)
    lift = f", {interval(evaluation.lift, ' points')}" if evaluation.lift else ""
    notes = [f"Verdict: {evaluation.verdict or 'none'}{lift}", *gaps(measurement)]
    metadata = {
        "skill_name": _for_viewer(measurement.skill),
        "skill_path": _for_viewer(measurement.path),
        "executor_model": _for_viewer(measurement.target),
        "timestamp": result.at.replace(microsecond=0),
        "evals_run": list(dict.fromkeys(run["eval_id"] for run in runs)),
        "runs_per_configuration": measurement.runs,
    }
    return {
        "metadata": metadata,
        "runs": runs,
        "run_summary": summary,
        "notes": list(map(_for_viewer, notes)),
    }


def _spread(values: list[float]) -> Json:
    deviation = stdev(values) if len(values) > 1 else 0.0
    return {"mean": fmean(values), "stddev": deviation, "min": min(values), "max": max(values)}


def _known(figures: Json) -> Json:
    return {name: value for name, value in figures.items() if value is not None}


def _for_viewer(text: str) -> str:
    return re.sub(_SCRIPT_TAG, r"<\\", text)


def _write_outputs(folder: Path, store: Store, trial: Trial | None, notes: Sequence[str]) -> None:
    folder.mkdir(parents=True)
    lines = list(notes)
    try:
        if trial:
            trace = read_trace(store, trial, open_harness(trial.target))
            (folder / ANSWER).write_text(_for_viewer(trace.answer), "utf-8")
            lines += _write_files(folder, store, trial, trace.files_changed)
    except LostBlobError:
        lines.append("Some of this trial's output was pruned from the store, or is damaged.")
    if lines:
        (folder / NOTES).write_text(_for_viewer(printable("\n".join([*lines, ""]))), "utf-8")


def _write_files(
    folder: Path, store: Store, trial: Trial, changes: Sequence[FileChange]
) -> Iterator[str]:
    """Side by side, since the viewer looks in no subfolder. Yields what the names do not say."""
    after, taken = get_tree(store, trial.after), set(_RESERVED)
    shallow_first = sorted((change.path for change in changes), key=lambda path: path.count("/"))
    for path in shallow_first[:MOST_FILES]:
        if path not in after:
            yield f"{path} was deleted"
        elif after[path].left_out:
            yield f"{path} was not kept: {after[path].left_out}"
        elif not store.has_blob(after[path].blob):
            yield f"{path} was pruned from the store, or is damaged"
        elif after[path].kind == "link":
            target = store.read_blob(after[path].blob).decode(errors="replace")
            yield f"{path} is a link to {target}"
        else:
            content = store.read_blob(after[path].blob)
            name = safe_name(path.replace("/", "__"))
            if re.search(_SCRIPT_TAG.encode(), content):
                name += ".download"
            while name.casefold() in taken:
                name = hashed_name(name, path)
            taken.add(name.casefold())
            (folder / name).write_bytes(content)
            if name != path:
                yield f"{path} is here as {name}"
    if rest := len(shallow_first[MOST_FILES:]):
        yield f"Changed files that are not here: {rest}. See `skill-evals show {trial.id[:8]}`."
