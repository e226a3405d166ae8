"""The commands that make no asset, as jobs. None changes a file of the user's."""

from collections.abc import Iterator
from contextlib import contextmanager

import click
import dagster as dg
from pydantic import Field

from skill_evals.defs.partitions import evaluations
from skill_evals.defs.resources import Core, Pipeline, plainly
from skill_evals.errors import InputError
from skill_evals.features.ablate.ablation import DEFAULT_BUDGET, DEFAULT_MARGIN, Ablator
from skill_evals.features.ablate.output import ablation_text
from skill_evals.features.experiment import Experiment, forecast_lines, write_patch
from skill_evals.features.fix import DEFAULT_ATTEMPTS, Retried, Retrier, summary
from skill_evals.features.improve.output import improvement_text
from skill_evals.features.improve.rewrite import Options, Rewrite
from skill_evals.features.watch import standing
from skill_evals.features.watch.fleet import Fleet
from skill_evals.features.watch.output import standing_line
from skill_evals.reports import terminal
from skill_evals.verdicts.evaluation import gaps

_DEFAULTS = Options()


class AblateConfig(dg.Config):
    budget: int = Field(default=DEFAULT_BUDGET, ge=1, description="Trials, stored ones included.")
    margin: int = Field(
        default=DEFAULT_MARGIN, ge=1, le=50, description="The loss, in points, to rule out."
    )


@dg.op
def ablate_skill(context: dg.OpExecutionContext, config: AblateConfig, pipeline: Core) -> str:
    with _experimenting(context, pipeline) as experiment:
        ablator = Ablator(experiment, config.budget, config.margin)
        context.log.info("\n".join(forecast_lines(ablator.forecast())))
        found = ablator.run()
        context.log.info(click.unstyle(ablation_text(found)))
        if found.edits:
            patch = write_patch(experiment, found.edits, "ablate")
            context.add_output_metadata({"patch": dg.MetadataValue.path(patch)})
    if found.findings.ending == "stopped":
        why = "a cap or an error stopped it; launch it again to resume"
        raise dg.Failure(why, allow_retries=False)
    return found.findings.ending


@dg.job(partitions_def=evaluations)
def ablate() -> None:
    """Which sections and reference files the skill needs, and a shorter skill."""
    ablate_skill()


class ImproveConfig(dg.Config):
    rounds: int = Field(default=_DEFAULTS.rounds, ge=1, description="Changes to try.")
    confirm_runs: int = Field(
        default=_DEFAULTS.confirm_runs, ge=2, description="Fresh repeats of each held-out case."
    )
    proposer: str | None = Field(default=None, description="The model that rewrites.")
    trust_checks: bool = Field(default=False, description="Do not ask whether a check is wrong.")


@dg.op
def improve_skill(context: dg.OpExecutionContext, config: ImproveConfig, pipeline: Core) -> str:
    with _experimenting(context, pipeline) as experiment:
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


@dg.job(partitions_def=evaluations)
def improve() -> None:
    """A model rewrites the description or the body, and held-out cases test the result."""
    improve_skill()


class FixConfig(dg.Config):
    attempts: int = Field(default=DEFAULT_ATTEMPTS, ge=1, description="At each failed task.")


@dg.op
def retry_failed_tasks(context: dg.OpExecutionContext, config: FixConfig, pipeline: Core) -> None:
    with plainly():
        [plan] = pipeline.runner.run([pipeline.plan])
        found = pipeline.runner.record(plan).evaluation
        context.log.info(click.unstyle(terminal.render([found])))
        context.log.info(pipeline.spent())
        retrier = Retrier(pipeline.bench, [found.measurement], config.attempts)
        if forecast := retrier.forecast():
            context.log.info("\n".join(forecast_lines(forecast)))
        retrier.retry()
    spent, fixes = retrier.spent(), retrier.record()
    for line in (*spent.notes, Retried(fixes, spent).text()):
        context.log.info(line)
    left = [f"{t.case}: {summary(t)}" for t in fixes[0].tasks if t.status == "unfinished"]
    if why := [*gaps(found.measurement), *left]:
        raise dg.Failure("; ".join([*pipeline.bench.tally.notes, *why]), allow_retries=False)


@dg.job(partitions_def=evaluations)
def fix() -> None:
    """`skill-evals run --fix`: the failed tasks again, with a hint. No attempt is scored."""
    retry_failed_tasks()


class AcceptConfig(dg.Config):
    skills: list[str] = Field(min_length=1, description="The skills whose findings to close.")
    targets: list[str] = Field(default=[], description="Only on these targets.")


@dg.op
def accept_findings(context: dg.OpExecutionContext, config: AcceptConfig, pipeline: Core) -> None:
    with plainly():
        for one in standing.accept(pipeline.bench.store, config.skills, config.targets):
            context.log.info(f"accepted {standing_line(one)}")


@dg.job
def accept() -> None:
    """Close what the nightly watch found: the latest result becomes the one to compare with."""
    accept_findings()


@contextmanager
def _experimenting(context: dg.OpExecutionContext, pipeline: Pipeline) -> Iterator[Experiment]:
    """With the cases and caps of the `pipeline` resource."""
    with plainly():
        bench, plan = pipeline.bench, pipeline.plan
        member = Fleet(bench).member(plan.skill, plan.target)
        if member.suite.skill.is_several:
            raise InputError(f"{plan.skill}: this job works on one skill at a time")
        project = member.project.overridden(runs=plan.runs)
        yield Experiment(bench, member.suite, plan.target, [c.id for c in plan.cases], project)
    context.log.info(pipeline.spent())
