"""What Dagster does by itself: two sensors that spend nothing, and a sensor and a schedule that
spend once they are switched on."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import dagster as dg
import msgspec

from skill_evals.benchmark import tables
from skill_evals.defs import SCHEDULE, SENSOR, assets, jobs, metadata, partitions
from skill_evals.defs.metadata import Report
from skill_evals.defs.partitions import PARTITION, evaluation_key, read_evaluation_key
from skill_evals.defs.publishing import (
    DATA_VERSION,
    SOURCE,
    latest,
    made_from,
    observe,
    publish,
    shown_result,
    tag_of,
)
from skill_evals.defs.resources import PLAN, UNATTENDED
from skill_evals.errors import UserError
from skill_evals.features.watch.standing import LAST_NIGHT, LastNight
from skill_evals.features.watch.survey import Survey, Surveyor, version_of
from skill_evals.planning.plan import Plan, load_plan
from skill_evals.records import Record, digest, encode
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.measuring import measure
from skill_evals.runner.steps import STEPS
from skill_evals.settings import WatchRules, open_project
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import gaps

# The daemon's loop takes five seconds, and this makes each sensor due in every round of it.
TICK_SECONDS = 4
# Dagster ends a tick after a minute, so a large store is published over several.
PUBLISHING_SECONDS = 15
MOST_EVENTS = 1000

_STATUS = dg.DagsterRunStatus
RUNNING = [_STATUS.STARTING, _STATUS.STARTED, _STATUS.CANCELING]
UNFINISHED = [_STATUS.QUEUED, _STATUS.NOT_STARTED, *RUNNING]

_surveyor = Surveyor()


# Keeping the UI in step with the files and the store


class Seen(Record, frozen=True):
    """The cursor of `observe_skills`, which only saves it work."""

    # A hash of each evaluation's files and latest result, once Dagster shows both.
    shown: frozenset[str] = frozenset()
    # The last observation read. A later one is a run's, which may have had only some cases.
    observation: int = 0
    tables_are_behind: bool = False


class Files(NamedTuple):
    version: str
    problem: str = ""


@dg.sensor(minimum_interval_seconds=TICK_SECONDS, default_status=dg.DefaultSensorStatus.RUNNING)
def observe_skills(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Keeps a partition for each evaluation, marks what an edit has made stale, and shows the
    results that were reached at a terminal. Spends nothing."""
    instance = context.instance
    try:
        with Bench(open_project(Path())) as bench:
            survey = _surveyor.survey(bench)
            found = _evaluations(instance, survey)
            _keep_partitions(instance, set(found))
            seen = msgspec.json.decode(context.cursor or "{}", type=Seen)
            seen = _show_all(instance, bench, found, seen)
            context.update_cursor(encode(seen).decode())
            _show_watch(instance, bench)
            if seen.tables_are_behind:
                return _show_tables(context, bench, seen) or _summary(survey)
    except UserError as error:
        for key in set(instance.get_dynamic_partitions(partitions.NAME)) - _busy(instance, RUNNING):
            _observe(instance, key, _unreadable(str(error)))
        return dg.SkipReason(one_line(str(error), 1000))
    return _summary(survey)


def _evaluations(instance: dg.DagsterInstance, survey: Survey) -> dict[str, Files]:
    """A skill that cannot be read keeps its partitions."""
    found: dict[str, Files] = {}
    keys = [key for key in instance.get_dynamic_partitions(partitions.NAME) if "|" not in key]
    for skill, problem in survey.problems.items():
        own = [key for key in keys if read_evaluation_key(key)[0] == skill]
        with suppress(UserError):
            own = [evaluation_key(skill, target) for target in survey.fleet.targets_of(skill)]
        found |= dict.fromkeys(own, _unreadable(problem))
    for sighting in survey.sightings:
        member = sighting.member
        found[evaluation_key(member.skill, member.target)] = Files(sighting.version)
    return found


def _unreadable(problem: str) -> Files:
    return Files(f"unreadable-{digest(problem)[:8]}", problem)


def _observe(instance: dg.DagsterInstance, key: str, files: Files) -> None:
    said = {"problem": one_line(files.problem, 1000)} if files.problem else {}
    observe(instance, key, files.version, said)


def _keep_partitions(instance: dg.DagsterInstance, wanted: set[str]) -> None:
    """A removed one's results stay in the store, and come back with its skill or target."""
    known = set(instance.get_dynamic_partitions(partitions.NAME))
    if new := sorted(wanted - known):
        instance.add_dynamic_partitions(partitions.NAME, new)
    for key in known - wanted - _busy(instance, UNFINISHED):
        instance.delete_dynamic_partition(partitions.NAME, key)


def _show_all(
    instance: dg.DagsterInstance, bench: Bench, found: dict[str, Files], seen: Seen
) -> Seen:
    later = dg.AssetRecordsFilter(SOURCE, after_storage_id=seen.observation)
    observations = instance.fetch_observations(later, MOST_EVENTS, ascending=True).records
    touched = {record.partition_key for record in observations}
    busy, deadline = _busy(instance, RUNNING), time.monotonic() + PUBLISHING_SECONDS
    shown, published = set(), False
    for key, files in sorted(found.items()):
        results = history.names(bench.store, *read_evaluation_key(key))[-1:]
        mark = digest(key, files.version, results)[:10]
        if key in busy:  # its run says what it works on
            continue
        if key in touched or mark not in seen.shown:
            if time.monotonic() > deadline:
                continue
            published |= _show_result(instance, bench, key, files.version)
            _observe(instance, key, files)
        shown.add(mark)
    last = observations[-1].storage_id if observations else seen.observation
    return Seen(frozenset(shown), last, seen.tables_are_behind or published)


def _show_result(instance: dg.DagsterInstance, bench: Bench, key: str, current: str) -> bool:
    """Publish the stored result if it is new, or if it is that of today's files and a run of
    some cases or of one step has left an asset at another version."""
    recorded = shown_result(bench.store, *read_evaluation_key(key))
    if recorded is None:
        return False
    measured = recorded.evaluation.measurement
    # An incomplete result is of no version, so it is unsynced and its steps are not materialised.
    plan = None if any(gaps(measured)) else load_plan(bench.store, measured.plan)
    settings, rules = bench.project.settings, recorded.evaluation.rules
    version = version_of(plan, settings, rules) if plan else "incomplete"
    made = [latest(instance, asset.key, key) for asset in (*assets.steps, assets.verdicts)]
    is_new = tag_of(made[-1], DATA_VERSION) != recorded.id
    if not is_new and (version != current or all(made_from(one) == version for one in made)):
        return False
    observe(instance, key, version)
    if plan:
        publish(instance, assets.prompt_cases, Report(version, metadata.of_cases(plan)), key)
        with suppress(UserError):  # its harness is no longer installed
            for step, asset in assets.STEP_ASSETS.items():
                said = metadata.of_step(step, bench, plan, measured)
                publish(instance, asset, Report(version, said), key)
    publish(instance, assets.verdicts, metadata.of_verdict(recorded), key)
    return True


def _show_watch(instance: dg.DagsterInstance, bench: Bench) -> None:
    """After `skill-evals nightly` or an accepted finding. The job `nightly` shows its own."""
    if bench.store.get(LAST_NIGHT, LastNight) is None:
        return
    report = metadata.of_watch(bench.store)
    if tag_of(latest(instance, assets.watch.key), DATA_VERSION) != report.version:
        nights = dg.RunsFilter(job_name=assets.NIGHTLY, statuses=RUNNING)
        if not instance.get_run_records(nights, limit=1):
            publish(instance, assets.watch, report)


def _show_tables(
    context: dg.SensorEvaluationContext, bench: Bench, seen: Seen
) -> dg.SkipReason | None:
    try:
        publish(context.instance, assets.benchmark, metadata.of_tables(tables.update(bench.store)))
    except UserError as error:
        return dg.SkipReason(one_line(str(error), 1000))
    context.update_cursor(encode(Seen(seen.shown, seen.observation)).decode())
    return None


def _summary(survey: Survey) -> dg.SkipReason:
    observed = f"evaluations observed: {len(survey.sightings)}"
    return dg.SkipReason(_problems_text(survey.problems) or observed)


def _problems_text(problems: dict[str, str]) -> str:
    return one_line("; ".join(f"{skill}: {why}" for skill, why in problems.items()), 2000)


def _busy(instance: dg.DagsterInstance, statuses: list[dg.DagsterRunStatus]) -> set[str]:
    """The partitions that runs are materialising. An experiment can take hours, and makes none."""
    runs = (one.dagster_run for one in instance.get_run_records(dg.RunsFilter(statuses=statuses)))
    experiments = (jobs.ablate.name, jobs.improve.name, jobs.fix.name)
    return {
        r.tags[PARTITION] for r in runs if PARTITION in r.tags and r.job_name not in experiments
    }


# Following graded trials with their verdict


@dg.sensor(
    job=assets.reach_verdict,
    minimum_interval_seconds=TICK_SECONDS,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def follow_with_verdict(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
    """Reaches the verdict once a run that had none has graded the last trial. Spends nothing."""
    instance = context.instance
    later = dg.RunStatusChangeRecordsFilter(
        dg.DagsterEventType.RUN_SUCCESS, after_storage_id=int(context.cursor or 0)
    )
    ended = instance.fetch_run_status_changes(later, MOST_EVENTS, ascending=True).records
    for record in ended:
        run = instance.get_run_by_id(record.run_id)
        key = run.tags.get(PARTITION) if run else None
        if key and (plan := _awaiting_verdict(instance, key, record.run_id)):
            tags = {PLAN: plan.id, "dagster/priority": "1"}
            yield dg.RunRequest(run_key=record.run_id, partition_key=key, tags=tags)
    if ended:
        context.update_cursor(str(ended[-1].storage_id))


def _awaiting_verdict(instance: dg.DagsterInstance, key: str, run_id: str) -> Plan | None:
    found = (latest(instance, dg.AssetKey(name), key) for name in [*assets.LAST_STEPS, "verdicts"])
    newest = max(filter(None, found), key=lambda record: record.storage_id, default=None)
    made = newest.asset_materialization if newest and newest.run_id == run_id else None
    if made is None or "plan" not in made.metadata:
        return None
    if not instance.has_dynamic_partition(partitions.NAME, key):
        return None
    with suppress(UserError), Bench(open_project(Path())) as bench:
        plan = load_plan(bench.store, str(made.metadata["plan"].value))
        if plan and not any(assets.unfinished(step, bench, plan) for step in STEPS):
            return plan
    return None


# Rerunning edits


class Notes(Record, frozen=True):
    """The cursor of `rerun_edits`."""

    switched_on: float | None
    # By skill: its stamp when it was last dealt with, and at the last tick.
    dealt_with: dict[str, str]
    last_tick: dict[str, str]
    # By evaluation: the inputs that were last dealt with.
    inputs: dict[str, str]


@dg.sensor(name=SENSOR, job=assets.evaluate, minimum_interval_seconds=TICK_SECONDS)
def rerun_edits(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Reruns what an edit touched, once the files have been left alone. Spends money."""
    notes = msgspec.json.decode(context.cursor or "null", type=Notes | None)
    switched_on = context.last_sensor_start_time
    try:
        with Bench(open_project(Path())) as bench:
            survey = _surveyor.survey(bench)
            if notes and notes.switched_on == switched_on:
                return _request_edited(context.instance, bench, survey, notes)
    except UserError as error:
        return dg.SensorResult(skip_reason=one_line(str(error), 1000))
    inputs = {evaluation_key(s.member.skill, s.member.target): s.inputs for s in survey.sightings}
    return dg.SensorResult(
        skip_reason="took note of the files; only later edits are rerun",
        cursor=encode(Notes(switched_on, survey.stamps, survey.stamps, inputs)).decode(),
    )


def _request_edited(
    instance: dg.DagsterInstance, bench: Bench, survey: Survey, notes: Notes
) -> dg.SensorResult:
    busy = _busy(instance, UNFINISHED)
    inputs, requests = dict(notes.inputs), []
    waiting = dict(survey.problems)
    for sighting in survey.sightings:
        member = sighting.member
        key, stamp = evaluation_key(member.skill, member.target), survey.stamps[member.skill]
        saved = stamp != notes.dealt_with.get(member.skill)
        if member.watched and saved and sighting.inputs != inputs.get(key):
            if stamp != notes.last_tick.get(member.skill):
                waiting.setdefault(member.skill, "waiting for the edits to stop")
                continue
            # Else the run for an earlier edit could end last, and leave its verdict on top.
            if key in busy:
                waiting.setdefault(member.skill, "waiting for its last run to end")
                continue
            plan = survey.fleet.draft(member).save(bench.store)
            if not _is_shown(bench, plan):
                instance.add_dynamic_partitions(partitions.NAME, [key])
                tags = {PLAN: plan.id, UNATTENDED: "true"}
                requests.append(dg.RunRequest(partition_key=key, tags=tags))
        inputs[key] = sighting.inputs
    done = {skill: stamp for skill, stamp in survey.stamps.items() if skill not in waiting}
    cursor = encode(
        Notes(notes.switched_on, notes.dealt_with | done, survey.stamps, inputs)
    ).decode()
    if requests:
        return dg.SensorResult(run_requests=requests, cursor=cursor)
    return dg.SensorResult(skip_reason=_problems_text(waiting) or "nothing to rerun", cursor=cursor)


def _is_shown(bench: Bench, plan: Plan) -> bool:
    """Whether someone has run it already, as from the terminal."""
    last = shown_result(bench.store, plan.skill, plan.target)
    return (
        last is not None
        and last.evaluation.verdict != "incomplete"
        and last.evaluation.rules == bench.project.settings.gate
        and encode(last.evaluation.measurement) == encode(measure(bench, plan))
    )


def every_night() -> dg.ScheduleDefinition:
    try:
        rules = open_project(Path()).settings.watch
    except UserError:  # the sensors say what is wrong, and recover when it is fixed
        rules = WatchRules()
    return dg.ScheduleDefinition(
        name=SCHEDULE,
        job=assets.nightly,
        cron_schedule=rules.cron,
        execution_timezone=rules.timezone,
        description="Notices when a model or a harness has changed. Spends money.",
    )
