"""`calibrate`: a judge's agreement with reviewers' marks. It changes no grade."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import msgspec

from skill_evals.features.review.feedback import Mark, load_feedback
from skill_evals.features.review.opinions import evidence_to_show
from skill_evals.grading.base import Finding, JudgedCheck
from skill_evals.grading.judge import Judge
from skill_evals.grading.registry import build_check
from skill_evals.harnesses.base import Harness
from skill_evals.planning.plan import load_plan
from skill_evals.records import Record
from skill_evals.reports.text import UNKNOWN, columns, dollars, one_line, paid_by, percent
from skill_evals.runner.bench import Bench
from skill_evals.store.store import LostBlobError, Store
from skill_evals.trials.record import load_trial
from skill_evals.trials.spending import ESTIMATES, HaltedError
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import Grade, Measurement
from skill_evals.verdicts.statistics import CONFIDENCE, Interval

PROGRESS_EVERY = 10

log = logging.getLogger(__name__)


class Agreement(Record, frozen=True):
    """A question that the judge left unanswered is counted, and is in no figure."""

    true_passes: int
    true_fails: int
    false_passes: int
    false_fails: int
    unanswered: int

    @property
    def agreed(self) -> int:
        return self.true_passes + self.true_fails

    @property
    def should_pass(self) -> int:
        return self.true_passes + self.false_fails

    @property
    def should_fail(self) -> int:
        return self.true_fails + self.false_passes

    @property
    def answered(self) -> int:
        return self.should_pass + self.should_fail

    @property
    def share(self) -> Interval | None:
        """The share that agree, with Wilson's 95% interval."""
        if not self.answered:
            return None
        count, agreed = self.answered, self.agreed
        z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
        centre = (agreed + z * z / 2) / (count + z * z)
        margin = z * math.sqrt(agreed * (count - agreed) / count + z * z / 4) / (count + z * z)
        return Interval(
            agreed / count, round(centre - margin, 12) + 0.0, round(centre + margin, 12)
        )

    @property
    def kappa(self) -> float | None:
        """Cohen's. Undefined where the truth and the judge both say one thing throughout."""
        count, passes = self.answered, self.true_passes + self.false_passes
        by_chance = passes * self.should_pass + (count - passes) * self.should_fail
        if by_chance == count * count:
            return None
        return (self.agreed * count - by_chance) / (count * count - by_chance)


def agreement(pairs: Iterable[tuple[bool, bool | None]]) -> Agreement:
    """Each pair is the truth, and what the judge said."""
    seen = Counter(pairs)
    return Agreement(
        true_passes=seen[True, True],
        true_fails=seen[False, False],
        false_passes=seen[False, True],
        false_fails=seen[True, False],
        unanswered=seen[True, None] + seen[False, None],
    )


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
    """Marks on deterministic checks say nothing of a judge, and are left out. Where several
    reviewers marked a check, the latest mark counts."""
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


def unjudged_lines(marks: Iterable[Mark], results: Sequence[Recorded]) -> Iterator[str]:
    """Says so if some of `marks` are of no use in calibration."""
    cases = (case for result in results for case in result.evaluation.measurement.cases)
    plain = {(t.id, g.check) for c in cases for t in c.trials for g in t.grades if not g.judge}
    if count := sum(mark.right is not None and (mark.trial, mark.check) in plain for mark in marks):
        yield (
            f"note: `calibrate` leaves out {counted(count, 'mark')} on checks that no judge "
            "grades; where such a check is wrong, edit it"
        )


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


def agreement_lines(rows: Mapping[str, Agreement]) -> list[str]:
    header = ["", "agree", "95% interval", "kappa", "false passes", "false fails", "unanswered"]
    cells = [[one_line(name), *_cells(found)] for name, found in rows.items()]
    return columns([header, *cells], right=range(1, len(header)))


def _agreement_json(found: Agreement) -> dict[str, Any]:
    figures = {"agreement": msgspec.to_builtins(found.share), "kappa": found.kappa}
    return figures | msgspec.structs.asdict(found)


def _cells(found: Agreement) -> list[str]:
    share = found.share
    return [
        f"{found.agreed}/{found.answered}, {percent(share.estimate)}" if share else UNKNOWN,
        f"{percent(share.low)} to {percent(share.high)}" if share else UNKNOWN,
        "undefined" if found.kappa is None else f"{found.kappa:.2f}",
        f"{found.false_passes}/{found.should_fail}",
        f"{found.false_fails}/{found.should_pass}",
        str(found.unanswered),
    ]


def plan_line(judge: Harness, questions: int) -> str:
    each = ESTIMATES["judge"]
    cost = f", about {dollars(questions * each)} at an assumed ${each:.2f} each"
    calls, payer = counted(questions, "judge call"), paid_by(judge.login().description)
    return one_line(f"{judge.target}: up to {calls}{'' if judge.free else cost}; {payer}", 400)


def calibration_lines(found: Sequence[Calibration]) -> Iterator[str]:
    yield from agreement_lines({one.judge: one.agreement for one in found})
    for calibration in found:
        if details := list(_details(calibration)):
            yield from ("", one_line(calibration.judge), *details)


def calibration_json(found: Sequence[Calibration]) -> dict[str, Any]:
    return {
        "judges": [
            {"judge": one.judge}
            | _agreement_json(one.agreement)
            | {"disagreements": msgspec.to_builtins(one.disagreements)}
            | {"no_answer": msgspec.to_builtins(one.unanswered)}
            for one in found
        ]
    }


def _details(calibration: Calibration) -> Iterator[str]:
    found = calibration.agreement
    if found.answered and found.kappa is None:
        yield "  kappa is undefined: the marks and the judge have only passes, or only fails"
    for one in calibration.disagreements:
        fault = "false pass" if one.passed else "false fail"
        yield f"  {fault}  {one_line(f'{one.skill}, {one.case}: {one.check}')}"
        yield f"              the judge: {one_line(one.evidence)}"
        yield f"              skill-evals show {one.trial[:8]}"
    for why, count in Counter(one.evidence for one in calibration.unanswered).items():
        yield f"  {count} unanswered: {one_line(why, 400)}"
