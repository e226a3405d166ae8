"""feedback.json in its two known shapes: a list of reviews, and a map from case folder to text."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from skill_evals.documents import DocumentError, convert, read_json
from skill_evals.errors import InputError
from skill_evals.features.review import feedback as kept
from skill_evals.features.review.feedback import Feedback, Mark
from skill_evals.records import Record
from skill_evals.store.store import Store
from skill_evals.trials.record import load_trial
from skill_evals.verdicts.measurement import Measurement

_SHAPES = '{"reviews": [{"run_id": "…", "feedback": "…"}]} or {"eval-1": "…"}'


class _Review(Record, frozen=True):
    """`trial` and `output` are our additions, and mean what they do in a Mark."""

    run_id: str
    feedback: str | None
    trial: str = ""
    output: str = ""


class _Reviews(Record, frozen=True):
    reviews: tuple[_Review, ...]
    marks: tuple[Mark, ...] = ()


class Imported(NamedTuple):
    notes: int
    marks: int
    # Run ids and trial ids that name nothing in the store.
    unmatched: list[str]


def import_feedback(store: Store, path: Path, measurements: Sequence[Measurement]) -> Imported:
    """Adds the file's notes and marks to the store. Its run ids are those of the exported
    workspace that it lies in, or else of `measurements`."""
    written = _read(path)
    beside = path.with_name(kept.RUN_IDS_FILE)
    runs = [kept.run_ids(measurement) for measurement in measurements]
    if beside.is_file():
        runs = [convert(read_json(beside), dict[str, str], str(beside))]
    said = kept.load_feedback(store).notes
    notes: dict[str, str] = {}
    marks = tuple(mark for mark in written.marks if _is_stored(store, mark.trial, mark.output))
    count, unmatched = 0, [mark.trial for mark in written.marks if mark not in marks]
    for review in written.reviews:
        if parts := kept.paragraphs(review.feedback or ""):
            trials = [review.trial] if review.trial else _named(review.run_id, runs, path)
            if not trials or not _is_stored(store, trials[0], review.output):
                unmatched.append(review.run_id)
                continue
            # A case's text is its trials' notes put together; those stay where they are.
            old = {part for trial in trials for part in kept.paragraphs(said.get(trial, ""))}
            new = [part for part in parts if part not in old]
            notes[trials[0]] = kept.joined([notes.get(trials[0], ""), *new])
            count += 1
    kept.save_feedback(store, Feedback(notes, marks))
    return Imported(count, len(marks), list(dict.fromkeys(unmatched)))


def as_reviews(store: Store, measurements: Sequence[Measurement]) -> dict[str, Any]:
    """skill-creator's shape, with our trial ids and marks added."""
    feedback = kept.load_feedback(store, withdrawn=True)
    runs = {trial: run for one in measurements for run, trial in kept.run_ids(one).items()}
    now = datetime.now(UTC).replace(microsecond=0)
    return {
        "reviews": [
            {"run_id": run, "feedback": feedback.notes[trial], "timestamp": now}
            | {"trial": trial, "output": _output(store, trial)}
            for trial, run in runs.items()
            if trial in feedback.notes
        ],
        "marks": [mark for mark in feedback.marks if mark.trial in runs],
        "status": "complete",
    }


def as_map(store: Store, measurement: Measurement) -> dict[str, str]:
    """The agentskills.io shape: one text a case, empty where nobody objected, and no marks."""
    notes = kept.load_feedback(store).notes
    return {
        kept.case_folder(case.id): kept.joined(
            notes.get(trial.id or "", "") for trial in case.trials
        )
        for case in measurement.cases
    }


def _output(store: Store, trial_id: str) -> str:
    trial = load_trial(store, trial_id) if re.fullmatch("[0-9a-f]{64}", trial_id) else None
    return trial.raw if trial else ""


def _is_stored(store: Store, trial_id: str, output: str) -> bool:
    own = _output(store, trial_id)
    return bool(own) and output in ("", own)


def _read(path: Path) -> _Reviews:
    document = read_json(path)
    if isinstance(document, dict) and "reviews" in document:
        return convert(document, _Reviews, str(path))
    if isinstance(document, dict) and all(isinstance(v, str | None) for v in document.values()):
        return _Reviews(tuple(_Review(name, text) for name, text in document.items()))
    raise DocumentError(path, "not a feedback file", f"it should hold {_SHAPES}")


def _named(name: str, runs: Sequence[dict[str, str]], path: Path) -> list[str]:
    """The trials of a run, an arm or a whole case. The first with the skill comes first."""
    wanted = name.strip().strip("/").replace("/", "-").casefold()

    def is_named(run: str) -> bool:
        arm = run.rpartition("-run-")[0]
        return wanted in (run, arm, arm.rpartition("-")[0])

    found = [[trial for run, trial in one.items() if is_named(run.casefold())] for one in runs]
    if sum(map(bool, found)) > 1:
        raise InputError(
            f'{path}: "{name}" is in more than one evaluation',
            "say which with the skill's path and --target",
        )
    return next(filter(None, found), [])
