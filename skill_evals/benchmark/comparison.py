"""What got worse or better since a baseline: another version, or an accepted result."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal

from msgspec.structs import replace

from skill_evals.benchmark import scores
from skill_evals.benchmark.measurement import CaseResult, Measurement, TrialResult
from skill_evals.benchmark.permutation import Pair, chance_of_fall, chance_of_overall_fall
from skill_evals.cases.model import CaseKind
from skill_evals.records import Arm, Record

# `unsettled` is a fall from all to nothing, in too few repeats to rule out chance.
Change = Literal["worse", "better", "unchanged", "unsettled"]

CASE_CHANCE = 0.05
SUITE_CHANCE = 0.01


class CaseChange(Record, frozen=True):
    """Mean scores on the checks that both sides have; for a trigger, the share done right."""

    case: str
    kind: CaseKind
    before: float
    after: float
    change: Change


class Comparison(Record, frozen=True):
    """`version` and `commit` are the baseline's. `tasks` and `triggers` are each as a whole."""

    version: str
    cases: tuple[CaseChange, ...]
    tasks: Change
    triggers: Change
    commit: str | None = None
    # Cases that the baseline lacks, or has with other checks only.
    unmatched: tuple[str, ...] = ()
    # The baseline's trials that are errors or missing.
    unknown: int = 0
    setup: str = ""

    def named(self, change: Change) -> tuple[CaseChange, ...]:
        return tuple(case for case in self.cases if case.change == change)


class Match(Record, frozen=True):
    """One case's scores on both sides. `after` leaves out trials that `before` also has."""

    case: CaseResult
    before: list[float]
    after: list[float]
    unknown: int

    @property
    def pair(self) -> Pair:
        return self.before, self.after


def compare_with_baseline(measurement: Measurement, baseline: Measurement) -> Comparison:
    matches = list(match_cases(measurement, baseline))
    matched = {match.case.id for match in matches}
    tested = [match for match in matches if match.before and match.after]
    tasks = [match.pair for match in tested if match.case.kind == "task"]
    triggers = [match.pair for match in tested if match.case.kind == "trigger"]
    overall: dict[CaseKind, Change] = {"task": _overall(tasks), "trigger": _overall(triggers)}
    return Comparison(
        version=baseline.version,
        commit=baseline.commit,
        setup=baseline.setup,
        cases=tuple(
            CaseChange(
                match.case.id,
                match.case.kind,
                fmean(match.before),
                fmean(match.after or match.before),
                _change(match.pair, tasks + triggers, overall[match.case.kind]),
            )
            for match in matches
            if match.before
        ),
        tasks=overall["task"],
        triggers=overall["trigger"],
        unmatched=tuple(case.id for case in _gated(measurement) if case.id not in matched),
        unknown=sum(match.unknown for match in matches),
    )


def match_cases(
    measurement: Measurement, baseline: Measurement, arm: Arm = "with_skill"
) -> Iterator[Match]:
    unused = [case for case in baseline.cases if case.arm(arm)]
    for case in _gated(measurement):
        checks = scores.scored_checks(case)
        alike = [
            old
            for old in unused
            if (old.kind, old.key) == (case.kind, case.key) and _comparable(checks, old)
        ]
        if not alike:
            continue
        # Two cases may have one prompt; their checks and then their names tell them apart.
        old = max(alike, key=lambda c: (len(checks & scores.scored_checks(c)), c.id == case.id))
        unused = [other for other in unused if other is not old]
        required = {grade.check: grade.required for trial in case.trials for grade in trial.grades}
        common = checks & scores.scored_checks(old) or None
        shared = {trial.id for trial in old.arm(arm) if trial.id and trial.status == "done"}
        before = [_score(case, _as_required(trial, required), common) for trial in old.arm(arm)]
        after = [_score(case, trial, common) for trial in case.arm(arm) if trial.id not in shared]
        yield Match(case, scores.known(before), scores.known(after), before.count(None))


def _comparable(checks: set[str], old: CaseResult) -> bool:
    if old.kind == "trigger":
        return True
    # Trials that failed or hit a limit may have no grades to tell by.
    ungraded = not any(trial.grades for trial in old.trials)
    return ungraded or not checks or bool(checks & scores.scored_checks(old))


def _gated(measurement: Measurement) -> list[CaseResult]:
    return [
        case
        for case in measurement.cases
        if scores.counts_in_score(case) or (case.kind == "trigger" and not case.known_issue)
    ]


def _as_required(trial: TrialResult, required: Mapping[str, bool]) -> TrialResult:
    """By today's rule, or making a check required would pass for a change in the skill."""
    grades = (replace(g, required=required.get(g.check, g.required)) for g in trial.grades)
    return replace(trial, grades=tuple(grades))


def _score(case: CaseResult, trial: TrialResult, checks: set[str] | None) -> float | None:
    if case.kind == "task":
        return scores.task_score(trial, checks)
    return float(scores.outcome(case, trial) == "pass") if trial.status == "done" else None


def _overall(pairs: Sequence[Pair]) -> Change:
    if chance_of_overall_fall(pairs) <= SUITE_CHANCE:
        return "worse"
    return "better" if chance_of_overall_fall(_reversed(pairs)) <= SUITE_CHANCE else "unchanged"


def _change(pair: Pair, among: Sequence[Pair], overall: Change) -> Change:
    before, after = pair
    if not after or fmean(before) == fmean(after):
        return "unchanged"
    direction: Change = "worse"
    if fmean(after) > fmean(before):
        direction, pair, among = "better", (after, before), _reversed(among)
    # Once the suite is known to have moved, a case need only stand out by itself to be named.
    if chance_of_fall(pair, [pair]) <= CASE_CHANCE:
        beyond = overall == direction or chance_of_fall(pair, among) <= CASE_CHANCE
        return direction if beyond else "unchanged"
    return "unsettled" if min(before) == 1 and max(after) == 0 else "unchanged"


def _reversed(pairs: Sequence[Pair]) -> list[Pair]:
    return [(after, before) for before, after in pairs]
