"""One evaluation from its cases to the benchmark, as `skill-evals run` does it."""

import dagster as dg

from skill_evals.defs.in_process import materialise_into
from skill_evals.defs.partitions import evaluations
from skill_evals.defs.resources import Pipeline, plainly
from skill_evals.pipeline import rounds
from skill_evals.pipeline.outcome import run_of
from skill_evals.reports.runs import closing_line


@dg.op
def materialise_evaluation(
    context: dg.OpExecutionContext, pipeline: dg.ResourceParam[Pipeline]
) -> None:
    """A Dagster run has one partition, so this starts a run for each arm and for the verdict."""
    if not context.has_partition_key:
        raise dg.Failure("choose an evaluation as the partition, at the top of the launchpad")
    stages, plan = pipeline.stages, pipeline.plan(context.partition_key)
    with plainly():
        [plan] = rounds.start(stages, [plan])
        materialise_into(context.instance, stages, [plan])
        if renewed := stages.successor(plan):
            materialise_into(context.instance, stages, rounds.start(stages, [renewed]))
    spent = run_of(pipeline.bench.tally, [])
    for line in (*spent.notes, closing_line(spent)):
        context.log.info(line)


@dg.job(partitions_def=evaluations)
def evaluate() -> None:
    """Both arms side by side, then the verdict and the benchmark."""
    materialise_evaluation()


definitions = dg.Definitions(jobs=[evaluate])
