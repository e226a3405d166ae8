"""The pipeline as assets. Each does its own step, and fails if that is left unfinished."""

import warnings
from collections.abc import Iterator

import click
import dagster as dg

from skill_evals.benchmark import tables
from skill_evals.defs import metadata, publishing
from skill_evals.defs.metadata import Report
from skill_evals.defs.partitions import evaluations
from skill_evals.defs.resources import UNATTENDED, Core, Pipeline, plainly
from skill_evals.features.watch import output
from skill_evals.features.watch.night import keep_watch
from skill_evals.features.watch.survey import version_of
from skill_evals.planning.plan import Plan
from skill_evals.planning.stored import Stored
from skill_evals.records import Arm
from skill_evals.reports import terminal
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.measuring import measure, trial_result
from skill_evals.runner.pairs import pairs_of
from skill_evals.runner.steps import AGENT_RUNS, JUDGE_GRADES, STEPS, TRACES, Step
from skill_evals.trials.spending import RESUMES
from skill_evals.verdicts import scores
from skill_evals.verdicts.evaluation import gaps
from skill_evals.verdicts.gate import counted

# Checks by partition are in preview, which our users need not be told.
warnings.simplefilter("ignore", dg.PreviewWarning)
warnings.simplefilter("ignore", dg.BetaWarning)

Result = dg.MaterializeResult[None]
NIGHTLY = "nightly"

# Staleness reaches only direct children, so every step depends on this too.
skill_files = dg.AssetSpec(
    publishing.SOURCE,
    partitions_def=evaluations,
    description="The skill, its evals and the settings, as last observed.",
)


@dg.asset(partitions_def=evaluations, deps=[skill_files])
def prompt_cases(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """The cases, frozen in a plan with a key for every trial."""
    with plainly():
        plan = pipeline.plan
    return _result(context, Report(_observe(context, pipeline), metadata.of_cases(plan)))


def _step_asset(step: Step) -> dg.AssetsDefinition:
    @dg.asset(
        name=step.name,
        description=step.description,
        partitions_def=evaluations,
        deps=[skill_files, *(step.needs or [prompt_cases.key.to_user_string()])],
    )
    def asset(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
        bench = pipeline.bench
        with plainly():
            for needed in (one for one in STEPS if one.name in step.needs):
                _require(needed, pipeline, pipeline.arm, "Launch the job `evaluate`.")
            plan = pipeline.plan = pipeline.runner.run_step(step, pipeline.plan, pipeline.arm)
        if step in (AGENT_RUNS, JUDGE_GRADES):
            context.log.info(pipeline.spent())
        _require(step, pipeline, pipeline.arm, "What finished is kept: re-execute to resume.")
        said = metadata.of_step(step, bench, plan, measure(bench, plan)) | {"plan": plan.id}
        return _result(context, Report(_observe(context, pipeline), said))

    return asset


STEP_ASSETS = {step: _step_asset(step) for step in STEPS}
steps = [prompt_cases, *STEP_ASSETS.values()]
LAST_STEPS = [step.name for step in STEPS if not any(step.name in one.needs for one in STEPS)]


@dg.asset(
    partitions_def=evaluations,
    deps=[skill_files, *LAST_STEPS],
    # Not blocking: a failed gate must still reach the benchmark.
    check_specs=[
        dg.AssetCheckSpec(
            "gate",
            asset="verdicts",
            partitions_def=evaluations,
            description="Whether the skill ships.",
        )
    ],
)
def verdicts(context: dg.AssetExecutionContext, pipeline: Core) -> Iterator[Result]:
    """The lift, its interval and the verdict, with the gate as a check. Spends nothing."""
    bench = pipeline.bench
    with plainly():
        plan = pipeline.plan
        for step in STEPS:
            _require(step, pipeline, None, "Launch the job `evaluate`.")
        if why := "; ".join(gaps(measure(bench, plan))):
            raise dg.Failure(f"{why}. Launch the job `evaluate`.", allow_retries=False)
        recorded = pipeline.runner.record(plan)
    context.log.info(click.unstyle(terminal.render([recorded.evaluation])))
    said = metadata.of_verdict(recorded).metadata
    headline = f"{context.partition_key}: {said['verdict']}, gate {said['gate']}"
    pipeline.summary = f"{headline}\n{pipeline.spent()}"
    shown = publishing.shown_result(bench.store, plan.skill, plan.target) or recorded
    if shown.id != recorded.id:
        pipeline.summary += "\nThis run had only some of the cases, so the whole verdict stays."
    _observe(context, pipeline)
    yield _result(context, metadata.of_verdict(shown))


@dg.asset(deps=[verdicts], kinds={"duckdb"})
def benchmark(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """Tables of trials, tool calls, grades and verdicts."""
    with plainly():
        return _result(context, metadata.of_tables(tables.update(pipeline.bench.store)))


@dg.asset(
    deps=[verdicts],
    check_specs=[
        dg.AssetCheckSpec(name, asset="watch", description=description)
        for name, description in (
            ("no_regression", "Fails until every regression is fixed or accepted."),
            ("measured", "Fails if the last night could not measure everything that was due."),
        )
    ],
)
def watch(context: dg.AssetExecutionContext, pipeline: Core) -> Iterator[Result]:
    """The nightly watch. The job `nightly` runs a night. Anywhere else this only reports the last
    one, so that Materialize all does not start a night."""
    faults: list[str] = []
    if context.job_name == NIGHTLY:
        with plainly():
            night = keep_watch(pipeline.runner)
        pipeline.summary = output.night_text(night)
        faults = list(output.faults(night))
    yield _result(context, metadata.of_watch(pipeline.bench.store))
    if faults:
        raise dg.Failure(one_line("; ".join(faults), 2000), allow_retries=False)


evaluate = dg.define_asset_job(
    "evaluate",
    [*steps, verdicts, benchmark],
    description="One evaluation from its cases to the benchmark, as `skill-evals run` does it.",
)
run_arm = dg.define_asset_job(
    "run_arm", steps, description="Run and grade the trials, of one `arm` if you name it."
)
reach_verdict = dg.define_asset_job(
    "reach_verdict",
    [verdicts, benchmark],
    description="Reach a verdict from what is stored. Spends nothing.",
)
nightly = dg.define_asset_job(
    NIGHTLY,
    [watch],
    run_tags={UNATTENDED: "true"},
    description="Probe each target, rerun what has moved, and compare with the accepted results.",
)


def unfinished(step: Step, bench: Bench, plan: Plan, arm: Arm | None = None) -> list[Stored]:
    """The trials that a verdict needs, and that this step has not finished."""

    # A pair holds the verdict up only where the gate rests on it.
    is_gated = step is JUDGE_GRADES and bench.project.settings.gate.preferred
    pairs = pairs_of(bench, plan) if is_gated else []
    due = (pair for pair in pairs if pair.is_traced and pair.is_due)
    unjudged = {pair.ours.planned.key for pair in due if not pair.check.check.known_issue}

    def lacks(stored: Stored) -> bool:
        if step is AGENT_RUNS:
            return stored.trial is None or bool(stored.lost)
        if step is TRACES:
            return stored.trace is None or bool(stored.trace.spoiled)
        ours = [check for check in stored.ungraded if check.judged == (step is JUDGE_GRADES)]
        if stored.planned.key in unjudged or not all(map(stored.finding, ours)):
            return True
        # A check that cannot be decided holds the verdict up only if it is scored.
        is_scored = bool(ours) and stored.planned.case.is_scored
        return is_scored and scores.task_score(trial_result(stored)) is None

    found = bench.all_stored(plan, arm)
    return [stored for stored in found if not stored.planned.case.known_issue and lacks(stored)]


def _require(step: Step, pipeline: Pipeline, arm: Arm | None, remedy: str) -> None:
    bench = pipeline.bench
    if left := unfinished(step, bench, pipeline.plan, arm):
        rows = [
            {"case": one.planned.case.id, "arm": one.planned.arm, "cause": _cause(one)}
            for one in left
        ]
        # The first note may be of a change of model, which the run went on from.
        causes = list(bench.tally.notes) or [row["cause"] for row in rows if row["cause"]][:1]
        said = "; ".join(cause.removesuffix(RESUMES).rstrip(".") for cause in causes)
        why = one_line(f": {said}", 1000) if said else ""
        raise dg.Failure(
            f"{step.name} lacks {counted(len(left), 'trial')}{why}. {remedy}",
            metadata.table("unfinished", rows),
            allow_retries=False,
        )


def _cause(stored: Stored) -> str:
    undecided = (found.evidence for check in stored.ungraded if (found := stored.finding(check)))
    return stored.lost or trial_result(stored).error or next(undecided, "")


def _observe(context: dg.AssetExecutionContext, pipeline: Pipeline) -> str:
    """Record the version that this run works on. Some cases or one arm are a version of their
    own, so that the partition is unsynced afterwards unless the rest is stored too."""
    version = version_of(pipeline.plan, pipeline.bench.project.settings) + (pipeline.arm or "")
    publishing.observe(context.instance, context.partition_key, version)
    return version


def _result(context: dg.AssetExecutionContext, report: Report) -> Result:
    partition = context.partition_key if context.assets_def.partitions_def else None
    return dg.MaterializeResult(
        data_version=dg.DataVersion(report.version),
        metadata=report.metadata,
        tags=publishing.provenance(context.instance, context.assets_def, partition),
        check_results=[
            dg.AssetCheckResult(check_name=name, passed=passed, metadata=said)
            for name, passed, said in report.checks
        ],
    )
