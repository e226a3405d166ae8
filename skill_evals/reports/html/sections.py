"""What the templates are given for one evaluation. Each part is worked out when first shown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from skill_evals.features.ablate.ablation import Ablation
from skill_evals.features.experiment import load_outcome
from skill_evals.features.fix import Fixes
from skill_evals.features.improve.outcome import Improvement
from skill_evals.features.review.diagnosis import Diagnosis, stored_diagnosis
from skill_evals.features.review.skill_text import ContextCost, context_cost, skill_text
from skill_evals.records import ARMS, Arm, digest
from skill_evals.store.store import Store
from skill_evals.verdicts import advice, history, scores
from skill_evals.verdicts.advice import Pattern
from skill_evals.verdicts.arms import failed_loads, is_right, taker
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, TrialResult
from skill_evals.verdicts.scores import Outcome

MOST_VERSIONS = 12
MOST_RESULTS_READ = 100

State = Literal["pass", "fail", "mixed", "unknown"]


@dataclass(frozen=True)
class Section:
    store: Store
    recorded: Recorded
    on_all_targets: Sequence[Evaluation]

    @property
    def evaluation(self) -> Evaluation:
        return self.recorded.evaluation

    @property
    def measurement(self) -> Measurement:
        return self.evaluation.measurement

    def anchor(self, *case: str) -> str:
        """The same in every report, so that a link outlives the next run."""
        return f"at{digest(self.evaluation.skill, self.evaluation.target, case)[:12]}"

    def link(self, case: str, repeat: int, arm: Arm, check: str = "") -> str:
        return f"#{self.anchor(case)}/{repeat}/{arm}" + (f"/{check[:12]}" if check else "")

    def link_to_trial(self, trial: str | None) -> str:
        return self._links.get(trial, "")

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        return stored_diagnosis(self.store, self.measurement)

    @cached_property
    def fixes(self) -> Fixes | None:
        """Only those of the failures that the page shows."""
        found = load_outcome(self.store, self.evaluation.skill, self.evaluation.target, Fixes)
        return found if found and found.tasks and found.plan == self.measurement.plan else None

    @cached_property
    def improvement(self) -> Improvement | None:
        return load_outcome(self.store, self.evaluation.skill, self.evaluation.target, Improvement)

    @cached_property
    def ablation(self) -> Ablation | None:
        return load_outcome(self.store, self.evaluation.skill, self.evaluation.target, Ablation)

    @cached_property
    def context(self) -> ContextCost | None:
        text = skill_text(self.store, self.measurement)
        return context_cost(text) if text else None

    @cached_property
    def versions(self) -> list[Recorded]:
        """The last result of each stretch of one version and sample, the oldest first. Earlier runs
        of only some cases are left out, since their lift is of another suite."""
        names = history.names(self.store, self.evaluation.skill, self.evaluation.target)
        found = [self.recorded]
        for name in reversed(names[-MOST_RESULTS_READ:]):
            if len(found) == MOST_VERSIONS:
                break
            if (earlier := self.store.get(name, Recorded)) and earlier.id != self.recorded.id:
                one, later = earlier.evaluation.measurement, found[-1].evaluation.measurement
                same = (one.version, one.setup, one.sample) == (
                    later.version,
                    later.setup,
                    later.sample,
                )
                if not one.partial and (later.partial or not same):
                    found.append(earlier)
        return found[::-1]

    @cached_property
    def _links(self) -> dict[str | None, str]:
        cases = self.measurement.cases
        return {
            t.id: self.link(case.id, t.repeat, t.arm) for case in cases for t in case.trials if t.id
        }


class Cell(NamedTuple):
    """One outcome for each repeat. `repeat` is the one to open: the first that did not pass."""

    outcomes: list[Outcome]
    repeat: int
    arm: Arm
    has_gap: bool

    @property
    def state(self) -> State:
        seen = set(self.outcomes)
        if {"pass", "fail"} <= seen:
            return "mixed"
        return "pass" if seen == {"pass"} else "fail" if "fail" in seen else "unknown"

    @property
    def words(self) -> str:
        names = {
            "pass": "passed",
            "fail": "failed",
            "error": "unknown",
            "missing": "not run",
            "refused": "open" if self.has_gap else "refused",
        }
        counts: Counter[str] = Counter(self.outcomes)
        return ", ".join(f"{counts[one]} {name}" for one, name in names.items() if counts[one])


class CheckRow(NamedTuple):
    grade: Grade
    cells: list[Cell | None]
    pattern: Pattern | None


class TaskRows(NamedTuple):
    case: CaseResult
    cells: list[Cell | None]
    checks: list[CheckRow]


class TriggerRow(NamedTuple):
    case: CaseResult
    cell: Cell | None
    right: bool | None
    # Other skills that loaded first, and why attempts to load this one failed.
    takers: Counter[str]
    failed_loads: list[str]


def task_rows(measurement: Measurement) -> list[TaskRows]:
    patterns = {(p.case, p.check): p.pattern for p in advice.check_patterns(measurement)}
    rows = []
    for case in measurement.cases:
        if case.kind == "task":
            grades = {grade.check: grade for trial in case.trials for grade in trial.grades}
            checks = [
                CheckRow(grade, _check_cells(case, grade), patterns.get((case.id, check)))
                for check, grade in grades.items()
            ]
            rows.append(TaskRows(case, [_case_cell(case, case.arm(arm)) for arm in ARMS], checks))
    return rows


def trigger_rows(measurement: Measurement) -> list[TriggerRow]:
    """Those that went wrong come first."""
    rows = []
    for case in measurement.cases:
        if case.kind == "trigger":
            trials, skill = case.arm("with_skill"), measurement.skill
            takers = Counter(name for t in trials if (name := taker(t, skill)) and name != skill)
            reasons = {reason for trial in trials for reason in failed_loads(trial, skill)}
            cell = _case_cell(case, trials)
            rows.append(TriggerRow(case, cell, is_right(case), takers, sorted(reasons)))
    return sorted(rows, key=lambda row: row.right is True)


def _case_cell(case: CaseResult, trials: Sequence[TrialResult]) -> Cell | None:
    return _cell(trials, [scores.outcome(case, trial) for trial in trials])


def _check_cells(case: CaseResult, grade: Grade) -> list[Cell | None]:
    arms = [case.arm("with_skill"), () if grade.depends_on_arm else case.arm("without_skill")]
    return [_cell(trials, [_outcome(trial, grade.check) for trial in trials]) for trials in arms]


def _outcome(trial: TrialResult, check: str) -> Outcome:
    """A trial that used up a limit is not graded, and has failed."""
    if trial.status != "done":
        return trial.status
    grade = next((grade for grade in trial.grades if grade.check == check), None)
    if trial.refusal or (grade and grade.refused):
        return "refused"
    passed = grade and grade.passed
    return "fail" if trial.limit or passed is False else "pass" if passed else "error"


def _cell(trials: Sequence[TrialResult], outcomes: list[Outcome]) -> Cell | None:
    if not trials:
        return None
    worst = next(
        (outcomes.index(bad) for bad in ("fail", "error", "refused") if bad in outcomes), 0
    )
    return Cell(outcomes, trials[worst].repeat, trials[worst].arm, any(map(scores.has_gap, trials)))
