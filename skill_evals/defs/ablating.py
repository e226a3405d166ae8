"""`skill-evals ablate` as a job. It changes no file of the user's."""

import click
import dagster as dg
from pydantic import Field

from skill_evals.defs.experiments import experimenting
from skill_evals.defs.partitions import evaluations
from skill_evals.defs.resources import Pipeline
from skill_evals.features.ablate.ablation import DEFAULT_BUDGET, DEFAULT_MARGIN, Ablator
from skill_evals.features.ablate.output import ablation_text
from skill_evals.features.experiment import forecast_lines, write_patch


class AblateConfig(dg.Config):
    budget: int = Field(default=DEFAULT_BUDGET, ge=1, description="Trials, stored ones included.")
    margin: int = Field(
        default=DEFAULT_MARGIN, ge=1, le=50, description="The loss, in points, to rule out."
    )


@dg.op
def ablate_skill(
    context: dg.OpExecutionContext, config: AblateConfig, pipeline: dg.ResourceParam[Pipeline]
) -> str:
    with experimenting(context, pipeline) as experiment:
        ablator = Ablator(experiment, config.budget, config.margin)
        context.log.info("\n".join(forecast_lines(ablator.forecast())))
        found = ablator.run()
        context.log.info(click.unstyle(ablation_text(found)))
        if found.edits:
            patch = write_patch(experiment, found.edits, "ablate")
            context.add_output_metadata({"patch": dg.MetadataValue.path(patch)})
    if found.findings.ending == "stopped":
        why = "a cap or an error stopped it; launch it again to carry on"
        raise dg.Failure(why, allow_retries=False)
    return found.findings.ending


@dg.job(partitions_def=evaluations)
def ablate() -> None:
    """Which sections and reference files the skill needs, and a shorter skill."""
    ablate_skill()


definitions = dg.Definitions(jobs=[ablate])
