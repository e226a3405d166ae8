"""A note that a plan had nothing left to run or grade. It saves `plan` from reading every trace
and grade again; `run` reads them whatever the note says."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from skill_evals.harnesses.base import Harness
from skill_evals.planning.plan import Plan
from skill_evals.planning.stored import grading_code, judge_model
from skill_evals.records import Record, digest
from skill_evals.settings import Price
from skill_evals.store.store import Store, sharded
from skill_evals.trials.tracing import parsing_code


class _Note(Record, frozen=True):
    trials: tuple[str, ...]
    # Of their records together, which shows one that has gone or was cut short.
    size: int


class Settled:
    def __init__(
        self, store: Store, plan: Plan, harness: Harness, prices: Mapping[str, Price]
    ) -> None:
        kinds = sorted({check.check.kind for case in plan.cases for check in case.checks})
        code = [parsing_code(harness), *map(grading_code, kinds), judge_model(store, plan)]
        self._store = store
        self._name = sharded("settled", digest(replace(plan, commit=None), code, prices))

    def note(self, trials: Sequence[str]) -> None:
        note = _Note(tuple(trials), self._size(trials))
        if self._store.get(self._name, _Note) != note:
            self._store.put(self._name, note)

    def holds(self) -> bool:
        note = self._store.get(self._name, _Note)
        if note is None or note.size != self._size(note.trials):
            return False
        given_up = {name.removeprefix("lost/") for name in self._store.names("lost")}
        return given_up.isdisjoint(note.trials)

    def _size(self, trials: Sequence[str]) -> int:
        return sum(self._store.size(sharded("trials", trial)) for trial in trials)
