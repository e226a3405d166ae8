"""One evaluation from its cases to the benchmark, as `skill-evals run` does it."""

import dagster as dg

from skill_evals.defs.experiments import on_partition
from skill_evals.defs.in_process import materialise_into
from skill_evals.defs.partitions import evaluations
from skill_evals.defs.resources import Pipeline
from skill_evals.runner import rounds


@dg.op
def materialise_evaluation(
    context: dg.OpExecutionContext, pipeline: dg.ResourceParam[Pipeline]
) -> None:
    """A Dagster run has one partition, so this starts a run for each arm and for the verdict."""
    stages = pipeline.stages
    with on_partition(context, pipeline) as asked:
        [plan] = rounds.start(stages, [asked])
        materialise_into(context.instance, stages, [plan])
        if renewed := stages.successor(plan):
            materialise_into(context.instance, stages, rounds.start(stages, [renewed]))


@dg.job(partitions_def=evaluations)
def evaluate() -> None:
    """Both arms side by side, then the verdict and the benchmark."""
    materialise_evaluation()


definitions = dg.Definitions(jobs=[evaluate])
