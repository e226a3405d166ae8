"""Reads and writes the events from which Dagster tells what is materialised and what is stale."""

import uuid

import dagster as dg

from skill_evals.defs import partitions
from skill_evals.defs.metadata import Check, Metadata, Report
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals.verdicts.history import Recorded

SOURCE = dg.AssetKey("skill_files")

# Dagster writes these tags on a step's events, and accepts them on an event that has no run.
# Without them it never marks that event as stale.
DATA_VERSION, CODE_VERSION = "dagster/data_version", "dagster/code_version"
INPUT_VERSION, INPUT_EVENT = "dagster/input_data_version", "dagster/input_event_pointer"


def shown_result(store: Store, skill: str, target: str) -> Recorded | None:
    """The latest result that has all the cases. Until there is one, the latest."""
    results = history.newest_first(store, skill, target)
    whole = (one for one in results if not one.evaluation.measurement.partial)
    return next(whole, None) or history.latest(store, skill, target)


def observe(
    instance: dg.DagsterInstance, partition: str, version: str, said: Metadata | None = None
) -> None:
    """Record the version of an evaluation's files, unless it is the last one recorded."""
    if not instance.has_dynamic_partition(partitions.NAME, partition):
        instance.add_dynamic_partitions(partitions.NAME, [partition])
    if tag_of(latest(instance, SOURCE, partition), DATA_VERSION) != version:
        tags = {DATA_VERSION: version}
        instance.report_runless_asset_event(
            dg.AssetObservation(SOURCE, partition=partition, metadata=said, tags=tags)
        )


def publish(
    instance: dg.DagsterInstance,
    asset: dg.AssetsDefinition,
    report: Report,
    partition: str | None = None,
) -> None:
    """Show what is already in the store, as made from the latest events of its inputs."""
    tags = {DATA_VERSION: report.version, CODE_VERSION: "store"}
    tags |= provenance(instance, asset, partition)
    is_first = not report.checks or partition is None or not latest(instance, asset.key, partition)
    instance.report_runless_asset_event(
        dg.AssetMaterialization(asset.key, None, report.metadata, partition, tags)
    )
    for check in report.checks:
        _publish_check(instance, asset.key, partition, check, is_first=is_first)


def _publish_check(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    partition: str | None,
    check: Check,
    *,
    is_first: bool,
) -> None:
    """The only use of Dagster's private names, for two gaps in its checks by partition (1.13).

    A partition's check has no status unless it names its materialisation, by a class that is not
    exported. And a second evaluation with no run breaks a unique index, so it gets a run's id.
    """
    from dagster._core.definitions.asset_checks.asset_check_evaluation import (
        AssetCheckEvaluationTargetMaterializationData as Target,
    )

    made = latest(instance, key, partition)
    assert made
    target = Target(storage_id=made.storage_id, run_id=made.run_id, timestamp=made.timestamp)
    evaluation = dg.AssetCheckEvaluation(key, *check, target, partition=partition)
    if is_first:
        instance.report_runless_asset_event(evaluation)
    else:
        kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
        event = dg.DagsterEvent(kind, "", event_specific_data=evaluation)
        instance.report_dagster_event(event, str(uuid.uuid4()))


def provenance(
    instance: dg.DagsterInstance, asset: dg.AssetsDefinition, partition: str | None
) -> dict[str, str]:
    """Tags that name the latest event of each input. Dagster's own are read before the step
    begins, which is before the step has observed the version that it works on."""
    tags = {}
    for key in asset.asset_deps[asset.key]:
        record, name = latest(instance, key, partition), key.to_user_string()
        tags[f"{INPUT_VERSION}/{name}"] = tag_of(record, DATA_VERSION) or "NULL"
        tags[f"{INPUT_EVENT}/{name}"] = str(record.storage_id) if record else "NULL"
    return tags


def made_from(record: dg.EventLogRecord | None) -> str | None:
    """The version of the files that a materialisation came from."""
    return tag_of(record, f"{INPUT_VERSION}/{SOURCE.to_user_string()}")


def latest(
    instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None = None
) -> dg.EventLogRecord | None:
    only = dg.AssetRecordsFilter(key, asset_partitions=[partition] if partition else None)
    fetch = instance.fetch_observations if key == SOURCE else instance.fetch_materializations
    return next(iter(fetch(only, limit=1).records), None)


def tag_of(record: dg.EventLogRecord | None, name: str) -> str | None:
    event = record and (record.asset_materialization or record.asset_observation)
    return (event.tags or {}).get(name) if event else None
