"""Runs the trials that an ablation asks for."""

from collections.abc import Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from skill_evals.features.ablate.evidence import LEAK, Ask, Cut, Seen, Task, UnmeasuredError
from skill_evals.features.ablate.parts import Outline
from skill_evals.features.experiment import Experiment
from skill_evals.planning.plan import Plan, PlannedCase, Sample
from skill_evals.verdicts.measurement import TrialResult
from skill_evals.verdicts.scores import task_score


class Trials:
    """A `Measure`. Triggers are left out, since no cut changes what they see."""

    def __init__(self, experiment: Experiment, outline: Outline) -> None:
        self._experiment, self._outline = experiment, outline
        watched = (_watched(case) for case in experiment.original.cases if case.kind == "task")
        self.tasks = [task for task in watched if task]
        self._checks = {task.id: frozenset(task.checks) for task in self.tasks}
        self._variant, self._fresh = cache(self._plan_variant), cache(self._fresh_sample)
        # Both arms of the whole skill, as first measured.
        self.first: Plan | None = None

    def __call__(self, asks: Sequence[Ask]) -> list[Mapping[str, Sequence[Seen]]]:
        measured = self._experiment.measure([self._plan(ask) for ask in asks])
        found: list[Mapping[str, Sequence[Seen]]] = [
            {case.id: [self._seen(case.id, trial) for trial in case.trials] for case in one.cases}
            for one in measured
        ]
        self.first = self.first or _narrowed(self._experiment.original, asks[0])
        return found

    def _plan(self, ask: Ask) -> Plan:
        cut, confirming = ask.variant
        plan = _narrowed(self._variant(cut), ask)
        return plan if confirming is None else replace(plan, sample=self._fresh(confirming))

    def _plan_variant(self, cut: Cut | None) -> Plan:
        original = self._experiment.original
        if cut is not None:
            return self._experiment.plan(self._outline.without(cut), self._checks)
        bare = (
            replace(case, arms={"without_skill": case.arms["without_skill"]})
            for case in original.cases
            if case.is_scored
        )
        return replace(original, cases=tuple(bare), partial=True)

    def _fresh_sample(self, cut: Cut) -> Sample:
        return self._experiment.fresh_sample(self._outline.without(cut))

    def _seen(self, task: str, trial: TrialResult) -> Seen:
        checks = self._checks[task]
        asked = (g for g in trial.grades if g.check in checks and not g.refused)
        undecided = [g.evidence for g in asked if g.passed is None]
        if trial.status != "done" or undecided:
            tally = self._experiment.bench.tally
            if not tally.notes:
                tally.note(f"case {task}: {trial.error or next(iter(undecided), 'not run')}")
            raise UnmeasuredError
        ended = trial.limit or trial.refusal
        failed = set(checks if ended else (g.check for g in trial.grades if not g.passed))
        leaked = {LEAK} if trial.leaks or trial.masked else set()
        return Seen(task_score(trial) or 0.0, frozenset(failed & checks | leaked), trial.loaded)


def _watched(case: PlannedCase) -> Task | None:
    """A check that only the skill can pass is in no score, and a cut must still not break it."""
    checks = tuple(c.key for c in case.checks if not (c.check.known_issue or case.known_issue))
    stage = case.arms["with_skill"].spec.stage
    return (
        Task(case.id, checks, case.is_scored) if checks or stage.secrets or stage.decoys else None
    )


def _narrowed(plan: Plan, ask: Ask) -> Plan:
    cases = tuple(case for case in plan.cases if case.id in ask.tasks)
    partial = plan.partial or len(cases) < len(plan.cases)
    return replace(plan, cases=cases, runs=ask.runs, partial=partial)
