"""`skill-evals improve` and `skill-evals run --fix`, as jobs. Neither changes a user's file."""

import dagster as dg
from pydantic import Field

from skill_evals.defs.evaluating import materialise_evaluation
from skill_evals.defs.experiments import experimenting
from skill_evals.defs.partitions import evaluations
from skill_evals.defs.resources import Pipeline, plainly
from skill_evals.features.experiment import forecast_lines, write_patch
from skill_evals.features.fix import DEFAULT_ATTEMPTS, Retried, Retrier
from skill_evals.features.improve.output import improvement_text
from skill_evals.features.improve.rewrite import Options, Rewrite
from skill_evals.verdicts import history

_DEFAULTS = Options()


class ImproveConfig(dg.Config):
    rounds: int = Field(default=_DEFAULTS.rounds, ge=1, description="Changes to try.")
    confirm_runs: int = Field(
        default=_DEFAULTS.confirm_runs, ge=2, description="Fresh repeats of each held-out case."
    )
    proposer: str | None = Field(default=None, description="The model that rewrites.")
    trust_checks: bool = Field(default=False, description="Do not ask whether a check is wrong.")


class FixConfig(dg.Config):
    attempts: int = Field(default=DEFAULT_ATTEMPTS, ge=1, description="At each failed task.")


@dg.op
def improve_skill(
    context: dg.OpExecutionContext, config: ImproveConfig, pipeline: dg.ResourceParam[Pipeline]
) -> str:
    with experimenting(context, pipeline) as experiment:
        rewrite = Rewrite(experiment, Options(**config.model_dump()))
        context.log.info("\n".join(forecast_lines(rewrite.forecast())))
        found = rewrite.run()
        context.log.info(improvement_text(found))
        if found.edits:
            patch = write_patch(experiment, found.edits, "improve")
            context.add_output_metadata({"patch": dg.MetadataValue.path(patch)})
    if found.confirmation.finding == "incomplete":
        raise dg.Failure(found.confirmation.why, allow_retries=False)
    return found.confirmation.finding


@dg.op(ins={"evaluated": dg.In(dg.Nothing)})
def retry_failed_tasks(
    context: dg.OpExecutionContext, config: FixConfig, pipeline: dg.ResourceParam[Pipeline]
) -> None:
    bench, plan = pipeline.bench, pipeline.plan(context.partition_key)
    last = history.latest(bench.store, plan.skill, plan.target)
    retrier = Retrier(bench, [last.evaluation.measurement] if last else [], config.attempts)
    with plainly():
        if forecast := retrier.forecast():
            context.log.info("\n".join(forecast_lines(forecast)))
        retrier.retry()
    spent = retrier.spent()
    for line in (*spent.notes, Retried(retrier.record(), spent).text()):
        context.log.info(line)


@dg.job(partitions_def=evaluations)
def improve() -> None:
    """A model mends the description or the body, and held-out cases test the result."""
    improve_skill()


@dg.job(partitions_def=evaluations)
def fix() -> None:
    """The evaluation, then its failed tasks again with a hint. No attempt is scored."""
    retry_failed_tasks(evaluated=materialise_evaluation())


definitions = dg.Definitions(jobs=[improve, fix])
