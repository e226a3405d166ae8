"""Tries each failed task again until it passes or the attempts are used up."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from skill_evals.features.experiment import Forecast
from skill_evals.features.fix.hints import critique, hinted_plan
from skill_evals.features.fix.outcome import Attempt, Fixes, TaskFix
from skill_evals.features.outcomes import save_outcome
from skill_evals.grading.wording import listed
from skill_evals.planning.plan import Plan, PlannedCase, load_plan, save_plan
from skill_evals.runner.bench import Bench
from skill_evals.runner.measuring import measure
from skill_evals.runner.outcome import Run, run_of
from skill_evals.runner.stages import Stages
from skill_evals.verdicts import scores
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult

DEFAULT_ATTEMPTS = 2
_SUMS = ("ran", "errors", "skipped", "judge_calls", "cost", "estimated_cost")


class Waiting(NamedTuple):
    """A task's next attempt, and how many it has left, that one among them."""

    plan: Plan
    attempts: int


class Retrier:
    """Each hint follows from stored grades, so a second run finds the first one's attempts."""

    def __init__(self, bench: Bench, measurements: Sequence[Measurement], attempts: int) -> None:
        self._bench, self._measurements, self._attempts = bench, measurements, attempts
        self._before = run_of(bench.tally, [])

    def forecast(self) -> Forecast | None:
        """None where every attempt is stored."""
        bench, waiting = self._bench, self._waiting()
        if not waiting:
            return None
        outlooks = [bench.outlook(plan) for plan, _ in waiting]
        cases = listed([plan.cases[0].id for plan, _ in waiting])
        return Forecast(
            skill=listed(list(dict.fromkeys(plan.skill for plan, _ in waiting))),
            target=listed(list(dict.fromkeys(plan.target for plan, _ in waiting))),
            steps=(f"--fix: up to {counted(self._attempts, 'attempt')} at each task ({cases})",),
            trials=sum(attempts for _, attempts in waiting),
            cost=sum(one.cost * left for one, (_, left) in zip(outlooks, waiting, strict=True)),
            guessed=tuple(sorted({kind for outlook in outlooks for kind in outlook.guessed})),
            payers=bench.payers(outlooks),
        )

    def retry(self) -> None:
        """An attempt that meets a cap or an error is left for the next run."""
        stages, tried = Stages(self._bench), set[str]()
        while plans := [plan for plan, _ in self._waiting() if plan.id not in tried]:
            for plan in plans:
                save_plan(self._bench.store, plan)
                tried.add(plan.id)
            stages.complete(plans)

    def record(self) -> list[Fixes]:
        """Kept for the report, apart from the results that history and the tables are made of."""
        found = [
            Fixes(one.skill, one.target, one.plan, tuple(fix for fix, _ in self._tasks(one)))
            for one in self._measurements
        ]
        for fixes in found:
            save_outcome(self._bench.store, fixes.skill, fixes.target, fixes)
        return found

    def spent(self) -> Run:
        """What the attempts have added to the bench's tally."""
        bench, before = self._bench, self._before
        now = run_of(bench.tally, [])
        tasks = (fix for one in self._measurements for fix, _ in self._tasks(one))
        done = sum(a.outcome in ("pass", "fail", "refused") for fix in tasks for a in fix.attempts)
        added = {name: getattr(now, name) - getattr(before, name) for name in _SUMS}
        notes = tuple(note for note in now.notes if note not in before.notes)
        return replace(now, **added, reused=max(0, done - added["ran"]), saved=0.0, notes=notes)

    def _waiting(self) -> list[Waiting]:
        tasks = (task for measurement in self._measurements for task in self._tasks(measurement))
        return [waiting for _, waiting in tasks if waiting]

    def _tasks(self, measurement: Measurement) -> Iterator[tuple[TaskFix, Waiting | None]]:
        plan = load_plan(self._bench.store, measurement.plan)
        assert plan, "a plan is saved before it is measured"
        planned = {case.id: case for case in plan.cases}
        for case in measurement.cases:
            ours = case.arm("with_skill")
            failed = [trial for trial in ours if scores.outcome(case, trial) == "fail"]
            if failed and case.kind == "task" and not case.known_issue:
                attempts, waiting = self._follow(plan, planned[case.id], case, failed[0])
                passed = sum(scores.outcome(case, trial) == "pass" for trial in ours)
                yield TaskFix(case.id, passed, passed + len(failed), tuple(attempts)), waiting

    def _follow(
        self, plan: Plan, planned: PlannedCase, case: CaseResult, trial: TrialResult
    ) -> tuple[list[Attempt], Waiting | None]:
        """The attempts as far as the store has them. A hint keeps the lines of the one before,
        so that mending one fault does not bring another back."""
        attempts: list[Attempt] = []
        hint: tuple[str, ...] = ()
        for made in range(self._attempts):
            added = tuple(dict.fromkeys(line for line in critique(trial) if line not in hint))
            hint += added
            hinted = hinted_plan(plan, planned, hint, made + 1)
            [trial] = measure(self._bench, hinted).cases[0].trials
            outcome = scores.outcome(case, trial)
            attempts.append(Attempt(hint, added, outcome, trial.id, trial.loaded))
            if outcome in ("pass", "refused"):  # a refusal is stored, and gives no hint
                break
            if outcome != "fail":
                return attempts, Waiting(hinted, self._attempts - made)
        return attempts, None
