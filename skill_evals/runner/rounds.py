"""Which round of repeats comes next: for `--runs auto`, and against a baseline.

A round is a plan with more repeats than the last. Nothing here starts a trial.
"""

from functools import partial

from msgspec.structs import replace

from skill_evals.planning.borrowing import sharing
from skill_evals.planning.outlook import Outlook
from skill_evals.planning.plan import Plan
from skill_evals.planning.stored import Stored
from skill_evals.runner.bench import Bench
from skill_evals.runner.earlier_samples import earlier_samples
from skill_evals.runner.measuring import measure
from skill_evals.runner.pairs import pairs_of
from skill_evals.settings import Project, Settings
from skill_evals.trials.record import last_error
from skill_evals.verdicts import stopping
from skill_evals.verdicts.evaluation import Evaluation, calls_for_more, decide, gaps, raised_repeats
from skill_evals.verdicts.measurement import Measurement


def as_asked(plan: Plan, settings: Settings) -> Plan:
    """A drafted plan has a fixed number of repeats, which is what experiments build on."""
    return replace(plan, max_runs=settings.max_runs) if settings.runs == "auto" else plan


def due_round(bench: Bench, plan: Plan, after: int = 0) -> Plan:
    """The first round that the store lacks part of, or that ends the rounds. Trials of later
    rounds are never looked at, so having them stored changes nothing."""
    if plan.max_runs is None:
        return plan
    for runs in stopping.rounds(plan.max_runs):
        plan = replace(plan, runs=runs)
        if runs > after and not _calls_for_more(bench, plan):
            break
    return plan


def next_round(bench: Bench, plan: Plan) -> Plan | None:
    return due_round(bench, plan, after=plan.runs) if _calls_for_more(bench, plan) else None


def round_before_the_cut(bench: Bench, plan: Plan) -> Plan | None:
    earlier = [runs for runs in stopping.rounds(plan.runs) if runs < plan.runs]
    return replace(plan, runs=earlier[-1]) if earlier and is_cut_short(bench, plan) else None


def is_cut_short(bench: Bench, *plans: Plan) -> bool:
    """Whether work was left undone, with none of it tried in vain."""
    found = (stored for plan in plans for stored in bench.all_stored(plan))
    left = [s for s in found if not (s.finished or s.planned.case.known_issue)]
    return bool(left) and not any(map(_has_failed, left))


def most_runs(project: Project) -> int | None:
    """None where the repeats are fixed."""
    is_fixed = project.runs_given and project.settings.runs != "auto"
    return None if is_fixed else project.settings.max_runs


def next_baseline_round(plan: Plan, found: Evaluation) -> Plan | None:
    raised = raised_repeats(found)
    return replace(plan, raised=plan.raised | raised) if raised else None


def beside(bench: Bench, baseline: Plan, plan: Plan) -> Plan:
    """The baseline in the sample and the round that `plan` has come to, and with its trials in
    the cases that the change could not reach."""
    moved = replace(
        baseline, sample=plan.sample, runs=plan.runs, max_runs=plan.max_runs, raised=plan.raised
    )
    return sharing(bench.store, moved, plan)


def unshared(baseline: Plan, plan: Plan) -> Plan:
    """The baseline without the trials that `plan` has too, such as triggers after a body edit."""
    ours = {case.own_key("with_skill", plan.sample, 1) for case in plan.cases}
    cases = (c for c in baseline.cases if c.own_key("with_skill", plan.sample, 1) not in ours)
    return replace(baseline, cases=tuple(cases))


def measure_baseline(bench: Bench, baseline: Plan, plan: Plan) -> Measurement:
    measured = measure(bench, beside(bench, baseline, plan), plan)
    return replace(measured, runs=plan.most_runs, max_runs=most_runs(bench.project))


def outlooks(bench: Bench, plan: Plan, baseline: Plan | None) -> list[Outlook]:
    """Of the round that is due, for the plan and its baseline, each with the most it can take."""
    if baseline is None:
        return [_foresee(bench, plan)]
    due = due_round(bench, as_asked(plan, bench.project.settings))
    earlier = list(earlier_samples(bench, plan, baseline, regrade=False))
    while True:
        measured = measure_baseline(bench, baseline, due)
        found = decide(measure(bench, due), bench.project.settings.gate, measured, earlier)
        if (following := next_baseline_round(due, found)) is None:
            break
        due = following
    sides = (bench.outlook, partial(_baseline_outlook, bench, baseline))
    now = [side(due) for side in sides]
    most = most_runs(bench.project)
    if most is None or all(outlook.is_done for outlook in now):
        return now
    own = unshared(beside(bench, baseline, due), plan)
    reached = {case.id: most for case in own.cases if case.is_repeated}
    lift_is_open = due.max_runs and not due.raised and _is_open(bench, found.measurement)
    last = replace(due, runs=most if lift_is_open else due.runs, raised=reached)
    return [
        outlook if len(at_most.steps) == len(outlook.steps) else replace(outlook, at_most=at_most)
        for outlook, at_most in zip(now, (side(last) for side in sides), strict=True)
    ]


def _foresee(bench: Bench, plan: Plan) -> Outlook:
    due = due_round(bench, as_asked(plan, bench.project.settings))
    outlook = bench.outlook(due)
    if due.max_runs is None or not _is_open(bench, measure(bench, due)):
        return outlook
    return replace(outlook, at_most=bench.outlook(replace(due, runs=due.max_runs)))


def _is_open(bench: Bench, measurement: Measurement) -> bool:
    """Whether it is too early to tell if another round follows."""
    unjudged = any(pair.outcome == "missing" for pair in measurement.pairs)
    return any(gaps(measurement)) or (unjudged and bench.project.settings.gate.preferred)


def _baseline_outlook(bench: Bench, baseline: Plan, plan: Plan) -> Outlook:
    own = unshared(beside(bench, baseline, plan), plan)
    outlook = bench.foresee(own, bench.all_stored(own), pairs_of(bench, plan, own))
    # The usual reasons compare with the latest result, which this version is not.
    by_key = {stored.planned.key: stored for stored in bench.all_stored(own)}
    steps = tuple(
        step
        if stored.trial or stored.lookup.passed_over
        else replace(step, reason="that version has no such trial yet")
        for step, stored in zip(outlook.steps, by_key.values(), strict=True)
    )
    name = baseline.candidate or (baseline.commit or baseline.version)[:8]
    return replace(outlook, skill=f"{plan.skill} (baseline {name})", steps=steps)


def _calls_for_more(bench: Bench, plan: Plan) -> bool:
    assert plan.max_runs
    return calls_for_more(measure(bench, plan), bench.project.settings.gate)


def _has_failed(stored: Stored) -> bool:
    if stored.trial is None:
        return last_error(stored.store, stored.planned.key) is not None
    return any(map(stored.finding, stored.ungraded))
