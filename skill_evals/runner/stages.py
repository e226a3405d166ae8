"""The stages of the pipeline. Each does only what the store lacks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

from msgspec.structs import replace

from skill_evals.planning.plan import Plan, PlannedTrial, Sample, save_plan
from skill_evals.planning.stored import judge_model_name
from skill_evals.records import Arm
from skill_evals.runner.bench import Bench
from skill_evals.runner.earlier_samples import earlier_samples
from skill_evals.runner.grading import grade_trial, trace_trial
from skill_evals.runner.launching import Launcher, scope
from skill_evals.runner.measuring import measure
from skill_evals.verdicts import history
from skill_evals.verdicts.advice import with_overfitting_note
from skill_evals.verdicts.evaluation import Evaluation, decide
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import Measurement, TrialResult

JUDGE_CHANGES = 3


class Stages:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._launcher = Launcher(bench)
        self._started: dict[tuple[str, str], Future[None]] = {}
        # An evaluation's plans, its baseline among them, by `judge_model_name` and id.
        self._judged: defaultdict[str, dict[str, Plan]] = defaultdict(dict)

    def start(self, plans: Sequence[Plan]) -> None:
        """Send every unfinished trial through all four stages, ahead of being asked. Arms then
        alternate, and a cap leaves graded trials behind rather than ungraded ones."""
        bench = self.bench
        waiting: list[tuple[str, PlannedTrial]] = []
        needed: list[str] = []
        for plan in plans:
            found, plan_id = list(bench.all_stored(plan)), plan.id
            self._judged[judge_model_name(plan)][plan_id] = plan
            for stored in found:
                if stored.finished:
                    bench.tally.settle(stored.planned.key, "reused", stored.cost)
                else:
                    bench.tally.plan(stored.planned.key)
                    waiting.append((plan_id, stored.planned))
            if not all(stored.finished for stored in found):
                needed += bench.foresee(plan, found).working
            self._launcher.expect_model(plan)
        for target in needed:
            bench.targets.prepare(target)
        bench.tally.start_clock()
        for plan_id, planned in waiting:
            self._started[plan_id, planned.key] = bench.pool.submit(partial(self._all, planned))

    def has_started(self, plan: Plan) -> bool:
        plan_id = plan.id
        return any((plan_id, planned.key) in self._started for planned in plan.trials())

    def run_agents(self, plan: Plan, arm: Arm | None = None) -> None:
        self._launcher.expect_model(plan)
        self._each(plan, arm, self._launcher.obtain)
        if self.has_started(plan):
            self._keep_to_one_judge(plan)

    def read_traces(self, plan: Plan, arm: Arm | None = None) -> None:
        self._each(plan, arm, partial(trace_trial, self.bench))

    def grade_checks(self, plan: Plan, arm: Arm | None = None) -> None:
        self._each(plan, arm, partial(grade_trial, self.bench, judged=False))

    def grade_judged(self, plan: Plan, arm: Arm | None = None) -> None:
        self._each(plan, arm, partial(grade_trial, self.bench, judged=True))
        self._keep_to_one_judge(plan)

    def evaluate(self, plan: Plan) -> Evaluation:
        """From what is stored, and without recording it."""
        return self._decide(plan, None, None)

    def reach_verdict(self, plan: Plan) -> Recorded:
        bench = self.bench
        recorded = history.record(bench.store, self.evaluate(plan))
        trials = [trial for case in recorded.evaluation.measurement.cases for trial in case.trials]
        if all(map(_is_graded, trials)):
            bench.settled(plan).note([str(trial.id) for trial in trials])
        return recorded

    def complete(self, plans: Sequence[Plan]) -> list[Measurement]:
        """Measure saved plans, and record no result: for experiments and baselines."""
        self.start(plans)
        for plan in plans:
            self.run_agents(plan)
        return [measure(self.bench, plan) for plan in plans]

    def successor(self, plan: Plan) -> Plan | None:
        """The same plan in a new sample, if another model began to answer while it ran."""
        sample = self._launcher.replaced.get(scope(plan))
        return self._move(plan, sample) if sample else None

    def _decide(
        self, plan: Plan, baseline: Plan | None, measured: Measurement | None
    ) -> Evaluation:
        bench = self.bench
        earlier = list(earlier_samples(bench, plan, baseline))
        found = decide(measure(bench, plan), bench.project.settings.gate, measured, earlier)
        return with_overfitting_note(
            found, partial(history.marks, bench.store, plan.skill, plan.target)
        )

    def _move(self, plan: Plan, sample: Sample) -> Plan:
        for planned in plan.trials():
            self.bench.tally.forget(planned.key)
        renewed = replace(plan, sample=sample)
        save_plan(self.bench.store, renewed)
        return renewed

    def _all(self, planned: PlannedTrial) -> None:
        self._launcher.obtain(planned)
        trace_trial(self.bench, planned)
        grade_trial(self.bench, planned, judged=False)
        grade_trial(self.bench, planned, judged=True)

    def _keep_to_one_judge(self, plan: Plan) -> None:
        """Where another model began to answer as the judge, it grades what the last one did."""
        bench, name = self.bench, judge_model_name(plan)
        for _ in range(JUDGE_CHANGES):
            if name not in bench.judge_moved:
                return
            bench.judge_moved.discard(name)
            stale = {
                stored.planned.key: stored.planned
                for one in (plan, *self._judged[name].values())
                for stored in bench.all_stored(one)
                if any(stored.stored_finding(c) and not stored.finding(c) for c in stored.checks)
            }
            grade = partial(grade_trial, bench, judged=True)
            for future in [bench.pool.submit(partial(grade, one)) for one in stale.values()]:
                future.result()

    def _each(self, plan: Plan, arm: Arm | None, stage: Callable[[PlannedTrial], None]) -> None:
        bench, plan_id = self.bench, plan.id
        futures = []
        for stored in bench.all_stored(plan, arm):
            key = stored.planned.key
            if started := self._started.get((plan_id, key)):
                futures.append(started)
            elif stored.finished:
                bench.tally.settle(key, "reused", stored.cost)
            else:
                futures.append(bench.pool.submit(partial(stage, stored.planned)))
        for future in futures:
            future.result()


def _is_graded(trial: TrialResult) -> bool:
    return trial.status == "done" and all(
        grade.passed is not None or grade.refused for grade in trial.grades
    )
