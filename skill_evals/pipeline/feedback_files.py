"""feedback.json in its two known shapes: a list of reviews, and a map from case folder to text."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from skill_evals.benchmark.measurement import Measurement
from skill_evals.documents import DocumentError, convert, read_json
from skill_evals.errors import InputError
from skill_evals.pipeline import feedback as kept
from skill_evals.pipeline.feedback import Feedback, Mark
from skill_evals.records import Record
from skill_evals.store.store import Store

_SHAPES = '{"reviews": [{"run_id": "…", "feedback": "…"}]} or {"eval-1": "…"}'


class _Review(Record, frozen=True):
    """`trial` is our addition, and needs no result to be understood."""

    run_id: str
    feedback: str | None
    trial: str = ""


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
    known = {name.rpartition("/")[2] for name in store.names("trials")}
    said = kept.load_feedback(store).notes
    notes: dict[str, str] = {}
    count, unmatched = 0, [mark.trial for mark in written.marks if mark.trial not in known]
    for review in written.reviews:
        if parts := kept.paragraphs(review.feedback or ""):
            trials = [review.trial] if review.trial else _named(review.run_id, runs, path)
            if not trials or trials[0] not in known:
                unmatched.append(review.run_id)
                continue
            # A case's text is its trials' notes put together; those stay where they are.
            old = {part for trial in trials for part in kept.paragraphs(said.get(trial, ""))}
            new = [part for part in parts if part not in old]
            notes[trials[0]] = kept.joined([notes.get(trials[0], ""), *new])
            count += 1
    marks = tuple(mark for mark in written.marks if mark.trial in known)
    kept.save_feedback(store, Feedback(notes, marks))
    return Imported(count, len(marks), list(dict.fromkeys(unmatched)))


def as_reviews(feedback: Feedback, measurements: Sequence[Measurement]) -> dict[str, Any]:
    """skill-creator's shape, with our trial ids and marks added."""
    runs = {trial: run for one in measurements for run, trial in kept.run_ids(one).items()}
    now = datetime.now(UTC).replace(microsecond=0)
    return {
        "reviews": [
            {"run_id": run, "feedback": feedback.notes[trial], "timestamp": now, "trial": trial}
            for trial, run in runs.items()
            if trial in feedback.notes
        ],
        "marks": [mark for mark in feedback.marks if mark.trial in runs],
        "status": "complete",
    }


def as_map(feedback: Feedback, measurement: Measurement) -> dict[str, str]:
    """The agentskills.io shape: one text a case, empty where nobody objected, and no marks."""
    return {
        kept.case_folder(case.id): kept.joined(
            feedback.notes.get(trial.id or "", "") for trial in case.trials
        )
        for case in measurement.cases
    }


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
