"""Reviewers' notes on trials and marks on grades, kept in the store.

Saving only ever adds. A reviewer's latest word replaces their own earlier one, and nobody else's.
"""

import re
from collections import defaultdict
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

_Time = Annotated[datetime, Meta(tz=True)]


class Mark(Record, frozen=True):
    """Whether a reviewer found the grade `passed` right. `check` is `Grade.check`.
    `right` is None where a mark was taken back."""

    trial: str
    check: str
    passed: bool
    right: bool | None
    at: _Time
    # `Trial.raw`, where known. Another store gives the same id to its own draw of a trial.
    output: str = ""
    # The reviewer: an id that their browser drew. Empty up to 0.3.0.
    by: str = ""

    @property
    def truth(self) -> bool:
        """Whether the check should pass, whatever it is graded now."""
        return self.passed == self.right


class Note(Record, frozen=True):
    """One reviewer's whole note on a trial, empty where they deleted it. `by` is as in a Mark, or
    stands for the file that another tool wrote."""

    trial: str
    text: str
    by: str
    at: _Time
    # The unsigned note that this was edited from.
    replaces: str = ""


class Feedback(Record, frozen=True):
    """`unsigned` are notes by trial id. Marks are in the order that they were made."""

    unsigned: dict[str, str] = {}
    marks: tuple[Mark, ...] = ()
    signed: tuple[Note, ...] = ()

    def mark(self, trial: str, check: str) -> Mark | None:
        """The latest of any reviewer."""
        return next((m for m in self.marks[::-1] if (m.trial, m.check) == (trial, check)), None)

    @property
    def notes(self) -> dict[str, str]:
        """By trial id, what all reviewers wrote."""
        found = defaultdict(list, {trial: [note] for trial, note in self.unsigned.items()})
        for note in self.signed:
            found[note.trial] += filter(None, [note.text])
        return {trial: "\n\n".join(dict.fromkeys(said)) for trial, said in found.items() if said}


class _Kept(Record, frozen=True):
    """All that was ever said of one trial."""

    note: str = ""
    marks: tuple[Mark, ...] = ()
    signed: tuple[Note, ...] = ()


def load_feedback(store: Store, *, withdrawn: bool = False) -> Feedback:
    """Each reviewer's latest notes and marks; if `withdrawn`, those taken back too."""
    unsigned: dict[str, str] = {}
    marks: dict[tuple[str, ...], Mark] = {}
    signed: dict[tuple[str, ...], Note] = {}
    for name in store.names("feedback"):
        kept = store.get(name, _Kept) or _Kept()
        marks |= {(m.trial, m.check, m.by): m for m in sorted(kept.marks, key=lambda m: m.at)}
        signed |= {(n.trial, n.by): n for n in sorted(kept.signed, key=lambda n: n.at)}
        edited = {part for note in kept.signed for part in paragraphs(note.replaces)}
        if note := joined(part for part in paragraphs(kept.note) if part not in edited):
            unsigned[name.rpartition("/")[2]] = note
    standing = (mark for mark in marks.values() if withdrawn or mark.right is not None)
    return Feedback(
        unsigned,
        tuple(sorted(standing, key=lambda mark: mark.at)),
        tuple(note for note in signed.values() if withdrawn or note.text),
    )


def save_feedback(store: Store, feedback: Feedback) -> None:
    """An unsigned note is joined to the one that is there. Saving again changes nothing."""
    store.create()
    with store.lock(digest("feedback")):
        said: list[Mark | Note] = [*feedback.marks, *feedback.signed]
        for trial in {*feedback.unsigned, *(one.trial for one in said)}:
            name = sharded("feedback", trial)
            old = store.get(name, _Kept) or _Kept()
            marks = dict.fromkeys([*old.marks, *(m for m in feedback.marks if m.trial == trial)])
            signed = dict.fromkeys([*old.signed, *(n for n in feedback.signed if n.trial == trial)])
            note = joined([old.note, feedback.unsigned.get(trial, "")])
            store.put(name, _Kept(note, tuple(marks), tuple(signed)))


def paragraphs(note: str) -> list[str]:
    parts = re.split(r"\n\s*\n", note.replace("\r\n", "\n"))
    return [part.strip() for part in parts if part.strip()]


def joined(notes: Iterable[str]) -> str:
    """Each paragraph once."""
    return "\n\n".join(dict.fromkeys(part for note in notes for part in paragraphs(note)))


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
    """All but the first two are our additions, and mean what they do in a Mark or a Note."""

    run_id: str
    feedback: str | None
    trial: str = ""
    output: str = ""
    by: str = ""
    at: _Time | None = None
    replaces: str = ""


class _Reviews(Record, frozen=True):
    reviews: tuple[_Review, ...]
    marks: tuple[Mark, ...] = ()


class Imported(NamedTuple):
    notes: int
    marks: tuple[Mark, ...]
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
    marks = tuple(mark for mark in written.marks if _is_stored(store, mark.trial, mark.output))
    unmatched = [m.trial for m in written.marks if m not in marks and m.right is not None]
    kept, now, this_file = load_feedback(store), datetime.now(UTC), digest(str(path.resolve()))[:16]
    notes: dict[tuple[str, str], Note] = {}
    count = 0
    for review in written.reviews:
        parts = paragraphs(review.feedback or "")
        named = [[review.trial]] if review.trial else _named(review.run_id, runs)
        if parts and len(named) > 1:
            raise InputError(
                f'{path}: "{review.run_id}" is in more than one evaluation',
                "say which with the skill's path and --target",
            )
        if len(named) != 1 or not _is_stored(store, named[0][0], review.output):
            unmatched += [review.run_id] if parts else []
            continue
        count += bool(parts)
        trial, by = named[0][0], review.by or ("" if review.trial else this_file)
        if not review.by:  # It may be several notes put together; those stay where they are.
            others = _said_by_others(kept, named[0], by)
            parts = [part for part in parts if part not in others]
        earlier = paragraphs(notes[trial, by].text) if (trial, by) in notes else []
        text = "\n\n".join([*earlier, *parts])
        notes[trial, by] = Note(trial, text, by, review.at or now, review.replaces)
    standing = {(note.trial, note.by): note.text for note in kept.signed}
    unsigned = {note.trial: note.text for note in notes.values() if not note.by and note.text}
    signed = (
        note
        for place, note in notes.items()
        if note.by and (note.by != this_file or note.text != standing.get(place, ""))
    )
    save_feedback(store, Feedback(unsigned, marks, tuple(signed)))
    return Imported(count, marks, list(dict.fromkeys(unmatched)))


def _said_by_others(kept: Feedback, trials: Sequence[str], by: str) -> set[str]:
    """The paragraphs on `trials`, but for those of `by` on the first."""
    signed = (
        n.text for n in kept.signed if n.trial in trials and (n.trial, n.by) != (trials[0], by)
    )
    return set(paragraphs(joined([*(kept.unsigned.get(trial, "") for trial in trials), *signed])))


def as_reviews(store: Store, measurements: Sequence[Measurement]) -> dict[str, Any]:
    """skill-creator's shape, with our trial ids and marks added. A note that one reviewer wrote
    is signed, so that it can be corrected in the file."""
    feedback = load_feedback(store, withdrawn=True)
    runs = {trial: run for one in measurements for run, trial in run_ids(one).items()}
    now, texts = datetime.now(UTC).replace(microsecond=0), feedback.notes
    signatures = {(n.trial, n.text): {"by": n.by, "at": n.at} for n in feedback.signed}
    return {
        "reviews": [
            {"run_id": run, "feedback": texts[trial], "timestamp": now}
            | {"trial": trial, "output": _output(store, trial)}
            | signatures.get((trial, texts[trial]), {})
            for trial, run in runs.items()
            if trial in texts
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


def _named(name: str, runs: Sequence[dict[str, str]]) -> list[list[str]]:
    """For each evaluation that has it, the trials of a run, an arm or a whole case. The first with
    the skill comes first."""
    wanted = name.strip().strip("/").replace("/", "-").casefold()

    def is_named(run: str) -> bool:
        arm = run.rpartition("-run-")[0]
        return wanted in (run, arm, arm.rpartition("-")[0])

    found = [[trial for run, trial in one.items() if is_named(run.casefold())] for one in runs]
    return list(filter(None, found))
