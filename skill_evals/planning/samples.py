"""Which sample an evaluation is drawing from. Earlier samples stay in the store."""

import os

from skill_evals.planning.plan import Plan, Sample
from skill_evals.records import digest
from skill_evals.store.store import Store


def current_sample(store: Store, skill: str, target: str) -> Sample:
    found = (store.get(name, Sample) for name in _names(skill, target))
    return next(filter(None, found), Sample())


def fresh_sample(reason: str) -> Sample:
    return Sample(os.urandom(6).hex(), reason)


def sample_after_model_change(plan: Plan, old: str, new: str) -> Sample:
    """The same for everyone who notices the same change, so that they share its trials."""
    return Sample(digest(plan.sample.id, new)[:12], f"{new} now answers in place of {old}")


def open_sample(store: Store, skill: str, target: str, sample: Sample) -> None:
    for name in _names(skill, target):
        if (store.get(name, Sample) or Sample()) != sample:
            store.put(name, sample)


def _names(skill: str, target: str) -> tuple[str, str]:
    """Kept twice: it cannot be made again, and without it an old sample would give the verdict."""
    name = f"samples/{digest(skill, target)}"
    return name, f"{name}-copy"
