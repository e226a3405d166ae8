"""The pipeline as Dagster assets. Each calls one stage of the core."""

from collections.abc import Iterator

import dagster as dg

from skill_evals.benchmark import tables
from skill_evals.defs.partitions import arms, evaluations, read_arm_key
from skill_evals.defs.resources import Pipeline
from skill_evals.pipeline.measuring import trial_result
from skill_evals.planning.plan import Plan
from skill_evals.records import Arm, digest

Core = dg.ResourceParam[Pipeline]
Result = dg.MaterializeResult[None]

# Staleness reaches only direct children, so every stage depends on this too.
skill_files = dg.AssetSpec(
    "skill_files", partitions_def=arms, description="The skill and its evals, as last observed."
)


def arm_version(plan: Plan, arm: Arm) -> str:
    """Changes exactly when this arm has something new to run or grade."""
    return digest(
        sorted(
            digest(t.key, t.spec.limits, sorted((c.key, c.judged and plan.judge) for c in t.checks))
            for t in plan.trials(arm)
        )
    )[:16]


@dg.asset(partitions_def=arms, deps=[skill_files])
def prompt_cases(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """The cases, snapshotted with a key for every trial."""
    plan, arm = _partition(context, pipeline)
    return _result(plan, arm, cases=sum(arm in case.arms for case in plan.cases), plan_id=plan.id)


@dg.asset(partitions_def=arms, deps=[skill_files, prompt_cases])
def agent_runs(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """The trials. Only those that the store lacks are run."""
    plan, arm = _partition(context, pipeline)
    pipeline.stages.run_agents(plan, arm)
    outcomes = [pipeline.bench.tally.outcome(planned.key) for planned in plan.trials(arm)]
    return _result(plan, arm, **{name: outcomes.count(name) for name in ("ran", "reused", "error")})


@dg.asset(partitions_def=arms, deps=[skill_files, agent_runs])
def traces(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """Each trial's events, in one form for all harnesses."""
    plan, arm = _partition(context, pipeline)
    pipeline.stages.read_traces(plan, arm)
    found = [stored.trace for stored in pipeline.bench.all_stored(plan, arm) if stored.trace]
    return _result(plan, arm, traces=len(found), tool_calls=sum(t.tool_calls for t in found))


@dg.asset(partitions_def=arms, deps=[skill_files, traces])
def check_grades(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """The deterministic checks."""
    plan, arm = _partition(context, pipeline)
    pipeline.stages.grade_checks(plan, arm)
    return _grades(pipeline, plan, arm, judged=False)


@dg.asset(partitions_def=arms, deps=[skill_files, traces])
def judge_grades(context: dg.AssetExecutionContext, pipeline: Core) -> Result:
    """The checks that are put to the judge."""
    plan, arm = _partition(context, pipeline)
    pipeline.stages.grade_judged(plan, arm)
    return _grades(pipeline, plan, arm, judged=True)


@dg.asset(
    partitions_def=evaluations,
    deps=[skill_files, check_grades, judge_grades],
    # Not blocking: a failed gate must still reach the benchmark.
    check_specs=[dg.AssetCheckSpec("gate", asset="verdicts", partitions_def=evaluations)],
)
def verdicts(context: dg.AssetExecutionContext, pipeline: Core) -> Iterator[Result]:
    """The lift, its interval and the verdict, with the gate as a check."""
    recorded = pipeline.stages.reach_verdict(pipeline.plan(context.partition_key))
    found = recorded.evaluation
    reasons = [reason.text for reason in found.gate.reasons]
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(recorded.id),
        metadata={"verdict": found.verdict, "lift": found.lift.estimate if found.lift else None},
        check_results=[dg.AssetCheckResult(passed=found.gate.passed, metadata={"why": reasons})],
    )


@dg.asset(deps=[verdicts], kinds={"duckdb"})
def benchmark(pipeline: Core) -> Result:
    """Tables of trials, tool calls, grades and verdicts."""
    path = tables.update(pipeline.bench.store)
    return dg.MaterializeResult(metadata={"path": dg.MetadataValue.path(path)})


def _partition(context: dg.AssetExecutionContext, pipeline: Pipeline) -> tuple[Plan, Arm]:
    evaluation, arm = read_arm_key(context.partition_key)
    return pipeline.plan(evaluation), arm


def _grades(pipeline: Pipeline, plan: Plan, arm: Arm, *, judged: bool) -> Result:
    trials = map(trial_result, pipeline.bench.all_stored(plan, arm))
    passed = [g.passed for trial in trials for g in trial.grades if bool(g.judge) == judged]
    counts = {"passed": True, "failed": False, "undecided": None}
    return _result(plan, arm, **{name: passed.count(value) for name, value in counts.items()})


def _result(plan: Plan, arm: Arm, /, **metadata: int | str) -> Result:
    version = dg.DataVersion(arm_version(plan, arm))
    return dg.MaterializeResult(data_version=version, metadata=metadata)
