"""Measures a judge against reviewers' marks. It changes no grade."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from skill_evals.features.review.agreement import Agreement, agreement
from skill_evals.features.review.asking import evidence_to_show
from skill_evals.features.review.feedback import Mark, load_feedback
from skill_evals.grading.base import Finding, JudgedCheck
from skill_evals.grading.judge import Judge
from skill_evals.grading.registry import build_check
from skill_evals.planning.plan import load_plan
from skill_evals.records import Record
from skill_evals.runner.bench import Bench
from skill_evals.store.store import LostBlobError, Store
from skill_evals.trials.record import load_trial
from skill_evals.trials.spending import HaltedError
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import Grade, Measurement

PROGRESS_EVERY = 10

log = logging.getLogger(__name__)


class Marked(NamedTuple):
    """A marked check, with the latest grade that each judge gave it."""

    mark: Mark
    measurement: Measurement
    case: str
    text: str
    grades: dict[str, Grade]


class Judgement(Record, frozen=True):
    """`truth` is the reviewer's word, and `passed` the judge's."""

    skill: str
    case: str
    trial: str
    check: str
    truth: bool
    passed: bool | None
    evidence: str


class Calibration(Record, frozen=True):
    judge: str
    judgements: tuple[Judgement, ...]

    @property
    def agreement(self) -> Agreement:
        return agreement((one.truth, one.passed) for one in self.judgements)

    @property
    def disagreements(self) -> list[Judgement]:
        """False passes first: they are what ships a bad skill."""
        wrong = [one for one in self.judgements if one.passed not in (one.truth, None)]
        return sorted(wrong, key=lambda one: one.truth)

    @property
    def unanswered(self) -> list[Judgement]:
        return [one for one in self.judgements if one.passed is None]


def marked_checks(store: Store, results: Sequence[Recorded]) -> list[Marked]:
    """Marks on deterministic checks say nothing of a judge, and are left out."""
    marks = {(mark.trial, mark.check): mark for mark in load_feedback(store).marks}
    found: dict[Mark, Marked] = {}
    for measurement in (result.evaluation.measurement for result in results):
        for case in measurement.cases:
            for trial, grade in ((t, grade) for t in case.trials for grade in t.grades):
                mark = marks.get((trial.id or "", grade.check))
                if mark and grade.judge and grade.passed is not None:
                    earlier = found[mark].grades if mark in found else {}
                    grades = earlier | {grade.judge: grade}
                    found[mark] = Marked(mark, measurement, case.id, grade.text, grades)
    return list(found.values())


def as_graded(marked: Sequence[Marked]) -> list[Calibration]:
    """Each judge that has graded marked checks, on those. Asks nothing."""
    by_judge: defaultdict[str, list[Judgement]] = defaultdict(list)
    for one in marked:
        for judge, grade in one.grades.items():
            by_judge[judge].append(_judgement(one, Finding(grade.passed, grade.evidence)))
    return [Calibration(judge, tuple(judgements)) for judge, judgements in by_judge.items()]


def ask_judge(bench: Bench, marked: Sequence[Marked]) -> Calibration:
    """The questions are those that `run` puts, so neither pays again for the other's answers."""
    judge = bench.judge()
    asked = [bench.pool.submit(partial(_grade, bench, judge, one)) for one in marked]
    judgements = []
    for one, future in zip(marked, asked, strict=True):
        judgements.append(_judgement(one, future.result()))
        if len(judgements) % PROGRESS_EVERY == 0:
            log.info("%d of %d marked checks done", len(judgements), len(marked))
    return Calibration(str(judge.harness.target), tuple(judgements))


def _grade(bench: Bench, judge: Judge, marked: Marked) -> Finding:
    store = bench.store
    plan, trial = load_plan(store, marked.measurement.plan), load_trial(store, marked.mark.trial)
    if plan is None or trial is None:
        return Finding(None, "its trial or plan is no longer in the store")
    case = next(case for case in plan.cases if case.id == marked.case)
    planned = next(check for check in case.checks if check.key == marked.mark.check)
    check = build_check(planned.check)
    assert isinstance(check, JudgedCheck)
    try:
        evidence = evidence_to_show(bench, trial, plan.skill)
        blind = not planned.depends_on_arm
        return judge.grade(check, evidence, case.plain_prompts, trial.installed, blind=blind)
    except LostBlobError:
        return Finding(None, "the trial's output was pruned or damaged")
    except HaltedError as error:
        return Finding(None, str(error))


def _judgement(marked: Marked, found: Finding) -> Judgement:
    place = (marked.measurement.skill, marked.case, marked.mark.trial, marked.text)
    return Judgement(*place, marked.mark.truth, found.passed, found.evidence)
