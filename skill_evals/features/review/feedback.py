"""Reviewers' notes on trials and marks on grades, kept in the store. Saving only ever adds."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from skill_evals.documents import DocumentError, convert, read_json
from skill_evals.errors import InputError
from skill_evals.records import Arm, Record, digest
from skill_evals.store.store import Store, sharded
from skill_evals.trials.record import load_trial
from skill_evals.verdicts.measurement import Measurement

# Written beside an exported workspace: `run_ids` as JSON. With it, feedback on that workspace
# still finds its trials after the skill has been edited and run again.
RUN_IDS_FILE = "trials.json"

_SHAPES = '{"reviews": [{"run_id": "…", "feedback": "…"}]} or {"eval-1": "…"}'


class Mark(Record, frozen=True):
    """Whether a reviewer found the grade `passed` right. `check` is `Grade.check`.
    `right` is None where a mark was taken back."""

    trial: str
    check: str
    passed: bool
    right: bool | None
    at: Annotated[datetime, Meta(tz=True)]
    # `Trial.raw`, where known. Another store gives the same id to its own draw of a trial.
    output: str = ""

    @property
    def truth(self) -> bool:
        """Whether the check should pass, whatever it is graded now."""
        return self.passed == self.right


class Feedback(Record, frozen=True):
    """`notes` are by trial id."""

    notes: dict[str, str] = {}
    marks: tuple[Mark, ...] = ()

    def mark(self, trial: str, check: str) -> Mark | None:
        return next((m for m in self.marks if (m.trial, m.check) == (trial, check)), None)


class _Kept(Record, frozen=True):
    """All that was ever said of one trial."""

    note: str = ""
    marks: tuple[Mark, ...] = ()


def load_feedback(store: Store, *, withdrawn: bool = False) -> Feedback:
    """Every note, and the latest mark on each grade; if `withdrawn`, those taken back too."""
    kept = {name.rpartition("/")[2]: store.get(name, _Kept) for name in store.names("feedback")}
    marks = sorted((m for one in kept.values() if one for m in one.marks), key=lambda m: m.at)
    latest = {(mark.trial, mark.check): mark for mark in marks}
    return Feedback(
        {trial: one.note for trial, one in kept.items() if one and one.note},
        tuple(mark for mark in latest.values() if withdrawn or mark.right is not None),
    )


def save_feedback(store: Store, feedback: Feedback) -> None:
    """A note is joined to the one that is there. Saving the same again changes nothing."""
    store.create()
    with store.lock(digest("feedback")):
        for trial in {*feedback.notes, *(mark.trial for mark in feedback.marks)}:
            name = sharded("feedback", trial)
            old = store.get(name, _Kept) or _Kept()
            marks = dict.fromkeys([*old.marks, *(m for m in feedback.marks if m.trial == trial)])
            store.put(name, _Kept(joined([old.note, feedback.notes.get(trial, "")]), tuple(marks)))


def paragraphs(note: str) -> list[str]:
    parts = re.split(r"\n\s*\n", note.replace("\r\n", "\n"))
    return [part.strip() for part in parts if part.strip()]


def joined(notes: Iterable[str]) -> str:
    """Each paragraph once, and in its longest form where a reviewer went on typing."""
    found = list(dict.fromkeys(part for note in notes for part in paragraphs(note)))
    return "\n\n".join(p for p in found if not any(o != p and o.startswith(p) for o in found))


def case_folder(case: str) -> str:
    """A case's folder in an exported workspace."""
    safe = re.sub(r"[^\w.-]+", "-", case)[:60]
    return f"eval-{case}" if safe == case else f"eval-{safe}-{digest(case)[:6]}"


def run_id(case: str, arm: Arm, repeat: int) -> str:
    """The run folder `<case_folder>/<arm>/run-<repeat>`, with hyphens for its slashes."""
    return f"{case_folder(case)}-{arm}-run-{repeat}"


def run_ids(measurement: Measurement) -> dict[str, str]:
    """The trial behind each run id."""
    return {
        run_id(case.id, trial.arm, trial.repeat): trial.id
        for case in measurement.cases
        for trial in case.trials
        if trial.id
    }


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
    beside = path.with_name(RUN_IDS_FILE)
    runs = [run_ids(measurement) for measurement in measurements]
    if beside.is_file():
        runs = [convert(read_json(beside), dict[str, str], str(beside))]
    said = load_feedback(store).notes
    notes: dict[str, str] = {}
    marks = tuple(mark for mark in written.marks if _is_stored(store, mark.trial, mark.output))
    count, unmatched = 0, [mark.trial for mark in written.marks if mark not in marks]
    for review in written.reviews:
        if parts := paragraphs(review.feedback or ""):
            trials = [review.trial] if review.trial else _named(review.run_id, runs, path)
            if not trials or not _is_stored(store, trials[0], review.output):
                unmatched.append(review.run_id)
                continue
            # A case's text is its trials' notes put together; those stay where they are.
            old = {part for trial in trials for part in paragraphs(said.get(trial, ""))}
            new = [part for part in parts if part not in old]
            notes[trials[0]] = joined([notes.get(trials[0], ""), *new])
            count += 1
    save_feedback(store, Feedback(notes, marks))
    return Imported(count, len(marks), list(dict.fromkeys(unmatched)))


def as_reviews(store: Store, measurements: Sequence[Measurement]) -> dict[str, Any]:
    """skill-creator's shape, with our trial ids and marks added."""
    feedback = load_feedback(store, withdrawn=True)
    runs = {trial: run for one in measurements for run, trial in run_ids(one).items()}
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
    notes = load_feedback(store).notes
    return {
        case_folder(case.id): joined(notes.get(trial.id or "", "") for trial in case.trials)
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
