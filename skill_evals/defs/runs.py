"""What Dagster's database says about runs and files, for every process that shares it."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

import dagster as dg

from skill_evals.defs.partitions import arm_key, evaluation_key, evaluation_of, evaluations
from skill_evals.planning.plan import Plan, arm_version
from skill_evals.records import ARMS, Arm
from skill_evals.store.store import Store

# Dagster's own tags.
PARTITION, BACKFILL, SENSOR = "dagster/partition", "dagster/backfill", "dagster/sensor_name"
DATA_VERSION, RETRY = "dagster/data_version", "dagster/retry_number"
# The plan that a run was asked to use.
PLAN = "skill-evals/plan"
# A lock that is held for as long as the process that executes this run lives.
OWNER = "skill-evals/owner"

_STATUS = dg.DagsterRunStatus
UNFINISHED = dg.RunsFilter(
    statuses=[
        _STATUS.QUEUED,
        _STATUS.NOT_STARTED,
        _STATUS.STARTING,
        _STATUS.STARTED,
        _STATUS.CANCELING,
    ]
)

Versions = Mapping[str, Mapping[Arm, str]]


def versions_of(plan: Plan) -> Versions:
    return {evaluation_key(plan.skill, plan.target): {arm: arm_version(plan, arm) for arm in ARMS}}


def observe(instance: dg.DagsterInstance, versions: Versions) -> None:
    """Make each evaluation a partition, and record the arms whose inputs have changed."""
    known = set(instance.get_dynamic_partitions(str(evaluations.name)))
    if new := [key for key in versions if key not in known]:
        instance.add_dynamic_partitions(str(evaluations.name), new)
    wanted = {arm_key(key, arm): arms[arm] for key, arms in versions.items() for arm in ARMS}
    seen = latest_versions(instance, "skill_files", dg.DagsterEventType.ASSET_OBSERVATION, wanted)
    for partition, version in wanted.items():
        if seen.get(partition) != version:
            tags = {DATA_VERSION: version}
            event = dg.AssetObservation("skill_files", partition=partition, tags=tags)
            instance.report_runless_asset_event(event)


def latest_versions(
    instance: dg.DagsterInstance, asset: str, event: dg.DagsterEventType, among: Iterable[str]
) -> dict[str, str]:
    partitions = list(among)
    if not partitions:
        return {}
    storage, key = instance.event_log_storage, dg.AssetKey(asset)
    tags = storage.get_latest_tags_by_partition(key, event, [DATA_VERSION], partitions)
    return {partition: found[DATA_VERSION] for partition, found in tags.items()}


def busy_evaluations(instance: dg.DagsterInstance) -> set[str]:
    runs = instance.get_runs(UNFINISHED)
    return {evaluation_of(run.tags[PARTITION]) for run in runs if PARTITION in run.tags}


@contextmanager
def owning(store: Store) -> Iterator[dict[str, str]]:
    """Tags for the runs that this process executes itself, which no daemon looks after."""
    token = os.urandom(16).hex()
    with store.lock(token):
        yield {OWNER: token}


def is_owned(run: dg.DagsterRun) -> bool:
    """A copy launched from the UI inherits the tag, but has a process of Dagster's."""
    return OWNER in run.tags and not run.parent_run_id and run.remote_job_origin is None


def fail_abandoned_runs(instance: dg.DagsterInstance, store: Store) -> None:
    at_once = threading.Event()
    at_once.set()
    for run in instance.get_runs(UNFINISHED):
        if is_owned(run):
            with suppress(CancelledError), store.lock(run.tags[OWNER], give_up=at_once):
                now = instance.get_run_by_id(run.run_id)
                if now and not now.is_finished:
                    instance.report_run_failed(now, "The command that started this run was killed.")
