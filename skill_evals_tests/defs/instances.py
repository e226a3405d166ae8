"""An author's Dagster instance, with runs and ticks made in this process as the daemon would."""

import tempfile
from functools import cache

import dagster as dg

from skill_evals.defs.definitions import definitions
from skill_evals.defs.publishing import DATA_VERSION, SOURCE, latest, made_from, tag_of

TARGET = "api:scripted"
KEY = f"greeter on {TARGET}"
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@cache
def any_reference():
    with tempfile.TemporaryDirectory() as folder, dg.DagsterInstance.local_temp(folder) as instance:
        return instance.get_ref()


def instance_of(author):
    return dg.DagsterInstance.from_config(str(author.root / ".skill-evals" / "dagster"))


def said(instance, asset, partition=None):
    """The metadata of the latest materialisation."""
    record = latest(instance, dg.AssetKey(asset), partition)
    return plain(record.asset_materialization.metadata) if record else {}


def plain(metadata):
    """With tables as lists of rows."""
    return {
        name: [row.data for row in found.records] if hasattr(found, "records") else found.value
        for name, found in metadata.items()
    }


class Daemon:
    def __init__(self, author, instance):
        self.author, self.instance, self.defs = author, instance, definitions()
        self.cursors = {}

    def launch(self, job, partition=KEY, tags=None, *, only=None, ops=None, **launchpad):
        """The result has `trials`, whether each that it started had the skill, and `failure`."""
        seen = len(self.author.model.requests)
        config = QUIET | {"resources": {"pipeline": {"config": launchpad}}}
        config |= {"ops": {op: {"config": own} for op, own in ops.items()}} if ops else {}
        result = self.defs.resolve_job_def(job).execute_in_process(
            config,
            self.instance,
            partition,
            raise_on_error=False,
            asset_selection=only and [dg.AssetKey(name) for name in only],
            tags=tags,
        )
        new = self.author.model.requests[seen:]
        result.trials = sorted(r.offers("greeter") for r in new if r.step == 0 and not r.schema)
        failures = (event.step_failure_data for event in result.get_step_failure_events())
        result.failure = " ".join(one.error.to_string() for one in failures)
        return result

    def tick(self, name, **context):
        repository = self.defs.get_repository_def()
        # Dagster looks for partitions only where it has a reference, and then uses `instance`.
        context["instance_ref"] = any_reference()
        with dg.build_sensor_context(
            self.instance, self.cursors.get(name), repository_def=repository, **context
        ) as built:
            result = self.defs.resolve_sensor_def(name).evaluate_tick(built)
        self.cursors[name] = result.cursor
        return result

    def observe(self):
        return self.tick("observe_skills").skip_message

    def carry_out(self, sensor, job):
        [request] = self.tick(sensor).run_requests
        return self.launch(job, request.partition_key, request.tags)

    def rerun(self):
        assert "edits to stop" in self.tick("rerun_edits").skip_message
        return self.carry_out("rerun_edits", "evaluate")

    def said(self, asset="verdicts", partition=KEY):
        return said(self.instance, asset, partition)

    def status(self, asset, partition=KEY):
        key = dg.AssetKey(asset)
        partitions = self.defs.resolve_assets_def(key).partitions_def
        status = self.instance.get_status_by_partition(key, [partition], partitions)[partition]
        return status and status.value

    def is_synced(self, asset="verdicts", partition=KEY):
        """After a tick. test_ui.py holds this to what Dagster itself shows."""
        self.observe()
        files = tag_of(latest(self.instance, SOURCE, partition), DATA_VERSION)
        return made_from(latest(self.instance, dg.AssetKey(asset), partition)) == files

    def check(self, asset, name):
        key = dg.AssetCheckKey(dg.AssetKey(asset), name)
        return self.instance.get_latest_asset_check_evaluation_record(key).evaluation

    def log(self, result):
        return "\n".join(entry.user_message for entry in self.instance.all_logs(result.run_id))

    @property
    def partitions(self):
        return sorted(self.instance.get_dynamic_partitions("evaluation"))
