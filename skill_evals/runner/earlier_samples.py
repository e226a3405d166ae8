"""Measures again what earlier samples drew of a plan's own trials. Nothing is paid for.

The keys see to it that they share its set-up, target, harness version, cases and conditions.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import partial

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.grading.pairs import Judgement
from skill_evals.planning.borrowing import sharing, with_loans
from skill_evals.planning.pairs import StoredPair
from skill_evals.planning.plan import Plan, PlannedTrial, Sample, left_samples
from skill_evals.runner.bench import Bench
from skill_evals.runner.grading import grade_trial
from skill_evals.runner.measuring import measure
from skill_evals.runner.pairs import can_be_judged, judge_pair, pairs_of
from skill_evals.settings import DEFAULT_RUNS
from skill_evals.store.store import Store
from skill_evals.trials.spending import Spending
from skill_evals.trials.tally import Tally
from skill_evals.trials.tracing import read_trace
from skill_evals.verdicts import history
from skill_evals.verdicts.measurement import Measurement
from skill_evals.verdicts.refusals import Reading


def earlier_samples(
    bench: Bench, plan: Plan, baseline: Plan | None, *, regrade: bool = True
) -> Iterator[Reading]:
    """The oldest first. Without `regrade` nothing is started, and stale grades are left out."""
    if plan.sample.id == Sample().id:
        return
    now = {case.id: plan.sample.of(case.key) for case in plan.cases}
    others = other_samples(bench.store, plan)
    found = [(one, _stored_part(bench, plan, one, regrade=regrade)) for one in others]
    held = [ours.origins for _, ours in found]
    for place, (sample, ours) in enumerate(found):
        # After `--fresh --case` samples overlap, and one may hold only part of another.
        own, later = held[place], (*held[place + 1 :], set(now.items()))
        if not (any(own <= other for other in later) or any(own < other for other in held)):
            theirs = (
                _stored_part(bench, baseline, sample, plan, regrade=regrade) if baseline else None
            )
            yield Reading(ours, theirs)


def other_samples(store: Store, plan: Plan) -> list[Sample]:
    """Those in which some case of the plan would have other trials."""
    marks = history.marks(store, plan.skill, plan.target)
    every = [Sample(mark.sample, renewed=mark.renewed, rest=mark.rest) for mark in marks]
    every += left_samples(store, plan.skill, plan.target)
    drawn = {tuple(sample.of(case.key) for case in plan.cases): sample for sample in every}
    drawn.pop(tuple(plan.sample.of(case.key) for case in plan.cases), None)
    return list(drawn.values())


def _stored_part(
    bench: Bench, plan: Plan, sample: Sample, baseline_for: Plan | None = None, *, regrade: bool
) -> Measurement:
    """Its finished trials, of the cases that have one with the skill, and its judged pairs."""
    plan = replace(plan, sample=sample, runs=DEFAULT_RUNS, max_runs=None, raised={})
    plan = with_loans(bench.store, plan)  # or a harmless edit would shed a sample that failed
    while any(s.trial for s in bench.all_stored(plan) if s.planned.repeat > plan.runs // 2):
        plan = replace(plan, runs=2 * plan.runs)
    if baseline_for:
        baseline_for = replace(
            baseline_for, sample=sample, runs=plan.runs, max_runs=None, raised={}
        )
        baseline_for = with_loans(bench.store, baseline_for)
        plan = sharing(bench.store, plan, baseline_for)
    if regrade:
        stale = [s.planned for s in bench.all_stored(plan) if s.trial and not s.finished]
        frugal = _unable_to_pay(bench, plan)
        grade = partial(_regrade, frugal)
        for future in [bench.pool.submit(partial(grade, planned)) for planned in stale]:
            future.result()
        pairs = pairs_of(bench, baseline_for, plan) if baseline_for else pairs_of(bench, plan)
        for pair in filter(can_be_judged, pairs):
            _rejudge(frugal, pair)
    found = [stored for stored in bench.all_stored(plan) if stored.finished]
    # Up to 0.2.0 no conditions were recorded, and such a trial may have lacked what is here now.
    unlike = {
        s.planned.case.id
        for s in found
        if s.trial and not s.trial.batch and s.trace and s.trace.missing
    }
    sound = {stored.lookup.id for stored in found if stored.planned.case.id not in unlike}
    measured = measure(bench, plan, baseline_for)
    judged = (p for p in measured.pairs if p.outcome != "missing" and p.theirs in sound)
    measured = replace(measured, pairs=tuple(judged))
    cases = (
        replace(case, trials=tuple(t for t in case.trials if t.status == "done" and t.id in sound))
        for case in measured.cases
    )
    return replace(measured, cases=tuple(case for case in cases if case.arm("with_skill")))


def _regrade(bench: Bench, planned: PlannedTrial) -> None:
    stored = bench.stored(planned)
    if stored.trial is None or stored.lost:
        return
    read_trace(bench.store, stored.trial, stored.harness)
    stored = bench.stored(planned)
    for judged in (False, True):
        if any(c.judged == judged and not stored.stored_finding(c) for c in stored.ungraded):
            with suppress(SetupError):  # the judge's login is gone
                grade_trial(bench, planned, judged=judged)


def _rejudge(bench: Bench, pair: StoredPair) -> None:
    if bench.store.get(pair.name, Judgement) is None:
        with suppress(SetupError):
            judge_pair(bench, pair)


def _unable_to_pay(bench: Bench, plan: Plan) -> Bench:
    """Its judge gives the answers that are stored, and is asked for no other."""
    frugal = copy(bench)
    frugal.spending = Spending(bench.pool, bench.ledger, Tally(), retries=0)
    if plan.judge:
        frugal.spending.halt(plan.judge, "an earlier sample is not paid for")
    return frugal
