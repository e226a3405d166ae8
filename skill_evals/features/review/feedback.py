"""Reviewers' notes on trials and marks on grades, kept in the store. Saving only ever adds."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from msgspec import Meta

from skill_evals.records import Arm, Record, digest
from skill_evals.store.store import Store, sharded
from skill_evals.verdicts.measurement import Measurement

# Written beside an exported workspace: `run_ids` as JSON. With it, feedback on that workspace
# still finds its trials after the skill has been edited and run again.
RUN_IDS_FILE = "trials.json"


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
