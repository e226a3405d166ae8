"""The core, as the assets reach it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import dagster as dg
from pydantic import Field

from skill_evals.defs import runs
from skill_evals.defs.partitions import evaluation_key, evaluation_of, read_evaluation_key
from skill_evals.errors import UserError
from skill_evals.features.watch.fleet import Fleet, daily_bench, daily_caps, remember_runs
from skill_evals.planning.plan import Plan, load_plan
from skill_evals.records import Arm, digest
from skill_evals.runner import rounds
from skill_evals.runner.bench import Bench
from skill_evals.runner.stages import Stages
from skill_evals.settings import Runs, open_project

# On a run, this gives it the day's caps and ledger.
UNATTENDED = "skill-evals/unattended"
# "<run id> <plan id>". A re-execution inherits the tag, and the id tells it to look afresh.
_SNAPSHOT = "skill-evals/snapshot"

Cap = TypeVar("Cap", int, float)


class Pipeline:
    """The stages, and the plans that the caller has drafted."""

    def __init__(self, stages: Stages, plans: Iterable[Plan] = ()) -> None:
        self.stages, self.bench = stages, stages.bench
        self._plans = {evaluation_key(plan.skill, plan.target): plan for plan in plans}

    def plan(self, evaluation: str) -> Plan:
        return self._plans[evaluation]

    def run_agents(self, plan: Plan, arm: Arm) -> Plan:
        """Returns the plan that the rest of the run is to use."""
        self.stages.run_agents(plan, arm)
        return plan


class LaunchedPipeline(Pipeline):
    """For a run that Dagster launched. Its steps may be on several machines, so the plan that
    they share is named in the run's tags."""

    def __init__(self, stages: Stages, instance: dg.DagsterInstance, run_id: str) -> None:
        super().__init__(stages)
        self._instance, self._run_id = instance, run_id

    def take_snapshot(self, globs: list[str], repeats: Runs | None) -> None:
        store = self.bench.store
        with store.lock(digest(_SNAPSHOT, self._run_id)):
            run = self._instance.get_run_by_id(self._run_id)
            if run is None or runs.PARTITION not in run.tags:
                return
            evaluation = evaluation_of(run.tags[runs.PARTITION])
            taken_by, _, taken = run.tags.get(_SNAPSHOT, "").partition(" ")
            if taken_by == self._run_id and (plan := load_plan(store, taken)):
                self._plans[evaluation] = plan
                return
            asked = None if run.parent_run_id else run.tags.get(runs.PLAN)
            plan = load_plan(store, asked) if asked else None
            self._pin(plan or self._draft(evaluation, globs, repeats))

    def run_agents(self, plan: Plan, arm: Arm) -> Plan:
        """Runs both arms where the verdict needs it: in rounds, or if another model answers."""
        if plan.max_runs:
            plan = self._complete(plan)
        self.stages.run_agents(plan, arm)
        renewed = self.stages.successor(plan)
        return self._complete(renewed) if renewed else plan

    def _complete(self, plan: Plan) -> Plan:
        [plan] = rounds.start(self.stages, [plan])
        self._pin(plan)
        self.stages.run_agents(plan)
        return plan

    def _draft(self, evaluation: str, globs: list[str], repeats: Runs | None) -> Plan:
        fleet = Fleet(self.bench)
        member = fleet.member(*read_evaluation_key(evaluation))
        plan = fleet.draft(member, globs, repeats).save(self.bench.store)
        if repeats:
            remember_runs(self.bench, plan, repeats)
        return plan

    def _pin(self, plan: Plan) -> None:
        self._plans[evaluation_key(plan.skill, plan.target)] = plan
        self._instance.add_run_tags(self._run_id, {_SNAPSHOT: f"{self._run_id} {plan.id}"})
        runs.observe(self._instance, runs.versions_of(plan))


class PipelineResource(dg.ConfigurableResource[Pipeline]):
    """The project around the current folder. What is left out here is as in skill-evals.yaml."""

    # Dagster has no type for a number or a word. It is checked as the setting is.
    runs: Any = Field(default=None, description="Repeats of each case in each arm, or auto.")
    cases: list[str] = Field(default=[], description="Only these cases: globs of ids, or tag:NAME.")
    max_cost: float | None = Field(default=None, description="US dollars, up to the project's cap.")
    max_trials: int | None = Field(default=None, description="Trials, up to the project's cap.")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Pipeline]:
        run, instance = context.run, context.instance
        assert run and instance
        with plainly():
            bench = self._bench(run)
        with bench:
            pipeline = LaunchedPipeline(Stages(bench), instance, run.run_id)
            with plainly():
                pipeline.take_snapshot(self.cases, self.runs)
            yield pipeline

    def _bench(self, run: dg.DagsterRun) -> Bench:
        project = open_project(Path())
        if UNATTENDED in run.tags:
            cost, trials = daily_caps(project.settings)
            return daily_bench(
                project, _lower(cost, self.max_cost), _lower(trials, self.max_trials)
            )
        project = project.overridden(
            max_cost=_lower(project.settings.max_cost, self.max_cost),
            max_trials=_lower(project.settings.max_trials, self.max_trials),
        )
        # A retry that Dagster makes by itself draws on what is left of the first run's caps.
        first = run.root_run_id if runs.RETRY in run.tags else run.run_id
        bench = Bench(project, ledger_name=run.tags.get(runs.BACKFILL, first))
        bench.ledger.cap_by_default()
        return bench


def _lower(configured: Cap | None, asked: Cap | None) -> Cap | None:
    """Whoever can reach the UI may lower the project's caps, and may not raise them."""
    return min((cap for cap in (configured, asked) if cap is not None), default=None)


@contextmanager
def plainly() -> Iterator[None]:
    """Shows a fault of the user's as its message."""
    try:
        yield
    except UserError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
