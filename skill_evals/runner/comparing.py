"""Runs plans beside their baselines, and adds repeats in rounds until the gate is decided."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.planning.outlook import Outlook
from skill_evals.planning.plan import (
    Plan,
    Sample,
    open_sample,
    sample_after_model_change,
    save_plan,
)
from skill_evals.runner import rounds
from skill_evals.runner.baselines import remember_baseline
from skill_evals.runner.bench import Bench
from skill_evals.runner.earlier_samples import earlier_samples
from skill_evals.runner.measuring import measure
from skill_evals.runner.stages import Stages
from skill_evals.settings import Project
from skill_evals.verdicts.evaluation import Evaluation, decide, gaps, models, raised_repeats
from skill_evals.verdicts.measurement import Measurement

_log = logging.getLogger(__name__)


class ComparingStages(Stages):
    """Runs each baseline with its plan and in its plan's sample, and never records it.

    The `verdicts` asset reaches its verdict here too, so its check is the terminal's gate.
    """

    def __init__(self, bench: Bench, baselines: Mapping[tuple[str, str], Plan]) -> None:
        super().__init__(bench)
        self._baselines = baselines

    def start(self, plans: Sequence[Plan]) -> None:
        extra = []
        for plan in plans:
            if baseline := self._baseline(plan):
                remember_baseline(self.bench.store, plan, baseline)
                extra.append(_unshared(baseline, plan))
        super().start([*plans, *extra])

    def has_started(self, plan: Plan) -> bool:
        baseline = self._baseline(plan)
        if baseline and super().has_started(_unshared(baseline, plan)):
            return True
        return super().has_started(plan)

    def start_rounds(self, plans: Sequence[Plan]) -> list[Plan]:
        """Start the plans, and return each as the one to reach a verdict from. The rounds of
        `--runs auto` come first, and those against the baseline go on from where they end."""
        current = rounds.start(self, [replace(plan, raised={}) for plan in plans])
        if _most_runs(self.bench.project) is None:
            return current
        waiting = deque((at, plan) for at, plan in enumerate(current) if self._baseline(plan))
        try:
            while waiting:
                place, plan = waiting.popleft()
                self.run_agents(plan)
                if self.successor(plan):
                    current[place] = plan
                elif not self._is_cut_short(plan):
                    current[place] = plan
                    if following := _next_round(plan, self.evaluate(plan)):
                        self._begin(following)
                        waiting.append((place, following))
        except (SetupError, OSError):
            self.bench.pool.finish()  # the agents that are running are being paid for
            raise
        return current

    def measure_baseline(self, plan: Plan) -> Measurement | None:
        """Waits for its trials."""
        baseline = self._baseline(plan)
        if baseline is None:
            return None
        self.run_agents(_unshared(baseline, plan))
        return _measure_baseline(self.bench, baseline, plan)

    def evaluate(self, plan: Plan) -> Evaluation:
        return self._decide(plan, self._baseline(plan), self.measure_baseline(plan))

    def successor(self, plan: Plan) -> Plan | None:
        """Both versions move to a new sample, whichever of them met another model."""
        baseline, measured = self._baseline(plan), self.measure_baseline(plan)
        if baseline is None or measured is None:
            return super().successor(plan)
        moved = super().successor(plan) or super().successor(baseline)
        sample = moved.sample if moved else self._sample_of_one_model(plan, measured)
        if sample is None:
            return None
        for planned in baseline.trials():
            self.bench.tally.forget(planned.key)
        return self._move(plan, sample)

    def _begin(self, plan: Plan) -> None:
        name = f"{plan.skill} on {plan.target}"
        _log.info(
            "%s: a loss is neither shown nor ruled out, going on to %d repeats",
            name,
            plan.most_runs,
        )
        save_plan(self.bench.store, plan)
        self.start([plan])

    def _is_cut_short(self, plan: Plan) -> bool:
        return rounds.is_cut_short(self.bench, *filter(None, (plan, self._baseline(plan))))

    def _sample_of_one_model(self, plan: Plan, baseline: Measurement) -> Sample | None:
        """For two versions that share no trial, and were stored before and after a change."""
        old, new = models(baseline), models(measure(self.bench, plan))
        if len(old) != 1 or len(new) != 1 or old == new:
            return None
        sample = sample_after_model_change(plan, old[0], new[0])
        open_sample(self.bench.store, plan.skill, plan.target, sample)
        return sample

    def _baseline(self, plan: Plan) -> Plan | None:
        found = self._baselines.get((plan.skill, plan.target))
        return _beside(found, plan) if found else None


def outlooks(bench: Bench, plan: Plan, baseline: Plan | None) -> list[Outlook]:
    """Of the round that is due, for the plan and its baseline, each with the most it can take."""
    if baseline is None:
        return [rounds.foresee_rounds(bench, plan, bench.outlook)]
    due = rounds.due_round(bench, rounds.as_asked(plan, bench.project.settings))
    earlier = list(earlier_samples(bench, plan, baseline, regrade=False))
    while True:
        measured = _measure_baseline(bench, baseline, due)
        found = decide(measure(bench, due), bench.project.settings.gate, measured, earlier)
        if (following := _next_round(due, found)) is None:
            break
        due = following
    sides = (bench.outlook, partial(_baseline_outlook, bench, baseline))
    now = [side(due) for side in sides]
    most = _most_runs(bench.project)
    if most is None or all(outlook.settled for outlook in now):
        return now
    reached = {case.id: most for case in _unshared(baseline, plan).cases if case.is_scored}
    lift_is_open = due.max_runs and not due.raised and any(gaps(found.measurement))
    last = replace(due, runs=most if lift_is_open else due.runs, raised=reached)
    return [
        outlook if len(at_most.steps) == len(outlook.steps) else replace(outlook, at_most=at_most)
        for outlook, at_most in zip(now, (side(last) for side in sides), strict=True)
    ]


def _most_runs(project: Project) -> int | None:
    """None where the repeats are fixed."""
    is_fixed = project.runs_given and project.settings.runs != "auto"
    return None if is_fixed else project.settings.max_runs


def _next_round(plan: Plan, found: Evaluation) -> Plan | None:
    raised = raised_repeats(found)
    return replace(plan, raised=plan.raised | raised) if raised else None


def _beside(baseline: Plan, plan: Plan) -> Plan:
    """The baseline in the sample and the round that `plan` has come to."""
    return replace(
        baseline, sample=plan.sample, runs=plan.runs, max_runs=plan.max_runs, raised=plan.raised
    )


def _unshared(baseline: Plan, plan: Plan) -> Plan:
    """The baseline without the trials that `plan` has too, such as triggers after a body edit."""
    ours = {case.arms["with_skill"].spec.identity for case in plan.cases}
    cases = (c for c in baseline.cases if c.arms["with_skill"].spec.identity not in ours)
    return replace(baseline, cases=tuple(cases))


def _measure_baseline(bench: Bench, baseline: Plan, plan: Plan) -> Measurement:
    measured = measure(bench, _beside(baseline, plan))
    return replace(measured, runs=plan.most_runs, max_runs=_most_runs(bench.project))


def _baseline_outlook(bench: Bench, baseline: Plan, plan: Plan) -> Outlook:
    own = _unshared(_beside(baseline, plan), plan)
    outlook = bench.outlook(own)
    # The usual reasons compare with the latest result, which this version is not.
    steps = tuple(
        step
        if stored.trial or stored.lookup.passed_over
        else replace(step, reason="that version has no such trial yet")
        for step, stored in zip(outlook.steps, bench.all_stored(own), strict=True)
    )
    name = f"{plan.skill} (baseline {(baseline.commit or baseline.version)[:8]})"
    return replace(outlook, skill=name, steps=steps)
