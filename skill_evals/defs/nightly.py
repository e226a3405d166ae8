"""The nightly watch: its job, its schedule, and the asset whose check a regression fails."""

from collections.abc import Iterator
from pathlib import Path

import dagster as dg
from msgspec.structs import replace

from skill_evals.defs import assets, home, metadata, runs
from skill_evals.defs.in_process import QUIET, materialise_into, open_instance
from skill_evals.defs.resources import UNATTENDED, Pipeline
from skill_evals.errors import SetupError, UserError
from skill_evals.features.watch import output, standing
from skill_evals.features.watch.night import Night, keep_watch
from skill_evals.features.watch.output import post
from skill_evals.records import Record
from skill_evals.runner.stages import Stages
from skill_evals.settings import WatchRules, open_project
from skill_evals.store.store import Store

LAST_NIGHT = "last-night"


class LastNight(Record, frozen=True):
    rows: list[dict[str, str]]
    faults: list[str]
    trials: int
    cost: float


@dg.asset(
    deps=[assets.verdicts],
    check_specs=[
        dg.AssetCheckSpec(name, asset="watch", description=description)
        for name, description in (
            ("no_regression", "Fails until every regression is mended or accepted."),
            ("measured", "Fails if the last night could not measure everything that was due."),
        )
    ],
)
def watch(pipeline: assets.Core) -> Iterator[assets.Result]:
    """What the nightly job has found. Materialising this spends nothing."""
    store = pipeline.bench.store
    waiting = standing.open_standings(store)
    regressed = [one for one in waiting if one.finding.status == "regressed"]
    said: metadata.Metadata = {
        "regressed": len(regressed),
        "caught_up": len(waiting) - len(regressed),
    }
    said |= metadata.table("findings", map(output.standing_row, waiting))
    faults = []
    if night := store.get(LAST_NIGHT, LastNight):
        faults = [{"fault": fault} for fault in night.faults]
        said |= {"trials": night.trials, "cost": night.cost}
        said |= metadata.table("last_night", night.rows)
    regressions = metadata.table("regressions", map(output.standing_row, regressed))
    checks = (("no_regression", regressions), ("measured", metadata.table("faults", faults)))
    yield dg.MaterializeResult(
        metadata=said,
        check_results=[
            dg.AssetCheckResult(check_name=name, passed=not found, metadata=found)
            for name, found in checks
        ],
    )


@dg.op(out=dg.Out(dg.Any))
def probe_and_rerun(context: dg.OpExecutionContext, pipeline: assets.Core) -> Night:
    stages, store, instance = pipeline.stages, pipeline.bench.store, context.instance
    with store.lock(standing.LOCK):
        night = keep_watch(stages, lambda plan: materialise_into(instance, stages, [plan]))
        try:
            _tell_webhook(store)
        except SetupError as error:
            night = replace(night, webhook_error=error.message)
        rows, faults = list(output.entry_rows(night)), list(output.faults(night))
        store.put(LAST_NIGHT, LastNight(rows, faults, night.spent.ran, night.spent.cost))
    context.log.info(output.night_text(night))
    show_watch(instance, stages)
    return night


@dg.job(run_tags={UNATTENDED: "true"})
def nightly() -> None:
    """Probes each target, reruns what has moved, and compares with the accepted results."""
    probe_and_rerun()


def show_watch(instance: dg.DagsterInstance, stages: Stages) -> None:
    with runs.owning(stages.bench.store) as tags:
        resources = {"pipeline": Pipeline(stages)}
        dg.materialize([watch], QUIET, instance, resources, tags=tags)


def run_here(stages: Stages) -> Night:
    """The nightly job in this process, for cron and CI."""
    store, resources = stages.bench.store, {"pipeline": Pipeline(stages)}
    with open_instance(store) as instance, runs.owning(store) as tags:
        try:
            result = nightly.execute_in_process(QUIET, instance, resources=resources, tags=tags)
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
    night: Night = result.output_for_node(probe_and_rerun.name)
    return night


def definitions() -> dg.Definitions:
    try:
        rules = open_project(Path()).settings.watch
    except UserError:  # the sensors say what is wrong, and recover when it is mended
        rules = WatchRules()
    schedule = dg.ScheduleDefinition(
        name=home.SCHEDULE,
        job=nightly,
        cron_schedule=rules.cron,
        execution_timezone=rules.timezone,
        default_status=dg.DefaultScheduleStatus[home.default_status(home.SCHEDULE)],
        description="Notices when a model or a harness has changed. Spends money.",
    )
    return dg.Definitions(assets=[watch], jobs=[nightly], schedules=[schedule])


def _tell_webhook(store: Store) -> None:
    """Once for each regression. One that could not be told is tried again the next night."""
    waiting = standing.open_standings(store)
    untold = [one for one in waiting if one.finding.status == "regressed" and not one.told]
    if untold and post(output.alarm_text(untold)):
        for one in untold:
            standing.save_standing(store, replace(one, told=True))
