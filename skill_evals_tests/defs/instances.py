"""Reads an author's Dagster instance."""

import dagster as dg


def instance_of(author):
    return dg.DagsterInstance.from_config(str(author.root / ".skill-evals" / "dagster"))


def latest_check(instance, asset, name):
    key = dg.AssetCheckKey(dg.AssetKey(asset), name)
    return instance.get_latest_asset_check_evaluation_record(key).evaluation.passed


def said(instance, asset, partition=None):
    """The metadata of the latest materialisation, with tables as lists of rows."""
    only = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=partition and [partition])
    for record in instance.fetch_materializations(only, limit=1).records:
        return {
            name: [row.data for row in found.records] if hasattr(found, "records") else found.value
            for name, found in record.asset_materialization.metadata.items()
        }
    return {}
