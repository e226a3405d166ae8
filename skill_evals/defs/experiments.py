"""What the jobs on one evaluation share."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from skill_evals.defs.resources import Pipeline, plainly
from skill_evals.features.experiment import Experiment
from skill_evals.features.watch.fleet import Fleet
from skill_evals.planning.plan import Plan
from skill_evals.reports.runs import closing_line
from skill_evals.runner.outcome import run_of


@contextmanager
def on_partition(context: dg.OpExecutionContext, pipeline: Pipeline) -> Iterator[Plan]:
    """The plan of the run's evaluation. Afterwards, logs what was spent."""
    if not context.has_partition_key:
        raise dg.Failure("choose an evaluation as the partition, at the top of the launchpad")
    with plainly():
        yield pipeline.plan(context.partition_key)
    spent = run_of(pipeline.bench.tally, [])
    for line in (*spent.notes, closing_line(spent)):
        context.log.info(line)


@contextmanager
def experimenting(context: dg.OpExecutionContext, pipeline: Pipeline) -> Iterator[Experiment]:
    """With the cases and caps of the `pipeline` resource."""
    bench = pipeline.bench
    with on_partition(context, pipeline) as plan:
        member = Fleet(bench).member(plan.skill, plan.target)
        project = member.project.overridden(runs=plan.runs)
        yield Experiment(bench, member.suite, plan.target, [c.id for c in plan.cases], project)
