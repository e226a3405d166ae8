"""Closes findings that the team has decided to live with."""

from collections.abc import Sequence
from pathlib import PurePath

from skill_evals.errors import InputError
from skill_evals.features.watch.standing import (
    LOCK,
    Standing,
    last_whole,
    open_standings,
    save_standing,
)
from skill_evals.harnesses.target_filter import asked_targets, is_among
from skill_evals.store.store import Store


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
