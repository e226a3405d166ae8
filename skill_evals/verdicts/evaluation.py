"""From a measurement to its verdict and gate."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from skill_evals.cases.nouns import nouns
from skill_evals.records import Arm, Record
from skill_evals.settings import GateRules
from skill_evals.verdicts import arms, gate, refusals, routing, samples, scores, stopping
from skill_evals.verdicts.arms import ArmSummary, Quantity, Triggers, count_triggers
from skill_evals.verdicts.comparison import Comparison, compare_with_baseline
from skill_evals.verdicts.gate import Gate, Reason, counted
from skill_evals.verdicts.measurement import CaseResult, Measurement, Pair, PairOutcome
from skill_evals.verdicts.preference import Preference, could_settle, preference_of
from skill_evals.verdicts.refusals import Reading
from skill_evals.verdicts.samples import SampleResult
from skill_evals.verdicts.statistics import (
    CONFIDENCE,
    NEGLIGIBLE,
    Interval,
    Verdict,
    difference,
    spanning,
    verdict_of,
)
from skill_evals.verdicts.stopping import Look, Stop

# Of the lift's and the preference's, the later in this list is the one to tell.
_STOPS: tuple[Stop, ...] = ("settled", "hopeless", "max_runs", "cut_short")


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
    # The tasks on which more repeats could decide the gate against the baseline.
    undecided: tuple[str, ...] = ()
    # Where this version was drawn before: every sample by itself, this one last, and then pooled.
    samples: tuple[SampleResult, ...] = ()
    pooled: SampleResult | None = None
    # What `prefer` checks came to, against the control and against the baseline.
    preference: Preference | None = None
    baseline_preference: Preference | None = None
    baseline_pairs: tuple[Pair, ...] = ()

    @property
    def skill(self) -> str:
        return self.measurement.skill

    @property
    def target(self) -> str:
        return self.measurement.target

    @property
    def exit_status(self) -> int:
        return self.gate.exit_status

    @property
    def pairs(self) -> dict[str, tuple[Pair, ...]]:
        """Those of `prefer` checks, by what the skill is set against."""
        found = {"control": self.measurement.pairs, "baseline": self.baseline_pairs}
        return {other: pairs for other, pairs in found.items() if pairs}

    def arm(self, arm: Arm) -> ArmSummary:
        return self.with_skill if arm == "with_skill" else self.without_skill


def decide(
    measurement: Measurement,
    rules: GateRules,
    baseline: Measurement | None = None,
    earlier: Sequence[Reading] = (),
) -> Evaluation:
    """`earlier` holds the finished trials of this version's other samples."""
    found = _of_sample(measurement, rules, baseline)
    alike = [one for one in earlier if same_model(one.measurement, measurement)]
    return _among_samples(found, baseline, alike) if alike else found


def look(measurement: Measurement) -> Look:
    """At a whole round of `--runs auto`. Refusals must leave it ended whichever way they count."""
    looks = [_look(one.measurement) for one in refusals.readings(measurement)]
    return next((one for one in looks if one.stop is None), looks[-1])


def calls_for_more(measurement: Measurement, rules: GateRules) -> bool:
    """Whether another round of `--runs auto` follows this one."""
    if any(gaps(measurement)):
        return False
    if scores.paired_tasks(measurement) and look(measurement).stop is None:
        return True
    return _preference_stop(measurement, rules) == "cut_short"


def raised_repeats(found: Evaluation) -> dict[str, int]:
    """By task, the repeats of the next round against the baseline. Empty where the rounds end."""
    comparison = found.comparison
    if comparison is None or comparison.max_runs is None or comparison.runs >= comparison.max_runs:
        return {}
    runs = next(runs for runs in stopping.rounds(comparison.max_runs) if runs > comparison.runs)
    is_open = comparison.is_open and found.exit_status in (0, gate.EXIT_STATUS["unproven"])
    return dict.fromkeys(comparison.reached if is_open else found.undecided, runs)


def waived(found: Evaluation) -> tuple[Reason, ...]:
    """What the default rules would have failed, in an evaluation that passed under others."""
    strict = replace(found, rules=GateRules(preferred=found.rules.preferred))
    if not found.gate.passed or found.rules == strict.rules:
        return ()
    failures = Gate((*_facts(strict), *_objections(strict))).failures
    return tuple(replace(r, text=nouns(found.measurement).worded(r.text)) for r in failures)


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
    statuses = _statuses(measurement, cases)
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


def _statuses(measurement: Measurement, cases: Sequence[CaseResult]) -> Counter[str]:
    """Trials that a library's skills share count once."""
    found = {
        (case.key if measurement.listing else place, trial.arm, trial.repeat): trial.status
        for place, case in enumerate(cases)
        for trial in case.trials
    }
    return Counter(found.values())


def _of_sample(
    measurement: Measurement,
    rules: GateRules,
    baseline: Measurement | None,
    confidence: float = CONFIDENCE,
) -> Evaluation:
    """The figures take a refusal for no pass. The verdict and the gate count it both ways."""
    found = _as_counted(measurement, rules, baseline, confidence)
    readings = refusals.readings(measurement, baseline)
    if len(readings) == 1 or found.verdict == "incomplete":
        return found
    best, worst = (_as_counted(ours, rules, theirs, confidence) for ours, theirs in readings)
    lifts = [one.lift for one in (best, worst) if one.lift]
    found = replace(
        found,
        verdict=worst.verdict,
        lift=found.lift and spanning(found.lift.estimate, lifts),
        stop="cut_short" if best.stop == "cut_short" else worst.stop,
        comparison=refusals.held_both_ways(found.comparison, best.comparison, worst.comparison),
        undecided=tuple(dict.fromkeys((*best.undecided, *worst.undecided))),
    )
    why = refusals.why_undecided(measurement, baseline)
    reached = refusals.agreed_gate(best.gate, worst.gate, why)
    if best.verdict == worst.verdict and (best.verdict or best.exit_status == worst.exit_status):
        return replace(found, gate=reached)
    reached = Gate((*reached.failures, Reason("unmeasured", why)))
    return replace(found, gate=reached, verdict="incomplete", lift=None, stop=None)


def _as_counted(
    measurement: Measurement, rules: GateRules, baseline: Measurement | None, confidence: float
) -> Evaluation:
    unknown = [Reason("unmeasured", text) for text in gaps(measurement)]
    paired = [] if unknown else scores.paired_tasks(measurement)
    if measurement.max_runs:
        confidence = stopping.confidence_at(measurement.runs)
    lift, stop = _lift(measurement, confidence) if paired else (None, None)
    if not unknown and (theirs := _preference_stop(measurement, rules)):
        stop = max(stop or theirs, theirs, key=_STOPS.index)
    statuses = _statuses(measurement, measurement.cases)
    compare = routing.compare_routing if measurement.listing else compare_with_baseline
    comparison = compare(measurement, baseline) if baseline and not unknown else None
    preferred = partial(preference_of, is_whole=not unknown)
    against = preferred(baseline.pairs, stopping.confidence_at(baseline.runs)) if baseline else None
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
        comparison=comparison,
        stop=stop,
        preference=preferred(measurement.pairs, confidence),
        baseline_preference=against,
        baseline_pairs=baseline.pairs if baseline else (),
    )
    reasons, subject = (*_facts(found), *(unknown or _objections(found))), nouns(measurement)
    reached = Gate(tuple(replace(one, text=subject.worded(one.text)) for one in reasons))
    is_open = rules.no_regression and reached.is_unproven and stop != "cut_short"
    return replace(found, gate=reached, undecided=_undecided(found) if is_open else ())


def _undecided(found: Evaluation) -> tuple[str, ...]:
    if found.comparison and found.measurement.listing:
        return tuple(case.case for case in found.comparison.named("unsettled"))
    tasks, against = (
        found.comparison.undecided if found.comparison else (),
        found.baseline_preference,
    )
    if against and found.rules.preferred and gate.may_be_far_behind(against):
        tasks += against.cases
    return tuple(dict.fromkeys(tasks))


def _among_samples(
    found: Evaluation, baseline: Measurement | None, earlier: Sequence[Reading]
) -> Evaluation:
    """Where an earlier sample did not pass, this one passes only along with it."""
    rules, current = found.rules, found.measurement
    then = [old if old and same_model(old, current) else None for _, old in earlier]
    each = [
        _of_sample(
            samples.made_whole(one.measurement, current),
            rules,
            baseline and samples.filled_in(old, baseline),
        )
        for one, old in zip(earlier, then, strict=True)
    ]
    together = _of_sample(
        samples.pooled(current, [one.measurement for one in earlier]),
        rules,
        baseline and samples.pooled(baseline, [old for old in then if old]),
        stopping.confidence_at(current.runs),  # it is one more look
    )
    shown = tuple(map(_summary, (*each, found)))
    found = replace(found, samples=shown, pooled=_summary(together, "all"))
    doubts = list(filter(_casts_doubt, each))
    if not doubts or not (found.gate.passed or found.gate.is_unproven):
        return found
    reasons = list(found.gate.reasons)
    reasons += (
        Reason(reason.kind, f"over all {len(shown)} samples of this version, {reason.text}")
        for reason in together.gate.reasons
        if found.gate.passed or reason.kind == "failed"
    )
    failed = [one for one in doubts if one.gate.failures]
    drawn = [was.measurement for was, one in zip(earlier, each, strict=True) if one in failed]
    if not samples.is_outweighed(drawn, together.measurement):
        text = (
            f"an earlier sample of this version failed ({failed[0].gate.failures[0].text}), which "
            f"stands until the others have {samples.OUTWEIGHED_BY} times its repeats: "
            f"fix {nouns(found.measurement).the}, or raise --runs"
        )
        return replace(found, gate=Gate((*reasons, Reason("unproven", text))), undecided=())
    reached = Gate(tuple(reasons))
    undecided = (*found.undecided, *together.undecided) if reached.is_unproven else ()
    return replace(found, gate=reached, undecided=tuple(dict.fromkeys(undecided)))


def _casts_doubt(earlier: Evaluation) -> bool:
    """A sample may hold no more of this version than a few triggers, with nothing to gate on."""
    is_empty = earlier.with_skill.score is None and not _is_compared(earlier)
    return not (earlier.gate.passed or (is_empty and earlier.gate.is_unproven))


def _is_compared(found: Evaluation) -> bool:
    """Whether the gate rests on pairs."""
    return found.rules.preferred and found.preference is not None


def same_model(one: Measurement, other: Measurement) -> bool:
    return len({*models(one), *models(other)}) <= 1


def _summary(found: Evaluation, name: str = "") -> SampleResult:
    return SampleResult(
        id=name or found.measurement.sample,
        trials=found.counts.done,
        verdict=found.verdict,
        gate=found.gate,
        lift=found.lift,
        score=found.with_skill.score,
        trigger_accuracy=found.triggers.accuracy if found.triggers else None,
        change=found.comparison.change if found.comparison else None,
        win_rate=found.preference.rate if found.preference else None,
    )


def _lift(measurement: Measurement, confidence: float) -> tuple[Interval, Stop | None]:
    if measurement.max_runs is None:
        return difference(*scores.paired_scores(measurement), confidence), None
    found = _look(measurement)
    return found.lift, found.stop or "cut_short"


def _look(measurement: Measurement) -> Look:
    """Without the repeats that a baseline's rounds have added since."""
    assert measurement.max_runs
    whole = measurement.first(measurement.runs)
    found = stopping.look(*scores.paired_scores(whole), measurement.max_runs)
    lift = found.lift
    # A saving asks less of the interval than a verdict does.
    if found.stop == "hopeless" and lift.estimate > -NEGLIGIBLE and not gate.is_no_lower(lift):
        paired = scores.paired_tasks(whole)
        if arms.savings(paired, stopping.confidence_at(measurement.runs)):
            return Look(lift, None)
    return found


def _preference_stop(measurement: Measurement, rules: GateRules) -> Stop | None:
    """None where it has no say: only a gate that rests on pairs pays for more of them."""
    runs, max_runs = measurement.runs, measurement.max_runs
    if not (max_runs and rules.preferred):
        return None
    found = preference_of(measurement.pairs, stopping.confidence_at(runs))
    if found is None or found.missing:
        return None
    if found.verdict == "inconclusive":
        goes_on = could_settle(found, max(max_runs / runs, 1), stopping.confidence_at(max_runs))
    elif found.verdict == "better" and rules.earns_place and scores.paired_tasks(measurement):
        # As for a saving, a loss on the checks has yet to be ruled out.
        lift = look(measurement).lift
        if gate.is_no_lower(lift) or lift.estimate <= -NEGLIGIBLE:
            return "settled"
        goes_on = True
    else:
        return "settled"
    return "max_runs" if runs >= max_runs else "cut_short" if goes_on else "hopeless"


def _facts(found: Evaluation) -> Iterator[Reason]:
    """These stand however much else is unknown; every other rule waits for the whole sample."""
    yield from gate.leak_reasons(found.with_skill, found.rules)
    yield from gate.dropping_reasons(found.measurement, found.rules)


def _objections(found: Evaluation) -> Iterator[Reason]:
    rules, score, comparison = found.rules, found.with_skill.score, found.comparison
    has_triggers = found.triggers and found.triggers.accuracy is not None
    if score is None and not has_triggers and not _is_compared(found):
        remedy = (
            "set `gate: {preferred: true}`, or add a check that is scored"
            if found.preference
            else "add a task with a check that either arm could pass, "
            "or a trigger that does not name the skill"
        )
        yield Reason("unproven", f"nothing to gate on: {remedy}")
    if found.stop == "cut_short":
        yield Reason("unproven", "the rounds of repeats are not finished")
    yield from gate.masking_reasons(found.measurement, rules)
    yield from gate.score_reasons(score, found.lift, rules)
    if found.measurement.listing:
        yield from routing.skill_reasons(found.measurement, rules)
    elif found.triggers:
        hidden = found.measurement.descriptions_hidden
        yield from gate.trigger_reasons(found.triggers, rules, hidden)
    if comparison and rules.no_regression:
        if comparison.unknown:
            text = f"the baseline has {counted(comparison.unknown, 'trial')} with no result"
            yield Reason("unmeasured", text)
        elif found.measurement.listing:
            yield from routing.regression_reasons(found.measurement, comparison)
        else:
            tests = Gate(tuple(gate.regression_reasons(comparison)))
            yield from tests.failures or (*tests.reasons, *gate.loss_reasons(comparison))
    # A baseline that shares no task says nothing of the score, so the skill stands alone.
    compared = comparison and (
        comparison.unknown or any(case.kind == "task" for case in comparison.cases)
    )
    if rules.earns_place and score is not None and not compared:
        yield from gate.place_reasons(score, found.lift, found.savings, rules, found.preference)
    if rules.preferred:
        yield from _preference_objections(found)


def _preference_objections(found: Evaluation) -> Iterator[Reason]:
    """Where open pairs decide it, more repeats are not what is wanting."""

    def reasons(ours: Preference | None, against: Preference | None) -> Iterator[Reason]:
        if ours:
            yield from gate.preference_reasons(ours, must_win=found.comparison is None)
        if against and found.rules.no_regression:
            yield from gate.preference_loss_reasons(against)

    shown = Gate(tuple(reasons(found.preference, found.baseline_preference)))
    sides = (found.measurement.pairs, found.baseline_pairs)
    left_open = {p.case: None for pairs in sides for p in pairs if p.outcome == "open"}
    if left_open and shown.is_unproven:
        ways: tuple[PairOutcome, ...] = ("win", "loss")
        best, worst = (
            Gate(tuple(reasons(*(preference_of(pairs, open_as=way) for pairs in sides))))
            for way in ways
        )
        if best.exit_status != worst.exit_status:
            cases = ", ".join(left_open)
            yield Reason("unmeasured", f"the preference depends on open pairs, in {cases}")
            return
    yield from shown.reasons
