"""The stages of a command whose verdicts are gated against earlier versions."""

from collections.abc import Mapping, Sequence

from skill_evals.benchmark.evaluation import models
from skill_evals.benchmark.history import Recorded
from skill_evals.benchmark.measurement import Measurement
from skill_evals.pipeline.bench import Bench
from skill_evals.pipeline.measuring import measure
from skill_evals.pipeline.stages import Stages
from skill_evals.pipeline.versions.baselines import beside, remember_baseline, unshared
from skill_evals.planning import samples
from skill_evals.planning.plan import Plan, Sample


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
                extra.append(unshared(baseline, plan))
        super().start([*plans, *extra])

    def has_started(self, plan: Plan) -> bool:
        baseline = self._baseline(plan)
        if baseline and super().has_started(unshared(baseline, plan)):
            return True
        return super().has_started(plan)

    def measure_baseline(self, plan: Plan) -> Measurement | None:
        """Waits for its trials."""
        baseline = self._baseline(plan)
        if baseline is None:
            return None
        self.run_agents(unshared(baseline, plan))
        return measure(self.bench, baseline)

    def reach_verdict(self, plan: Plan, baseline: Measurement | None = None) -> Recorded:
        return super().reach_verdict(plan, baseline or self.measure_baseline(plan))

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

    def _sample_of_one_model(self, plan: Plan, baseline: Measurement) -> Sample | None:
        """For two versions that share no trial, and were stored before and after a change."""
        old, new = models(baseline), models(measure(self.bench, plan))
        if len(old) != 1 or len(new) != 1 or old == new:
            return None
        sample = samples.sample_after_model_change(plan, old[0], new[0])
        samples.open_sample(self.bench.store, plan.skill, plan.target, sample)
        return sample

    def _baseline(self, plan: Plan) -> Plan | None:
        found = self._baselines.get((plan.skill, plan.target))
        return beside(found, plan) if found else None
