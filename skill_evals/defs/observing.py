"""The two sensors that are always on. Neither spends anything."""

from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from skill_evals.defs import assets, runs
from skill_evals.defs.partitions import evaluation_key, evaluation_of
from skill_evals.errors import UserError
from skill_evals.features.watch.survey import Surveyor
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.settings import open_project

# The daemon's loop is no faster.
TICK_SECONDS = 5
surveyor = Surveyor()


@dg.sensor(minimum_interval_seconds=TICK_SECONDS - 1, default_status=dg.DefaultSensorStatus.RUNNING)
def observe_skills(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Adds new skills as partitions, and marks what an edit has made stale. Spends nothing."""
    try:
        with Bench(open_project(Path())) as bench:
            runs.fail_abandoned_runs(context.instance, bench.store)
            survey = surveyor.survey(bench)
    except UserError as error:
        return dg.SkipReason(one_line(str(error), 1000))
    # A step counts as made from the last observation before it, so a run's own must stand.
    busy = runs.busy_evaluations(context.instance)
    seen = {evaluation_key(s.member.skill, s.member.target): s.versions for s in survey.sightings}
    runs.observe(context.instance, {key: seen[key] for key in sorted(seen.keys() - busy)})
    return dg.SkipReason(problems_text(survey.problems) or f"evaluations observed: {len(seen)}")


@dg.sensor(
    job_name="reach_verdict",
    minimum_interval_seconds=TICK_SECONDS - 1,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def follow_with_verdict(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
    """Reaches the verdict once an arm has been graded from the UI. Spends nothing."""
    instance = context.instance
    # Read first: a run that ends between the two readings is then left for the next tick.
    graded = [
        (evaluation_of(partition), asset.key, event)
        for asset in (assets.check_grades, assets.judge_grades)
        for partition, event in _latest_events(instance, asset).items()
    ]
    busy, decided = runs.busy_evaluations(instance), _latest_events(instance, assets.verdicts)
    newest = {key: (asset, event) for key, asset, event in sorted(graded, key=lambda one: one[2])}
    for key, (asset, event) in newest.items():
        if key in busy or event < decided.get(key, 0):
            continue
        only = dg.AssetRecordsFilter(asset, storage_ids=[event])
        for record in instance.fetch_materializations(only, limit=1).records:
            run, made = instance.get_run_by_id(record.run_id), record.asset_materialization
            if run and made and "plan" in made.metadata and _awaits_verdict(instance, run):
                tags = {runs.PLAN: str(made.metadata["plan"].value), "dagster/priority": "1"}
                yield dg.RunRequest(run_key=str(event), partition_key=key, tags=tags)


def problems_text(problems: dict[str, str]) -> str:
    return one_line("; ".join(f"{skill}: {why}" for skill, why in problems.items()), 2000)


def _latest_events(instance: dg.DagsterInstance, asset: dg.AssetsDefinition) -> dict[str, int]:
    event = dg.DagsterEventType.ASSET_MATERIALIZATION
    return dict(instance.get_latest_storage_id_by_partition(asset.key, event))


def _awaits_verdict(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """A command reaches its own verdict. A backfill may have the other arm still to launch."""
    if not run.is_success or runs.is_owned(run):
        return False
    backfill = instance.get_backfill(run.tags[runs.BACKFILL]) if runs.BACKFILL in run.tags else None
    return backfill is None or backfill.status.value != "REQUESTED"


definitions = dg.Definitions(sensors=[observe_skills, follow_with_verdict])
