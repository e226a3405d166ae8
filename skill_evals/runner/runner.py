"""Takes plans to their end: rounds, baselines, a model or judge that changes, and interruption."""

import logging
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.planning.borrowing import note_version
from skill_evals.planning.pairs import StoredPair
from skill_evals.planning.plan import (
    Plan,
    PlannedTrial,
    Sample,
    open_sample,
    sample_after_model_change,
    save_plan,
)
from skill_evals.planning.stored import judge_model, judge_model_name
from skill_evals.records import Arm
from skill_evals.runner import rounds
from skill_evals.runner.baselines import remember_baseline
from skill_evals.runner.bench import Bench
from skill_evals.runner.earlier_samples import earlier_samples
from skill_evals.runner.launching import Launcher, scope
from skill_evals.runner.measuring import measure
from skill_evals.runner.pairs import can_be_judged, give_up_pruned, judge_pair, pairs_of
from skill_evals.runner.steps import AGENT_RUNS, JUDGE_GRADES, STEPS, Step
from skill_evals.verdicts import history
from skill_evals.verdicts.advice import with_overfitting_note
from skill_evals.verdicts.evaluation import Evaluation, decide, models
from skill_evals.verdicts.history import Recorded
from skill_evals.verdicts.measurement import Measurement, TrialResult

JUDGE_CHANGES = 3

# Yields each plan that is to be run next, and returns the one to reach a verdict from.
Course = Generator[Plan, None, Plan]

_log = logging.getLogger(__name__)


class ModelChangedError(SetupError):
    """New trials or grades cannot be compared with earlier ones. All of them are stored."""

    def __init__(self, message: str, hint: str, plans: Sequence[Plan]) -> None:
        super().__init__(message, hint)
        self.plans = plans


class Runner:
    """Runs only what the store lacks. A cap or a provider's error raises nothing: it leaves
    trials missing, and a note in the bench's tally.

    `baselines` are by skill and target. Each is run in its plan's sample, and is never recorded.
    """

    def __init__(
        self, bench: Bench, baselines: Mapping[tuple[str, str], Plan] | None = None
    ) -> None:
        self.bench = bench
        self._baselines = dict(baselines or {})
        self._launcher = Launcher(bench)
        # All the work of the current call, and by a plan's id the part that it waits for.
        self._submitted: list[Future[None]] = []
        self._started: dict[str, list[Future[None]]] = {}
        # By `judge_model_name`: an evaluation's plans, and the judge of its last measurement.
        self._judged: defaultdict[str, dict[str, Plan]] = defaultdict(dict)
        self._judges: dict[str, str | None] = {}

    def run(self, plans: Sequence[Plan]) -> list[Plan]:
        """Run the plans side by side, and return each in the round and the sample it ended in."""
        courses = [self._course(plan) for plan in plans]
        due = {place: next(course) for place, course in enumerate(courses)}
        ended: dict[int, Plan] = {}
        with self._attending():
            give_up_pruned(self._pairs(*due.values()))
            self._start(due.values())
            while due:
                place = next(iter(due))
                self._wait(plan := due.pop(place))
                self._started[plan.id] += self._judge_pairs(plan)
                try:
                    due[place] = next(courses[place])
                except StopIteration as end:
                    ended[place] = end.value
                else:
                    give_up_pruned(self._pairs(due[place]))
                    self._start([due[place]])
        self._judges.clear()
        return [ended[place] for place in range(len(plans))]

    def run_step(self, step: Step, plan: Plan, arm: Arm | None = None) -> Plan:
        """Do one step for each trial, and return the plan that the later steps are to use.

        Rounds, a baseline and a new sample need both arms graded, so they take a whole `run`.
        """
        if step is AGENT_RUNS and (plan.max_runs or self._baseline(plan)):
            return self.run([plan])[0]
        with self._attending():
            if step is AGENT_RUNS:
                note_version(self.bench.store, plan)
                give_up_pruned(self._pairs(plan))
            self._do([step], self._survey(plan, arm)[0])
            if step is JUDGE_GRADES:
                self._keep_to_one_judge(plan)
                self._judge_pairs(plan)
        if step is AGENT_RUNS and (sample := self._new_sample(plan)):
            return self.run([self._moved(plan, sample)])[0]
        return plan

    def measure(self, plans: Sequence[Plan], like: Sequence[Measurement] = ()) -> list[Measurement]:
        """Run the plans as they are, for comparison with one another and with `like`. That goes by
        their scores, so no pair is judged.

        Raises ModelChangedError if another model answers, as the agent or as the judge. The
        agent's new trial is then the first of the sample that the next command carries on with.
        """
        store = self.bench.store
        for plan in plans:
            if earlier := _models_of(plan, like):
                self._launcher.hold_to(plan, earlier[0])
            if any(_evaluation(plan) == _evaluation(one) for one in like):
                self._judges.setdefault(judge_model_name(plan), judge_model(store, plan))
        with self._attending():
            self._start(plans)
            for plan in plans:
                self._wait(plan)
        measured = [measure(self.bench, plan) for plan in plans]
        self._require_one_model(plans, [*like, *measured])
        return measured

    def regrade(self, plan: Plan) -> None:
        """Give the stored trials the traces and grades that they lack. Starts no agent.
        Raises ModelChangedError if another model answers as the judge."""
        self._judges[judge_model_name(plan)] = judge_model(self.bench.store, plan)
        found = self.bench.all_stored(plan)
        stale = [s.planned for s in found if s.trial and not (s.finished or s.lost)]
        with self._attending():
            self._do([step for step in STEPS if step is not AGENT_RUNS], stale)
        if change := self._change_of_judge(plan):
            raise ModelChangedError(*change, [plan])

    def evaluate(self, plan: Plan) -> Evaluation:
        """From what is stored, and without recording it."""
        bench, baseline = self.bench, self._baselines.get(_evaluation(plan))
        measured = rounds.measure_baseline(bench, baseline, plan) if baseline else None
        earlier = list(earlier_samples(bench, plan, baseline))
        found = decide(measure(bench, plan), bench.project.settings.gate, measured, earlier)
        return with_overfitting_note(
            found, partial(history.marks, bench.store, plan.skill, plan.target)
        )

    def record(self, plan: Plan) -> Recorded:
        """Make its evaluation the latest result."""
        bench = self.bench
        recorded = history.record(bench.store, self.evaluate(plan))
        trials = [trial for case in recorded.evaluation.measurement.cases for trial in case.trials]
        pairs = recorded.evaluation.measurement.pairs
        if all(map(_is_graded, trials)) and all(pair.outcome != "missing" for pair in pairs):
            bench.completed(plan).note([str(trial.id) for trial in trials])
        return recorded

    # Which plan comes next

    def _course(self, asked: Plan) -> Course:
        """It starts again only once, since a provider may go back and forth between models."""
        plan = yield from self._rounds(asked)
        if successor := self._successor(plan):
            plan = yield from self._rounds(replace(successor, max_runs=asked.max_runs))
        if sample := self._new_sample(plan):
            plan = yield from self._rounds(self._moved(plan, sample))
        return plan

    def _rounds(self, asked: Plan) -> Course:
        """Those of `--runs auto`, and then those against the baseline. Where a cap cuts a round
        short, the verdict is that of the round before."""
        bench, name = self.bench, f"{asked.skill} on {asked.target}"
        plan = rounds.due_round(bench, replace(asked, raised={}))
        reached = self._reached(plan)
        yield plan
        while plan.max_runs and self._started.get(plan.id) and not self._new_sample(plan):
            if following := rounds.next_round(bench, plan):
                said = "%s: not settled at %d repeats, going on to %d"
                _log.info(said, name, plan.runs, following.runs)
                yield (plan := following)
                continue
            if whole := rounds.round_before_the_cut(bench, plan):
                yield (plan := whole)
            break
        if not self._reached(plan) <= reached:  # a later repeat has opened what changed
            yield plan

        whole = plan
        while rounds.most_runs(bench.project) and (baseline := self._baseline(plan)):
            if self._new_sample(plan):
                return plan
            if rounds.is_cut_short(bench, plan, baseline):
                break
            whole = plan
            if not (following := rounds.next_baseline_round(plan, self.evaluate(plan))):
                break
            said = "%s: the comparison with the baseline is open, going on to %d repeats"
            _log.info(said, name, following.most_runs)
            yield (plan := following)
        return whole

    def _successor(self, plan: Plan) -> Plan | None:
        """For the installed harness, if a plan that was kept on another needs a trial after all."""
        bench, evaluation = self.bench, _evaluation(plan)
        if evaluation not in self._launcher.outdated or evaluation not in bench.successors:
            return None
        said = "%s on %s: it needs new trials, so both arms move to the installed harness"
        _log.info(said, *evaluation)
        for key in self._launcher.outdated.pop(evaluation):
            bench.tally.forget(key)
        self._moved(plan, plan.sample)
        successor, baseline = bench.successors.pop(evaluation)()
        self._baselines |= {evaluation: baseline} if baseline else {}
        return successor

    def _baseline(self, plan: Plan) -> Plan | None:
        found = self._baselines.get(_evaluation(plan))
        return rounds.beside(self.bench, found, plan) if found else None

    def _reached(self, plan: Plan) -> set[str]:
        """The cases in which the baseline needs trials of its own."""
        baseline = self._baseline(plan)
        return {case.id for case in rounds.unshared(baseline, plan).cases} if baseline else set()

    # Starting and waiting

    @contextmanager
    def _attending(self) -> Iterator[None]:
        """No work outlives the call that started it."""
        try:
            yield
        except Exception:
            # Agents that are running are being paid for, so they finish and are stored.
            wait([future for future in self._submitted if not future.cancel()])
            raise
        except BaseException:  # Ctrl-C, a signal, or Terminate in Dagster
            self.bench.pool.close()
            raise
        finally:
            self._submitted.clear()
            self._started.clear()

    def _start(self, plans: Iterable[Plan]) -> None:
        """Send each unfinished trial through all the steps. Arms then alternate, and a cap
        leaves graded trials behind rather than ungraded ones."""
        bench = self.bench
        ours, theirs = [], []
        for plan in plans:
            save_plan(bench.store, plan)
            for side in filter(None, (plan, self._baselines.get(_evaluation(plan)))):
                note_version(bench.store, replace(side, sample=plan.sample))
            ours.append((plan.id, plan))
            if baseline := self._baseline(plan):
                remember_baseline(bench.store, plan, baseline)
                theirs.append((plan.id, rounds.unshared(baseline, plan)))
        waiting: list[tuple[str, PlannedTrial]] = []
        needed: list[str] = []
        for plan_id, side in (*ours, *theirs):
            self._started[plan_id] = []
            unfinished, targets = self._survey(side)
            waiting += ((plan_id, planned) for planned in unfinished)
            needed += targets
        for target in needed:
            bench.targets.prepare(target)
        bench.tally.start_clock()
        for plan_id, planned in waiting:
            self._started[plan_id].append(self._submit(STEPS, planned))

    def _wait(self, plan: Plan) -> None:
        for future in self._started[plan.id]:
            future.result()
        self._keep_to_one_judge(plan)

    def _survey(self, plan: Plan, arm: Arm | None = None) -> tuple[list[PlannedTrial], list[str]]:
        """The unfinished trials, and the targets that they need. Sets what to expect of them:
        their number, their cost and their model."""
        bench, found = self.bench, list(self.bench.all_stored(plan, arm))
        self._judged[judge_model_name(plan)][plan.id] = plan
        self._launcher.expect_model(plan)
        for stored in found:
            if stored.finished:
                bench.tally.finish(stored.planned.key, "reused", stored.saved)
            else:
                bench.tally.plan(stored.planned.key)
        # By key, since a library's skills share the trials of a prompt.
        unfinished = list({s.planned.key: s.planned for s in found if not s.finished}.values())
        return unfinished, list(bench.foresee(plan, found).working) if unfinished else []

    def _do(self, steps: Sequence[Step], trials: Iterable[PlannedTrial]) -> None:
        for future in [self._submit(steps, planned) for planned in trials]:
            future.result()

    def _submit(self, steps: Sequence[Step], planned: PlannedTrial) -> Future[None]:
        def walk() -> None:
            for step in steps:
                step.work(self._launcher, planned)

        self._submitted.append(future := self.bench.pool.submit(walk))
        return future

    # The pairs of `prefer` checks

    def _pairs(self, *plans: Plan) -> list[StoredPair]:
        """With the control, and with any baseline."""
        found = []
        for plan in plans:
            found += pairs_of(self.bench, plan)
            if baseline := self._baseline(plan):
                found += pairs_of(self.bench, plan, baseline)
        return found

    def _judge_pairs(self, plan: Plan) -> list[Future[None]]:
        """Once the trials have ended, since a pair needs two. Returns the work that it did."""
        bench, done = self.bench, []
        for _ in range(JUDGE_CHANGES):
            due = list(filter(can_be_judged, self._pairs(plan)))
            if not due or self._new_sample(plan):
                break
            work = [bench.pool.submit(partial(judge_pair, bench, pair)) for pair in due]
            self._submitted += work
            done += work
            for future in work:
                future.result()
            if judge_model_name(plan) not in bench.judge_moved:
                break
            self._keep_to_one_judge(plan)
        return done

    # Keeping to one model

    def _new_sample(self, plan: Plan) -> Sample | None:
        """The sample to move to, if either version has met another model."""
        bench, baseline = self.bench, self._baseline(plan)
        for side in filter(None, (plan, baseline)):
            if sample := self._launcher.replaced.get(scope(side)):
                return sample
        if baseline is None:
            return None
        return self._sample_of_one_model(plan, [measure(bench, baseline), measure(bench, plan)])

    def _sample_of_one_model(self, plan: Plan, measured: Sequence[Measurement]) -> Sample | None:
        """For versions that share no trial, and were stored before and after a change."""
        answered = _models_of(plan, measured)
        if len(answered) < 2:
            return None
        sample = sample_after_model_change(plan, answered[0], answered[-1])
        open_sample(self.bench.store, plan.skill, plan.target, sample)
        return sample

    def _moved(self, plan: Plan, sample: Sample) -> Plan:
        for side in filter(None, (plan, self._baseline(plan))):
            for planned in side.trials():
                self.bench.tally.forget(planned.key)
        return replace(plan, sample=sample)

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
            self._do([JUDGE_GRADES], stale.values())

    def _require_one_model(self, plans: Sequence[Plan], measured: Sequence[Measurement]) -> None:
        halted = {_evaluation(plan) for plan in plans if scope(plan) in self._launcher.replaced}
        changes: dict[tuple[str, str], tuple[str, str]] = {}
        for evaluation, plan in {_evaluation(plan): plan for plan in plans}.items():
            if change := self._change_of_judge(plan):
                changes[evaluation] = change
            if evaluation in halted or self._sample_of_one_model(plan, measured):
                changes[evaluation] = (
                    f"another model began to answer for {plan.target}",
                    "run the command again, to compare trials of the new model only",
                )
        if changes:
            affected = [plan for plan in plans if _evaluation(plan) in changes]
            raise ModelChangedError(*changes[_evaluation(affected[0])], affected)

    def _change_of_judge(self, plan: Plan) -> tuple[str, str] | None:
        """As a message and a hint, if there has been one since the last measurement."""
        name, judge = judge_model_name(plan), judge_model(self.bench.store, plan)
        before, self._judges[name] = self._judges.get(name), judge
        if before in (None, judge):
            return None
        return (
            f"{judge} began to answer as the judge, in place of {before}",
            "run the command again: it keeps the trials, and the new judge grades them all",
        )


def _evaluation(one: Plan | Measurement) -> tuple[str, str]:
    return one.skill, one.target


def _models_of(plan: Plan, measured: Iterable[Measurement]) -> list[str]:
    """In order, from those of the plan's evaluation that one model answered."""
    found = (models(one) for one in measured if _evaluation(one) == _evaluation(plan))
    return list(dict.fromkeys(names[0] for names in found if len(names) == 1))


def _is_graded(trial: TrialResult) -> bool:
    return trial.status == "done" and all(
        grade.passed is not None or grade.refused for grade in trial.grades
    )
