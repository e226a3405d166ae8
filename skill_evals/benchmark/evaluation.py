"""From a measurement to its verdict and gate."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from skill_evals.benchmark import arms, gate, scores, stopping
from skill_evals.benchmark.arms import ArmSummary, Quantity
from skill_evals.benchmark.comparison import Comparison, compare_with_baseline
from skill_evals.benchmark.gate import Gate, Reason, counted
from skill_evals.benchmark.measurement import Measurement
from skill_evals.benchmark.statistics import CONFIDENCE, Interval, Verdict, difference, verdict_of
from skill_evals.benchmark.stopping import Stop
from skill_evals.benchmark.triggers import Triggers, count_triggers
from skill_evals.records import Arm, Record
from skill_evals.settings import GateRules


class Counts(Record, frozen=True):
    """Trials of every case in both arms, by status."""

    done: int
    errors: int
    missing: int


class Evaluation(Record, frozen=True):
    """One skill on one target. With no task to compare, `verdict` is None unless incomplete."""

    measurement: Measurement
    rules: GateRules
    verdict: Verdict | None
    with_skill: ArmSummary
    without_skill: ArmSummary
    counts: Counts
    gate: Gate
    # None while incomplete: the trials that survived are not a fair sample.
    lift: Interval | None = None
    # Relative to the arm without the skill: -0.25 is a quarter less.
    cost_change: Interval | None = None
    time_change: Interval | None = None
    savings: tuple[Quantity, ...] = ()
    triggers: Triggers | None = None
    comparison: Comparison | None = None
    # Why `--runs auto` ended at this round. None for fixed repeats, and where there is no lift.
    stop: Stop | None = None

    @property
    def skill(self) -> str:
        return self.measurement.skill

    @property
    def target(self) -> str:
        return self.measurement.target

    @property
    def exit_status(self) -> int:
        return self.gate.exit_status

    def arm(self, arm: Arm) -> ArmSummary:
        return self.with_skill if arm == "with_skill" else self.without_skill


def decide(
    measurement: Measurement, rules: GateRules, baseline: Measurement | None = None
) -> Evaluation:
    unknown = [Reason("unmeasured", text) for text in gaps(measurement)]
    paired = [] if unknown else scores.paired_tasks(measurement)
    lift, stop = _lift(measurement) if paired else (None, None)
    confidence = stopping.confidence_at(measurement.runs) if measurement.max_runs else CONFIDENCE
    statuses = Counter(trial.status for case in measurement.cases for trial in case.trials)
    found = Evaluation(
        measurement=measurement,
        rules=rules,
        verdict="incomplete" if unknown else verdict_of(lift) if lift else None,
        with_skill=arms.summarise(measurement, "with_skill"),
        without_skill=arms.summarise(measurement, "without_skill"),
        counts=Counts(statuses["done"], statuses["error"], statuses["missing"]),
        gate=Gate(),
        lift=lift,
        cost_change=arms.change(paired, "cost", confidence),
        time_change=arms.change(paired, "time", confidence),
        savings=arms.savings(paired, confidence),
        triggers=count_triggers(measurement),
        comparison=compare_with_baseline(measurement, baseline)
        if baseline and not unknown
        else None,
        stop=stop,
    )
    # These are facts however much else is unknown; every other rule waits for the whole sample.
    facts = (
        *gate.leak_reasons(found.with_skill, rules),
        *gate.dropping_reasons(measurement, rules),
    )
    reasons = (*facts, *(unknown or _objections(found)))
    return replace(found, gate=Gate(reasons))


def exit_status(evaluations: Iterable[Evaluation]) -> int:
    """1 if any gate failed, else 3 if anything (or nothing at all) was left unmeasured, else 4
    if any evidence is short, else 0."""
    gates = [evaluation.gate for evaluation in evaluations]
    if not gates:
        return gate.EXIT_STATUS["unmeasured"]
    return Gate(tuple(reason for one in gates for reason in one.reasons)).exit_status


def models(measurement: Measurement) -> list[str]:
    """The models known to have answered."""
    trials = (trial for case in measurement.cases for trial in case.trials)
    return sorted({trial.model for trial in trials if trial.model and trial.status == "done"})


def gaps(measurement: Measurement) -> Iterator[str]:
    """Why the measurement is incomplete. Nothing rests on a case with a known issue."""
    cases = [case for case in measurement.cases if not case.known_issue]
    statuses = Counter(trial.status for case in cases for trial in case.trials)
    ungraded = sum(
        trial.status == "done" and scores.task_score(trial) is None
        for case in scores.scored_tasks(measurement)
        for trial in case.trials
    )
    for number, what in (
        (statuses["error"], "ended in an error"),
        (statuses["missing"], "did not run"),
        (ungraded, "could not be graded"),
    ):
        if number:
            yield f"{counted(number, 'trial')} {what}"
    if empty := [case.id for case in cases if not case.arm("with_skill")]:
        yield f"no trials with the skill for {', '.join(empty)}"
    if len(answering := models(measurement)) > 1:
        yield f"more than one model answered ({', '.join(answering)}); run again with --fresh"


def _lift(measurement: Measurement) -> tuple[Interval, Stop | None]:
    ours, theirs = scores.paired_scores(measurement)
    if measurement.max_runs is None:
        return difference(ours, theirs), None
    look = stopping.look(ours, theirs, measurement.max_runs)
    return look.lift, look.stop or "cut_short"


def _objections(found: Evaluation) -> Iterator[Reason]:
    rules, score, comparison = found.rules, found.with_skill.score, found.comparison
    if score is None and (found.triggers is None or found.triggers.accuracy is None):
        yield Reason(
            "unproven",
            "nothing to gate on: add a task with a check that either arm could pass, "
            "or a trigger that does not name the skill",
        )
    if found.stop == "cut_short":
        yield Reason("unproven", "the rounds of repeats are not finished")
    yield from gate.masking_reasons(found.measurement, rules)
    yield from gate.score_reasons(score, found.lift, rules)
    if found.triggers:
        hidden = found.measurement.descriptions_hidden
        yield from gate.trigger_reasons(found.triggers, rules, hidden)
    if comparison and rules.no_regression:
        if comparison.unknown:
            text = f"the baseline has {counted(comparison.unknown, 'trial')} with no result"
            yield Reason("unmeasured", text)
        else:
            yield from gate.regression_reasons(comparison)
    # A baseline that shares no task says nothing of the score, so the skill stands alone.
    compared = comparison and (
        comparison.unknown or any(case.kind == "task" for case in comparison.cases)
    )
    if rules.earns_place and score is not None and not compared:
        lower = any(map(scores.is_lower_with_skill, scores.paired_tasks(found.measurement)))
        yield from gate.place_reasons(score, found.lift, found.savings, lower, rules)
