"""What is wrong on the shown cases, and which part of the skill the diagnosis points to."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.features.improve.outcome import Part
from skill_evals.features.improve.pasting import Pasting
from skill_evals.features.review.diagnosis import Diagnosis, diagnose, stored_diagnosis
from skill_evals.features.review.feedback import Mark, joined, load_feedback
from skill_evals.features.review.opinions import failed_grades
from skill_evals.records import Record
from skill_evals.runner.bench import Bench
from skill_evals.store.store import Store
from skill_evals.trials.record import is_whole, load_trial
from skill_evals.verdicts import history
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult


@dataclass(frozen=True)
class Fault:
    case: CaseResult
    trial: TrialResult
    diagnosis: Diagnosis


class Reviews(Record, frozen=True):
    """By the id of a shown case, from its trials with any version of the skill."""

    notes: dict[str, str]
    marks: dict[str, list[Mark]]


@dataclass
class Faults:
    description: list[Fault] = field(default_factory=list)
    body: list[Fault] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)

    def of(self, part: Part) -> list[Fault]:
        """Those that fail most often come first."""
        found = self.description if part == "description" else self.body
        return sorted(found, key=lambda f: (-f.diagnosis.failed / f.diagnosis.done, f.case.key))


def reviews_of(store: Store, shown: Measurement, pasting: Pasting) -> Reviews:
    feedback = load_feedback(store)
    results = history.history(store, shown.skill) if feedback.notes or feedback.marks else []
    ids = {case.key: case.id for case in shown.cases}
    case_of = {
        trial.id: ids[case.key]
        for measurement in (shown, *(result.evaluation.measurement for result in results))
        for case in measurement.cases
        if case.key in ids
        for trial in case.trials
    }
    notes, marks = defaultdict(list), defaultdict(list)
    for trial, note in sorted(feedback.notes.items()):
        if trial in case_of:
            notes[case_of[trial]].append(note)
    for mark in feedback.marks:
        if mark.trial in case_of:
            marks[case_of[mark.trial]].append(mark)
    safe = {case: pasting.without_held_out(joined(found)) for case, found in notes.items()}
    return Reviews({case: note for case, note in safe.items() if note}, dict(marks))


def find_faults(bench: Bench, shown: Measurement, reviews: Reviews, *, ask: bool) -> Faults:
    """If `ask`, a model says whether the body or a check is at fault; else checks are trusted.
    Raises SetupError where it gives no answer."""
    faults, cases = Faults(), {case.id: case for case in shown.cases}
    for found in diagnose(bench, shown) if ask else stored_diagnosis(bench.store, shown):
        case = cases[found.case]
        if found.bucket == "environment":
            faults.set_aside[case.id] = f"the skill is not at fault. {found.evidence}"
            continue
        trial = next(trial for trial in case.trials if trial.id == found.trial)
        if ask and found.bucket == "undecided" and can_be_read(bench.store, trial):
            raise SetupError(f"no model said what is at fault in {case.id}")
        if not ask or found.bucket == "eval":
            found = replace(found, opinion="", opinion_of=None)
        marks = reviews.marks.get(case.id, ())
        doubted = ask and found.bucket == "eval" and case.id not in reviews.notes
        if found.bucket == "description":
            faults.description.append(Fault(case, trial, found))
        elif found.bucket == "elsewhere" or not trial.loaded:
            faults.set_aside[case.id] = f"the skill is not at fault. {found.evidence}"
        elif _all_marked(trial, [m for m in marks if m.trial == trial.id], should_pass=True):
            faults.set_aside[case.id] = "a reviewer marked its failed checks as wrong"
        elif doubted and not _all_marked(trial, marks, should_pass=False):
            faults.set_aside[case.id] = (
                "a model blames the check, not the skill; if the check is right, use --trust-checks"
            )
        else:
            faults.body.append(Fault(case, trial, found))
    return faults


def can_be_read(store: Store, trial: TrialResult) -> bool:
    """Not once its output is pruned."""
    stored = load_trial(store, trial.id or "")
    return stored is not None and is_whole(store, stored)


def _all_marked(trial: TrialResult, marks: Collection[Mark], *, should_pass: bool) -> bool:
    failed = {grade.check for grade in failed_grades(trial)}
    marked = {mark.check for mark in marks if not mark.passed and mark.truth == should_pass}
    return bool(failed) and failed <= marked
