"""One account of trials and dollars for a command, a backfill or a day."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from skill_evals.records import Record, digest
from skill_evals.store.store import Store
from skill_evals.trials.reserve import Reserve

DEFAULT_MAX_TRIALS = 500
# Dollars charged to a cap for work whose cost is not known, until there are figures to go by.
ESTIMATES = {"task": 0.10, "trigger": 0.03, "judge": 0.01}


class CapReachedError(Exception):
    pass


class Spent(Record, frozen=True):
    trials: int = 0
    dollars: float = 0.0


@dataclass
class Charge:
    """Set `dollars` to what the work cost. Left alone, the estimate stands."""

    dollars: float


class Ledger:
    """With a `name`, all processes that use that name draw on one account in the store."""

    def __init__(
        self, store: Store, max_cost: float | None, max_trials: int | None, name: str | None = None
    ) -> None:
        self._store, self._name = store, name
        self._max_cost, self.max_trials = max_cost, max_trials
        self.reserve = Reserve(store.state)
        self._own = Spent()
        self._in_flight = 0
        self._changed = threading.Condition()

    def cap_by_default(self) -> None:
        """For a plan that nobody has accepted."""
        if self.max_trials is None:
            self.max_trials = DEFAULT_MAX_TRIALS

    @property
    def spent(self) -> Spent:
        if self._name is None:
            return self._own
        return self._store.get(f"ledgers/{self._name}", Spent) or Spent()

    @contextmanager
    def charge(self, estimate: float, *, trials: int) -> Iterator[Charge]:
        """The estimate is booked first, so that work started together cannot pass the cap."""
        self.reserve.hold()
        with self._changed:
            while not self._book(trials, estimate, within_caps=True):
                if not self._in_flight:
                    raise CapReachedError(f"the cap of ${self._max_cost:g} is reached")
                self._changed.wait()  # what is running may turn out cheaper
            self._in_flight += 1
        charge = Charge(estimate)
        try:
            yield charge
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()
                difference = charge.dollars - estimate
                self.reserve.keep(lambda: self._book(0, difference, within_caps=False))

    def _book(self, trials: int, dollars: float, *, within_caps: bool) -> bool:
        with self._store.lock(digest("ledger", self._name)) if self._name else nullcontext():
            spent = self.spent
            if within_caps:
                if trials and self.max_trials is not None and spent.trials >= self.max_trials:
                    raise CapReachedError(f"the cap of {self.max_trials} trials is reached")
                if dollars and self._max_cost is not None and spent.dollars >= self._max_cost:
                    return False
            self._own = Spent(spent.trials + trials, round(spent.dollars + dollars, 9))
            if self._name:
                self._store.put(f"ledgers/{self._name}", self._own)
            return True
