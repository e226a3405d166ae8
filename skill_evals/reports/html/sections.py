"""What the templates are given for one evaluation. Each part is worked out when first shown."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from skill_evals.cases.model import Suite
from skill_evals.cases.skills import skill_file
from skill_evals.features.ablate.ablation import Ablation
from skill_evals.features.experiment import load_outcome
from skill_evals.features.fix import Fixes
from skill_evals.features.history import latest_milestones
from skill_evals.features.improve.outcome import Improvement
from skill_evals.features.review.diagnosis import Diagnosis, stored_diagnosis
from skill_evals.features.review.inspection import Edited, edited
from skill_evals.features.review.skill_text import ContextCost, context_cost, skill_text
from skill_evals.records import ARMS, Arm, digest
from skill_evals.reports import terminal
from skill_evals.settings import Project
from skill_evals.store.store import Store
from skill_evals.verdicts import advice, history, scores
from skill_evals.verdicts.advice import Pattern
from skill_evals.verdicts.arms import failed_loads, is_right, taker
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import CaseResult, Grade, Measurement, Pair, TrialResult
from skill_evals.verdicts.routing import by_skill
from skill_evals.verdicts.scores import Outcome

MOST_VERSIONS = 12
# In order of urgency, these follow the exit statuses of a gate that was not passed.
STALE, NOT_RUN, PASSED, NO_EVALS = range(10, 14)

State = Literal["pass", "fail", "mixed", "unknown"]


@dataclass(frozen=True)
class Section:
    project: Project
    store: Store
    recorded: Recorded
    # The skill as it is on disk now, if it still is.
    suite: Suite | None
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
        """It names the repeat's trials, so that a later report can tell that it has others."""
        stamp = self.stamps.get((case, repeat), "")
        return f"#{self.anchor(case)}/{repeat}/{arm}/{check[:12]}/{stamp}"

    def link_to_trial(self, trial: str | None) -> str:
        return self._links.get(trial, "")

    @cached_property
    def stamps(self) -> dict[tuple[str, int], str]:
        """By case and repeat. With the events, since another store's draw has the same id."""
        found: dict[tuple[str, int], list[str]] = {}
        for case in self.measurement.cases:
            for t in case.trials:
                stamp = f"{t.id[:8]}.{(t.events or '')[:4]}" if t.id else ""
                found.setdefault((case.id, t.repeat), []).append(stamp)
        return {place: "+".join(stamps) for place, stamps in found.items()}

    @cached_property
    def origin(self) -> str:
        """Tells this store's evaluation from another project's of the same name, wherever either
        is moved or copied to."""
        return digest(history.names(self.store, self.evaluation.skill, self.evaluation.target)[:1])[
            :12
        ]

    @cached_property
    def edited(self) -> Edited | None:
        return edited(self.project, self.suite, self.measurement)

    @property
    def urgency(self) -> int:
        """The lowest needs attention first."""
        passed = STALE if self.edited else PASSED
        return self.evaluation.exit_status or passed

    def files_to_fix(self, found: Diagnosis) -> Iterator[str]:
        """From the project's root."""
        yield from found.files
        if self.suite is None:
            return
        files = []
        if found.bucket in ("description", "body", "undecided") and not found.files:
            skill = self.suite.skill
            files.append(skill.path if skill.page else skill_file(skill.folder))
        if found.bucket in ("environment", "eval", "undecided"):
            files += [case.source for case in self.suite.cases if case.id == found.case]
        yield from (os.path.relpath(file, self.project.root) for file in files if file)

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        return stored_diagnosis(self.store, self.measurement)

    @cached_property
    def unmeasured(self) -> list[tuple[CaseResult, str, TrialResult]]:
        """But for those whose cause a diagnosis gives."""
        told = {found.trial for found in self.diagnoses if found.bucket in ("environment", "eval")}
        return [one for one in terminal.unmeasured(self.measurement) if one[2].id not in told]

    @cached_property
    def pairs(self) -> dict[str, tuple[Pair, ...]]:
        return self.evaluation.pairs

    @cached_property
    def questions(self) -> list[Pair]:
        """One pair for each case and question."""
        return list({(p.case, p.check): p for pairs in self.pairs.values() for p in pairs}.values())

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
        found = self.evaluation
        return latest_milestones(self.store, found.skill, found.target, MOST_VERSIONS)

    @cached_property
    def _links(self) -> dict[str | None, str]:
        cases = self.measurement.cases
        return {
            t.id: self.link(case.id, t.repeat, t.arm) for case in cases for t in case.trials if t.id
        }


class SkillRow(NamedTuple):
    """A row of the table that the page opens on. `sections` are by target."""

    skill: str
    sections: dict[str, Section]
    has_evals: bool = True

    @property
    def most_urgent_first(self) -> list[Section]:
        return sorted(self.sections.values(), key=lambda section: section.urgency)

    @property
    def urgency(self) -> list[int]:
        found = [section.urgency for section in self.most_urgent_first]
        return [*found, PASSED] if found else [NOT_RUN if self.has_evals else NO_EVALS]


def skill_rows(sections: Sequence[Section], never_run: Sequence[Suite]) -> list[SkillRow]:
    """What needs attention comes first."""
    by_skill: dict[str, dict[str, Section]] = {}
    for section in sections:
        by_skill.setdefault(section.evaluation.skill, {})[section.evaluation.target] = section
    rows = [SkillRow(skill, found) for skill, found in by_skill.items()]
    rows += [SkillRow(one.skill.name, {}, bool(one.cases) or one.has_error) for one in never_run]
    return sorted(rows, key=lambda row: (row.urgency[:2], row.skill))


class Cell(NamedTuple):
    """One outcome for each repeat. `repeat` is the one to open: the first that did not pass."""

    outcomes: list[Outcome]
    repeat: int
    arm: Arm
    is_open: bool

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
            "refused": "open" if self.is_open else "refused",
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
        grades = {grade.check: grade for trial in case.trials for grade in trial.grades}
        if case.kind == "task" and (grades or not case.unscored):
            checks = [
                CheckRow(grade, _check_cells(case, grade), patterns.get((case.id, check)))
                for check, grade in grades.items()
            ]
            rows.append(TaskRows(case, [_case_cell(case, case.arm(arm)) for arm in ARMS], checks))
    return rows


def trigger_rows(measurement: Measurement) -> list[TriggerRow]:
    """Those that went wrong come first."""
    rows = []
    for view, case in ((one, case) for one in by_skill(measurement) for case in one.cases):
        if case.kind == "trigger":
            trials, skill = case.arm("with_skill"), view.skill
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
    return Cell(outcomes, trials[worst].repeat, trials[worst].arm, any(map(scores.is_open, trials)))
