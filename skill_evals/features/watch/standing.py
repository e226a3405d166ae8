"""The records of the watch: what a night found, and each evaluation's accepted result."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePath

from msgspec.structs import replace

from skill_evals.errors import InputError
from skill_evals.features.watch.regression import Finding
from skill_evals.harnesses.registry import asked_targets, is_among
from skill_evals.records import Record, digest
from skill_evals.runner.outcome import Run
from skill_evals.settings import DEFAULT_RUNS
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals.verdicts.evaluation import gaps
from skill_evals.verdicts.gate import EXIT_STATUS
from skill_evals.verdicts.measurement import Measurement

UNCHANGED = Finding("unchanged")
# Held by a night from start to end, and by whoever accepts a result.
LOCK = digest("nightly")
LAST_NIGHT = "last-night"


class Probe(Record, frozen=True):
    """`model` is None where the harness does not say, or the probe ended in `error`."""

    target: str
    harness_version: str = ""
    model: str | None = None
    error: str = ""


class Entry(Record, frozen=True):
    """One evaluation's night. A regression stays its finding even while it is not `measured`."""

    skill: str
    target: str
    finding: Finding
    # Why trials were run.
    reason: str = ""
    note: str = ""
    measured: bool = True
    # Where no regression was found: a loss on the tasks of up to this could have been missed.
    loss_ruled_out: float | None = None


class Night(Record, frozen=True):
    at: datetime
    probes: tuple[Probe, ...]
    entries: tuple[Entry, ...]
    # By skill, why it could not be run.
    problems: dict[str, str]
    spent: Run
    webhook_error: str = ""

    @property
    def exit_status(self) -> int:
        if any(entry.finding.status == "regressed" for entry in self.entries):
            return EXIT_STATUS["failed"]
        if self.problems:
            return InputError.exit_status
        return 0 if all(entry.measured for entry in self.entries) else EXIT_STATUS["unmeasured"]


class LastNight(Record, frozen=True):
    """A night as the Dagster UI shows it."""

    rows: list[dict[str, str]]
    faults: list[str]
    trials: int
    cost: float
    at: datetime | None = None


class Standing(Record, frozen=True):
    """`finding` is one that stays until it is fixed or accepted, else UNCHANGED."""

    accepted: Measurement
    finding: Finding = UNCHANGED
    # The key of each case in `finding`, which survives a renaming.
    fallen: dict[str, str] = {}
    # Whether the webhook has been told of this finding.
    told: bool = False
    rerun_for_harness: datetime | None = None


def load_standing(store: Store, skill: str, target: str) -> Standing | None:
    return store.get(_name(skill, target), Standing)


def save_standing(store: Store, standing: Standing) -> None:
    store.put(_name(standing.accepted.skill, standing.accepted.target), standing)


def open_standings(store: Store) -> list[Standing]:
    """Those with a regression, or a model that has caught up."""
    waiting = [one for one in store.records("standings", Standing) if one.finding != UNCHANGED]
    return sorted(waiting, key=lambda one: (one.accepted.skill, one.accepted.target))


def last_whole(store: Store, skill: str, target: str) -> Measurement | None:
    """The latest result that has every trial of every case."""
    for recorded in history.newest_first(store, skill, target):
        measured = recorded.evaluation.measurement
        if not measured.partial and not any(gaps(measured)):
            # Later rounds were run because of how the scores fell, so they are no fair standard.
            first = measured.first(DEFAULT_RUNS if measured.max_runs else measured.runs)
            return replace(first, max_runs=None)
    return None


def _name(skill: str, target: str) -> str:
    return f"standings/{digest(skill, target)}"


def accept(store: Store, skills: Sequence[str], targets: Sequence[str]) -> list[Standing]:
    """Hold these evaluations to their latest whole results. No skill or no target means all."""
    asked = asked_targets(targets)
    with store.lock(LOCK):
        found = [s for s in open_standings(store) if is_among(s.accepted.target, asked)]
        chosen = [s for s in found if not skills or any(_is_named(s, name) for name in skills)]
        for name in skills:
            if not any(_is_named(standing, name) for standing in chosen):
                raise InputError(f'no open finding for "{name}"', "`skill-evals accept` lists them")
        for standing in chosen:
            old = standing.accepted
            latest = last_whole(store, old.skill, old.target) or old
            save_standing(store, Standing(latest, rerun_for_harness=standing.rerun_for_harness))
    return chosen


def _is_named(standing: Standing, name: str) -> bool:
    measured = standing.accepted
    return name == measured.skill or PurePath(name) == PurePath(measured.path)
