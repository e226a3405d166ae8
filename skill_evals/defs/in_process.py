"""Materialises plans in this process, into the instance that the UI reads."""

import warnings
from collections.abc import Sequence

import dagster as dg

from skill_evals.defs.home import dagster_home
from skill_evals.defs.resources import Pipeline
from skill_evals.pipeline.stages import Stages
from skill_evals.planning.plan import Plan
from skill_evals.records import ARMS, digest

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def materialise(stages: Stages, plans: Sequence[Plan]) -> None:
    for unstable in (dg.PreviewWarning, dg.BetaWarning):
        warnings.simplefilter("ignore", unstable)
    from skill_evals.defs import assets, definitions, partitions

    store = stages.bench.store
    with store.lock(digest("dagster instance")):  # two first runs would both create its tables
        instance = dg.DagsterInstance.from_config(str(dagster_home(store)))
    defs = definitions.build(Pipeline(stages, plans))
    run_arm, reach_verdict = map(defs.resolve_job_def, ("run_arm", "reach_verdict"))
    with instance:
        # One at a time: in-process runs from several threads deadlock.
        for plan in plans:
            key = partitions.evaluation_key(plan.skill, plan.target)
            instance.add_dynamic_partitions("evaluation", [key])
            for arm in ARMS:
                partition = partitions.arm_key(key, arm)
                version = {"dagster/data_version": assets.arm_version(plan, arm)}
                seen = dg.AssetObservation("skill_files", partition=partition, tags=version)
                instance.report_runless_asset_event(seen)
                run_arm.execute_in_process(QUIET, instance, partition_key=partition)
            if stages.successor(plan) is None:
                reach_verdict.execute_in_process(QUIET, instance, partition_key=key)
