"""The latest outcome of each kind of experiment on an evaluation, for the report."""

from typing import TypeVar

from skill_evals.records import Record, digest
from skill_evals.store.store import Store

T = TypeVar("T", bound=Record)


def save_outcome(store: Store, skill: str, target: str, outcome: Record) -> None:
    store.put(_name(skill, target, type(outcome)), outcome)


def load_outcome(store: Store, skill: str, target: str, shape: type[T]) -> T | None:
    """It may be of another version of the skill than the latest result is."""
    return store.get(_name(skill, target, shape), shape)


def _name(skill: str, target: str, shape: type[Record]) -> str:
    return f"experiments/{shape.__name__.lower()}/{digest(skill, target)}"
