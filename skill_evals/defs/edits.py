"""The sensor that reruns what an edit has touched."""

from pathlib import Path

import dagster as dg
import msgspec

from skill_evals.defs import home, runs
from skill_evals.defs.evaluating import evaluate
from skill_evals.defs.observing import TICK_SECONDS, problems_text, surveyor
from skill_evals.defs.partitions import evaluation_key
from skill_evals.defs.resources import UNATTENDED
from skill_evals.errors import UserError
from skill_evals.features.watch.survey import Sighting, Survey
from skill_evals.planning.plan import Plan
from skill_evals.records import Record, encode
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.measuring import measure
from skill_evals.settings import open_project
from skill_evals.verdicts import history


class Notes(Record, frozen=True):
    """The sensor's cursor."""

    switched_on: float | None
    # By skill: its stamp when it was last dealt with, and at the last tick.
    dealt_with: dict[str, str]
    last_tick: dict[str, str]
    # By evaluation: the inputs that were last dealt with.
    inputs: dict[str, str]


@dg.sensor(
    job=evaluate,
    minimum_interval_seconds=TICK_SECONDS - 1,
    default_status=dg.DefaultSensorStatus[home.default_status(home.SENSOR)],
)
def rerun_edits(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Reruns what an edit touched, once the files have been left alone. Spends money."""
    notes = msgspec.json.decode(context.cursor or "null", type=Notes | None)
    switched_on = context.last_sensor_start_time
    try:
        with Bench(open_project(Path())) as bench:
            survey = surveyor.survey(bench)
            if notes and notes.switched_on == switched_on:
                return _act(context.instance, bench, survey, notes)
    except UserError as error:
        return dg.SensorResult(skip_reason=one_line(str(error), 1000))
    inputs = {_key(sighting): sighting.inputs for sighting in survey.sightings}
    return dg.SensorResult(
        skip_reason="took note of the files; only later edits are rerun",
        cursor=encode(Notes(switched_on, survey.stamps, survey.stamps, inputs)).decode(),
    )


def _act(
    instance: dg.DagsterInstance, bench: Bench, survey: Survey, notes: Notes
) -> dg.SensorResult:
    busy = runs.busy_evaluations(instance)
    inputs, requests = dict(notes.inputs), []
    waiting = dict(survey.problems)
    for sighting in survey.sightings:
        member, key = sighting.member, _key(sighting)
        stamp = survey.stamps[member.skill]
        saved = stamp != notes.dealt_with.get(member.skill)
        if member.watched and saved and sighting.inputs != inputs.get(key):
            if stamp != notes.last_tick.get(member.skill):
                waiting.setdefault(member.skill, "waiting for the edits to settle")
                continue
            # Else the run for an earlier edit could end last, and leave its verdict on top.
            if key in busy:
                waiting.setdefault(member.skill, "waiting for its last run to end")
                continue
            plan = survey.fleet.draft(member).save(bench.store)
            if not _is_latest(bench, plan):
                runs.observe(instance, runs.versions_of(plan))
                tags = {runs.PLAN: plan.id, UNATTENDED: "true"}
                requests.append(dg.RunRequest(partition_key=key, tags=tags))
        inputs[key] = sighting.inputs
    done = {skill: stamp for skill, stamp in survey.stamps.items() if skill not in waiting}
    cursor = encode(
        Notes(notes.switched_on, notes.dealt_with | done, survey.stamps, inputs)
    ).decode()
    if requests:
        return dg.SensorResult(run_requests=requests, cursor=cursor)
    return dg.SensorResult(skip_reason=problems_text(waiting) or "nothing to rerun", cursor=cursor)


def _is_latest(bench: Bench, plan: Plan) -> bool:
    """Whether someone has run it already, as from the terminal."""
    last = history.latest(bench.store, plan.skill, plan.target)
    return (
        last is not None
        and last.evaluation.verdict != "incomplete"
        and last.evaluation.rules == bench.project.settings.gate
        and encode(last.evaluation.measurement) == encode(measure(bench, plan))
    )


def _key(sighting: Sighting) -> str:
    return evaluation_key(sighting.member.skill, sighting.member.target)


definitions = dg.Definitions(sensors=[rerun_edits])
