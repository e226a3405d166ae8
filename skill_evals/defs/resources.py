"""The runner and the plan that the steps of one Dagster run share, and the launchpad's keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import dagster as dg
from pydantic import Field

from skill_evals.defs.partitions import PARTITION, read_evaluation_key
from skill_evals.errors import InputError, UserError
from skill_evals.features.watch.fleet import Fleet, daily_bench, daily_caps, remember_runs
from skill_evals.planning.plan import Plan, load_plan
from skill_evals.records import Arm
from skill_evals.reports.runs import closing_line, note_lines
from skill_evals.runner.bench import Bench
from skill_evals.runner.outcome import run_of
from skill_evals.runner.runner import Runner
from skill_evals.settings import open_project

# Dagster's tags on a run.
BACKFILL, RETRY = "dagster/backfill", "dagster/retry_number"
# Gives a run the day's caps and ledger.
UNATTENDED = "skill-evals/unattended"
# The stored plan that a sensor asked a run to use.
PLAN = "skill-evals/plan"

Cap = TypeVar("Cap", int, float)


class Pipeline:
    def __init__(self, bench: Bench, run: dg.DagsterRun, asked: "PipelineResource") -> None:
        self.bench, self.runner = bench, Runner(bench)
        self.arm: Arm | None = None if asked.arm == "both" else asked.arm
        self._run, self._asked = run, asked
        # Logged last, since a run's page opens at the end of its log.
        self.summary = ""

    @cached_property
    def plan(self) -> Plan:
        """The files as they are when the run's first step begins. A re-execution looks afresh."""
        bench, tags, asked = self.bench, self._run.tags, self._asked
        if PARTITION not in tags:
            raise InputError("choose an evaluation as the partition, at the top of the launchpad")
        is_given = PLAN in tags and not self._run.parent_run_id
        if is_given and (given := load_plan(bench.store, tags[PLAN])):
            return given
        fleet = Fleet(bench)
        member = fleet.member(*read_evaluation_key(tags[PARTITION]))
        plan = fleet.draft(member, asked.cases, asked.runs).save(bench.store)
        if asked.runs and not plan.partial:
            remember_runs(bench, plan, asked.runs)
        return plan

    def spent(self) -> str:
        run = run_of(self.bench.tally, [])
        return "\n".join([*note_lines(run), closing_line(run)])


class PipelineResource(dg.ConfigurableResource[Pipeline]):
    """The project around the current folder. What is left out here is as in skill-evals.yaml."""

    # Dagster has no type for a number or a word. It is checked as the setting is.
    runs: Any = Field(default=None, description="Repeats of each case in each arm, or auto.")
    cases: list[str] = Field(default=[], description="Only these cases: globs of ids, or tag:NAME.")
    arm: Literal["both", "with_skill", "without_skill"] = Field(
        default="both", description="The arm whose trials are run and graded."
    )
    max_cost: float | None = Field(default=None, description="US dollars, up to the project's cap.")
    max_trials: int | None = Field(default=None, description="Trials, up to the project's cap.")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Pipeline]:
        assert context.run
        with plainly():
            bench = self._bench(context.run)
        with bench:
            pipeline = Pipeline(bench, context.run, self)
            yield pipeline
            if pipeline.summary and context.log:
                context.log.info(pipeline.summary)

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
        first = run.root_run_id if RETRY in run.tags else run.run_id
        bench = Bench(project, ledger_name=run.tags.get(BACKFILL, first))
        bench.ledger.cap_by_default()
        return bench


Core = dg.ResourceParam[Pipeline]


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
