"""Materialises plans in this process, into the instance that the UI reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import dagster as dg

from skill_evals.defs import assets, runs
from skill_evals.defs.home import CONFIGURATION, dagster_home
from skill_evals.defs.partitions import arm_key, evaluation_key
from skill_evals.defs.resources import Pipeline
from skill_evals.features.watch.fleet import remember_flags
from skill_evals.planning.plan import Plan, arm_version
from skill_evals.records import ARMS, Arm, digest
from skill_evals.runner.stages import Stages
from skill_evals.store.store import Store

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def materialise(stages: Stages, plans: Sequence[Plan]) -> None:
    """For a command at the terminal."""
    remember_flags(stages.bench, plans)
    with open_instance(stages.bench.store) as instance:
        import_module("skill_evals.benchmark.loading")  # while the agents are still at work
        materialise_into(instance, stages, plans)


@contextmanager
def open_instance(store: Store) -> Iterator[dg.DagsterInstance]:
    store.create()
    # Two first runs would both create its tables.
    with store.local.lock(digest("dagster instance")):
        instance = _load_instance(dagster_home(store))
    with instance:
        runs.fail_abandoned_runs(instance, store)
        yield instance


def materialise_into(instance: dg.DagsterInstance, stages: Stages, plans: Sequence[Plan]) -> None:
    resources = dg.Definitions(resources={"pipeline": Pipeline(stages, plans)})
    defs = dg.Definitions.merge(assets.definitions, resources)
    run_arm, reach_verdict = map(defs.resolve_job_def, ("run_arm", "reach_verdict"))
    with runs.owning(stages.bench.store) as tags:
        # One at a time: in-process runs from several threads deadlock.
        for plan in plans:
            key = evaluation_key(plan.skill, plan.target)
            for arm in ARMS:
                runs.observe(instance, runs.versions_of(plan))
                if not _is_materialised(instance, stages, plan, arm):
                    run_arm.execute_in_process(QUIET, instance, arm_key(key, arm), tags=tags)
            if stages.successor(plan) is None:
                runs.observe(instance, runs.versions_of(plan))
                reach_verdict.execute_in_process(QUIET, instance, key, tags=tags)


def _load_instance(home: Path) -> dg.DagsterInstance:
    if (home / "dagster.yaml").read_text() != CONFIGURATION:  # it may name another storage
        return dg.DagsterInstance.from_config(str(home))
    quicker = {
        "module": "skill_evals.defs.event_log",
        "class": "EventLog",
        "config": {"base_dir": str(home / "history" / "runs")},
    }
    return dg.DagsterInstance.local_temp(str(home), {"event_log_storage": quicker})


def _is_materialised(instance: dg.DagsterInstance, stages: Stages, plan: Plan, arm: Arm) -> bool:
    """An edit to a skill leaves its baseline as Dagster already shows it."""
    bench = stages.bench
    stored = bench.all_stored(plan, arm)
    if not all(s.finished and bench.tally.outcome(s.planned.key) == "reused" for s in stored):
        return False
    partition = arm_key(evaluation_key(plan.skill, plan.target), arm)
    event, wanted = dg.DagsterEventType.ASSET_MATERIALIZATION, {partition: arm_version(plan, arm)}
    names = (stage.key.to_user_string() for stage in assets.STAGES)
    return all(runs.latest_versions(instance, name, event, wanted) == wanted for name in names)
