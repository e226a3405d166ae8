"""The pipeline as Dagster assets. Each calls one stage of the core."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from skill_evals.benchmark import tables
from skill_evals.defs import home, metadata
from skill_evals.defs.partitions import arms, evaluations, read_arm_key
from skill_evals.defs.resources import Pipeline
from skill_evals.planning.plan import Plan, arm_version
from skill_evals.records import Arm

# Checks by partition are in preview, which our users need not be told.
warnings.simplefilter("ignore", dg.PreviewWarning)
warnings.simplefilter("ignore", dg.BetaWarning)

Core = dg.ResourceParam[Pipeline]
Result = dg.MaterializeResult[None]

# Staleness reaches only direct children, so every stage depends on this too.
skill_files = dg.AssetSpec(
    "skill_files", partitions_def=arms, description="The skill and its evals, as last observed."
)


@dg.asset(partitions_def=arms, deps=[skill_files])
def prompt_cases(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """The cases, snapshotted with a key for every trial."""
    plan, arm = _partition(context, pipeline)
    return _result(plan, arm, metadata.of_cases(plan, arm))


@dg.asset(partitions_def=arms, deps=[skill_files, prompt_cases])
def agent_runs(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """The trials. Only those that the store lacks are run."""
    plan, arm = _partition(context, pipeline)
    plan = pipeline.run_agents(plan, arm)
    return _result(plan, arm, metadata.of_trials(pipeline.bench, plan, arm))


@dg.asset(partitions_def=arms, deps=[skill_files, agent_runs])
def traces(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """Each trial's events, in one form for all harnesses."""
    plan, arm = _partition(context, pipeline)
    pipeline.stages.read_traces(plan, arm)
    return _result(plan, arm, metadata.of_traces(pipeline.bench, plan, arm))


@dg.asset(partitions_def=arms, deps=[skill_files, traces])
def check_grades(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """The deterministic checks."""
    plan, arm = _partition(context, pipeline)
    pipeline.stages.grade_checks(plan, arm)
    return _result(plan, arm, metadata.of_grades(pipeline.bench, plan, arm, judged=False))


@dg.asset(partitions_def=arms, deps=[skill_files, traces])
def judge_grades(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """The checks that are put to the judge."""
    plan, arm = _partition(context, pipeline)
    pipeline.stages.grade_judged(plan, arm)
    return _result(plan, arm, metadata.of_grades(pipeline.bench, plan, arm, judged=True))


@dg.asset(
    partitions_def=evaluations,
    deps=[skill_files, check_grades, judge_grades],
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
    """The lift, its interval and the verdict, with the gate as a check."""
    store = pipeline.bench.store
    recorded = pipeline.stages.reach_verdict(pipeline.plan(context.partition_key))
    found = recorded.evaluation
    why = {} if found.gate.passed else {"why": metadata.gate_reasons(found)}
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(recorded.id),
        metadata=metadata.of_verdict(found),
        check_results=[dg.AssetCheckResult(passed=found.gate.passed, metadata=why)],
    )
    if Path(context.instance.root_directory) == home.dagster_home(store):
        home.mark_shown(store, recorded)


@dg.asset(deps=[verdicts], kinds={"duckdb"})
def benchmark(pipeline: Core) -> Result:
    """Tables of trials, tool calls, grades and verdicts."""
    path = tables.update(pipeline.bench.store)
    return dg.MaterializeResult(metadata={"path": dg.MetadataValue.path(path)})


STAGES = [prompt_cases, agent_runs, traces, check_grades, judge_grades]

definitions = dg.Definitions(
    assets=[skill_files, *STAGES, verdicts, benchmark],
    jobs=[
        dg.define_asset_job("run_arm", STAGES, description="Run and grade one arm."),
        dg.define_asset_job(
            "reach_verdict",
            [verdicts, benchmark],
            description="Reach a verdict from what is stored. Spends nothing.",
        ),
    ],
)


def _partition(context: dg.AssetExecutionContext, pipeline: Pipeline) -> tuple[Plan, Arm]:
    evaluation, arm = read_arm_key(context.partition_key)
    return pipeline.plan(evaluation), arm


def _result(plan: Plan, arm: Arm, said: metadata.Metadata) -> Result:
    version = dg.DataVersion(arm_version(plan, arm))
    return dg.MaterializeResult(data_version=version, metadata={**said, "plan": plan.id})
