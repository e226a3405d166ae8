"""What got worse or better since a baseline: another version, or an accepted result."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal

from msgspec.structs import replace

from skill_evals.cases.model import CaseKind
from skill_evals.records import Arm, Record
from skill_evals.traces.faults import Need
from skill_evals.verdicts import scores, stopping
from skill_evals.verdicts.arms import costs
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult
from skill_evals.verdicts.statistics import (
    Interval,
    Pair,
    chance_of_fall,
    chance_of_overall_fall,
    difference,
    largest_loss,
    relative_change,
)

# `unsettled` is a steep fall, in too few repeats to rule out chance.
Change = Literal["worse", "better", "unchanged", "unsettled"]

CASE_ALPHA = 0.05
SUITE_ALPHA = 0.01
# Each round is another look at the tasks, and spends this share of those alphas.
_FIRST_LOOK, _LATER_LOOK = 0.6, 0.1
# The gate passes once a loss of this much is ruled out.
LARGE_LOSS = 0.25
_STEEP_FALL = 0.75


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
    # The tasks that the change could reach: those whose trials the two sides do not share.
    reached: tuple[str, ...] = ()
    # In their mean score, with a 99.2% interval. None where no task was reached.
    change: Interval | None = None
    # Any larger loss in that score is ruled out.
    loss_ruled_out: float | None = None
    # The most repeats that a case has, and that rounds may give it; None where there are none.
    runs: int = 0
    max_runs: int | None = None
    # The reached tasks that the baseline fails for lack of these, so that no loss can show in them.
    lacking: dict[str, tuple[Need, ...]] = {}
    # The baseline's path, where it is another candidate.
    candidate: str = ""
    # In the cost of a trial of the reached tasks, relative to the baseline's, at the same level.
    cost_change: Interval | None = None
    # Against another candidate, `--runs auto` has not yet shown which is better, and still may.
    is_open: bool = False
    # In a library: by case, the skill that now loads in its owner's place; by skill, whether it is
    # "new" or "edited".
    takers: dict[str, str] = {}
    changed: dict[str, str] = {}

    def named(self, change: Change) -> tuple[CaseChange, ...]:
        return tuple(case for case in self.cases if case.change == change)

    @property
    def may_be_large_loss(self) -> bool:
        return self.loss_ruled_out is not None and self.loss_ruled_out >= LARGE_LOSS

    @property
    def undecided(self) -> tuple[str, ...]:
        """The tasks that need more repeats."""
        steep = (case.case for case in self.named("unsettled") if case.kind == "task")
        return self.reached if self.may_be_large_loss else tuple(steep)


class Match(Record, frozen=True):
    """One case's scores on both sides. `after` leaves out trials that `before` also has."""

    case: CaseResult
    before: list[float]
    after: list[float]
    unknown: int
    # What the baseline's trials missed, where each missed something and all failed one check.
    lacking: tuple[Need, ...] = ()
    old: CaseResult | None = None

    @property
    def pair(self) -> Pair:
        return self.before, self.after


def compare_with_baseline(measurement: Measurement, baseline: Measurement) -> Comparison:
    """For the gate. The baseline's `runs` is the round that the comparison has come to."""
    share = 1.0
    if baseline.max_runs and baseline.max_runs > measurement.runs:
        share = _LATER_LOOK if baseline.runs > measurement.runs else _FIRST_LOOK
    matches = list(match_cases(measurement, baseline))
    found = _compare(measurement, baseline, matches, share)
    # Among many flaky cases chance explains any one fall, a broken case's too.
    steep = {match.case.id for match in matches if _is_steep(match)}
    cases = (
        replace(case, change="unsettled")
        if case.case in steep and case.change == "unchanged"
        else case
        for case in found.cases
    )
    tasks = found.tasks
    if found.change and not found.change.low <= 0 <= found.change.high:
        tasks = "worse" if found.change.high < 0 else "better"
    reached = [match for match in matches if match.case.id in found.reached]
    after, before = [match.after for match in reached], [match.before for match in reached]
    most = measurement.max_runs if baseline.candidate and reached and tasks == "unchanged" else None
    return replace(
        found,
        cases=tuple(cases),
        tasks=tasks,
        max_runs=baseline.max_runs,
        lacking={match.case.id: match.lacking for match in reached if match.lacking},
        candidate=baseline.candidate,
        cost_change=_cost_change(reached, stopping.confidence_at(baseline.runs)),
        is_open=bool(most and stopping.look(after, before, most).stop is None),
    )


def _cost_change(matches: Sequence[Match], confidence: float) -> Interval | None:
    sides = [match.case for match in matches], [match.old for match in matches if match.old]
    ours, theirs = (costs(cases, "with_skill") for cases in sides)
    return relative_change(ours, theirs, confidence) if ours and theirs else None


def compare_with_record(measurement: Measurement, record: Measurement) -> Comparison:
    """With a result that cannot be drawn again, such as a snapshot: by the tests alone."""
    return _compare(measurement, record, list(match_cases(measurement, record)), 1)


def _compare(
    measurement: Measurement, baseline: Measurement, matches: Sequence[Match], share: float
) -> Comparison:
    matched = {match.case.id for match in matches}
    tested = [match for match in matches if match.before and match.after]
    reached = [match for match in tested if match.case.kind == "task"]
    tasks = [match.pair for match in reached]
    triggers = [match.pair for match in tested if match.case.kind == "trigger"]
    # Triggers get no more repeats, so the first look is all that they have.
    shares = {"task": share, "trigger": share if share == _LATER_LOOK else 1}
    overall = {"task": _overall(tasks, share), "trigger": _overall(triggers, shares["trigger"])}
    if baseline.candidate:  # either may be the worse one, so each way has half
        shares = {kind: one / 2 for kind, one in shares.items()}
    after, before = [match.after for match in reached], [match.before for match in reached]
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
                _change(
                    match.pair, tasks + triggers, overall[match.case.kind], shares[match.case.kind]
                ),
            )
            for match in matches
            if match.before
        ),
        tasks=overall["task"],
        triggers=overall["trigger"],
        unmatched=tuple(case.id for case in _gated(measurement) if case.id not in matched),
        unknown=sum(match.unknown for match in matches),
        reached=tuple(match.case.id for match in reached),
        change=difference(after, before, stopping.confidence_at(baseline.runs)) if tasks else None,
        loss_ruled_out=largest_loss(after, before) if tasks else None,
        runs=baseline.runs,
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
            if (old.key, old.kind, old.member) == (case.key, case.kind, case.member)
            and _comparable(checks, old)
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
        lacking = _lacking(old.arm(arm))
        unknown = before.count(None)
        yield Match(case, scores.known(before), scores.known(after), unknown, lacking, old)


def _lacking(trials: Sequence[TrialResult]) -> tuple[Need, ...]:
    if not all(trial.missing for trial in trials):
        return ()
    grades = [grade for trial in trials for grade in trial.grades if scores.is_scored(grade)]
    never_passes = {grade.check for grade in grades} - {g.check for g in grades if g.passed}
    needs = {need for trial in trials for need in trial.missing}
    return tuple(sorted(needs)) if never_passes or not grades else ()


def _comparable(checks: set[str], old: CaseResult) -> bool:
    if old.kind == "trigger":
        return True
    # Trials that failed or hit a limit may have no grades to tell by.
    ungraded = not any(trial.grades for trial in old.trials)
    return ungraded or not checks or bool(checks & scores.scored_checks(old))


def _gated(measurement: Measurement) -> list[CaseResult]:
    return list(filter(scores.is_gated, measurement.cases))


def _as_required(trial: TrialResult, required: Mapping[str, bool]) -> TrialResult:
    """By today's rule, or making a check required would pass for a change in the skill."""
    grades = (replace(g, required=required.get(g.check, g.required)) for g in trial.grades)
    return replace(trial, grades=tuple(grades))


def _score(case: CaseResult, trial: TrialResult, checks: set[str] | None) -> float | None:
    if case.kind == "task":
        return scores.task_score(trial, checks)
    return float(scores.outcome(case, trial) == "pass") if trial.status == "done" else None


def _is_steep(match: Match) -> bool:
    if match.case.kind != "task" or not (match.before and match.after):
        return False
    fall = round(fmean(match.before) - fmean(match.after), 9)
    return fall >= _STEEP_FALL and chance_of_fall(match.pair, [match.pair]) <= CASE_ALPHA


def _overall(pairs: Sequence[Pair], share: float) -> Change:
    limit = SUITE_ALPHA * share
    if chance_of_overall_fall(pairs) <= limit:
        return "worse"
    return "better" if chance_of_overall_fall(_reversed(pairs)) <= limit else "unchanged"


def _change(pair: Pair, among: Sequence[Pair], overall: Change, share: float) -> Change:
    before, after = pair
    if not after or fmean(before) == fmean(after):
        return "unchanged"
    direction: Change = "worse"
    if fmean(after) > fmean(before):
        direction, pair, among = "better", (after, before), _reversed(among)
    # Once the suite is known to have moved, a case need only stand out by itself to be named.
    if chance_of_fall(pair, [pair]) <= CASE_ALPHA:
        beyond = overall == direction or chance_of_fall(pair, among) <= CASE_ALPHA * share
        return direction if beyond else "unchanged"
    return "unsettled" if min(before) == 1 and max(after) == 0 else "unchanged"


def _reversed(pairs: Sequence[Pair]) -> list[Pair]:
    return [(after, before) for before, after in pairs]
