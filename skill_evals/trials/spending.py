"""The one door to anything that costs money: caps, retries, and knowing when to give up."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol, TypeVar

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Harness, ProviderError
from skill_evals.records import Record, digest
from skill_evals.store.store import Store
from skill_evals.traces.events import Cause
from skill_evals.trials.pool import Pool
from skill_evals.trials.reserve import Reserve
from skill_evals.trials.tally import Tally

DEFAULT_MAX_TRIALS = 500
# Dollars charged to a cap for work whose cost is not known, until there are figures to go by.
ESTIMATES = {"task": 0.10, "trigger": 0.03, "judge": 0.01, "user": 0.03}

# Asking again cannot fix these.
ENDS_TARGET: tuple[Cause, ...] = ("login", "usage_limit", "bad_model", "policy")
NOT_RETRIED: tuple[Cause, ...] = ("not_registered", "setup", "contaminated", "too_large")
FAILURES_IN_A_ROW = 5
RESUMES = "; what finished is kept, and the next run resumes"

T = TypeVar("T")


class Pay(Protocol):
    def __call__(self, dollars: float | None, replies: Sequence[float | None] = ()) -> None:
        """What an attempt cost, and each answer of its simulated user. None is unknown."""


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
                    noun = "trial" if self.max_trials == 1 else "trials"
                    raise CapReachedError(f"the cap of {self.max_trials} {noun} is reached")
                if dollars and self._max_cost is not None and spent.dollars >= self._max_cost:
                    return False
            self._own = Spent(spent.trials + trials, round(spent.dollars + dollars, 9))
            if self._name:
                self._store.put(f"ledgers/{self._name}", self._own)
            return True


class HaltedError(Exception):
    """Nothing was started, for the reason given."""


class Spending:
    def __init__(self, pool: Pool, ledger: Ledger, tally: Tally, retries: int) -> None:
        self.pool, self.tally = pool, tally
        self.reserve = ledger.reserve
        self._ledger, self._retries = ledger, retries
        self._costs: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        self._expected: dict[tuple[str, str], float] = {}
        self._failures: Counter[str] = Counter()
        self._halted: dict[str, str] = {}

    def expect(self, harness: Harness, costs: Mapping[str, float]) -> None:
        """What each kind of work has cost on this target before."""
        self._expected |= {(str(harness.target), kind): cost for kind, cost in costs.items()}

    def halt(self, scope: str, reason: str) -> None:
        self._halted.setdefault(scope, reason)
        self.tally.note(self._halted[scope])

    def attempt(
        self,
        harness: Harness,
        kind: str,
        work: Callable[[Pay], T],
        scopes: tuple[str, ...] = (),
        user: Harness | None = None,
    ) -> T:
        """Do `work`, again if it raises ProviderError, unless its target or a scope is halted.
        Raises the last ProviderError, or HaltedError where no attempt was made. `user` plays the
        user of a trial, and is paid with it."""
        target = str(harness.target)
        failure: ProviderError | None = None
        for _ in range(self._retries + 1):
            try:
                result = self._once(harness, kind, work, (target, *scopes), user)
            except HaltedError:
                if failure is None:
                    raise
                break
            except ProviderError as error:
                failure = error
                self.pool.back_off(harness, error.cause)
                if error.cause == "usage_limit":
                    self.halt(target, f"{target}: {str(error).rstrip('. ')}{RESUMES}")
                elif error.cause in ENDS_TARGET:
                    self.halt(target, f"{target}: {error}")
                if error.cause in ENDS_TARGET + NOT_RETRIED:
                    raise
            else:
                self._failures[target] = 0
                self.pool.recovered(harness)
                return result
        assert failure
        self._failures[target] += 1
        if self._failures[target] >= FAILURES_IN_A_ROW:
            self.halt(target, f"{target}: stopped after repeated errors; the last: {failure}")
        raise failure

    def _once(
        self,
        harness: Harness,
        kind: str,
        work: Callable[[Pay], T],
        scopes: tuple[str, ...],
        user: Harness | None,
    ) -> T:
        target = str(harness.target)
        seen = self._costs[target, kind]
        expected = fmean(seen) if seen else self._expected.get((target, kind), ESTIMATES[kind])
        estimate = 0.0 if harness.free else expected
        # Questions served from a cache pull the mean far below what a new record costs.
        booked = max([estimate, *seen]) if kind == "judge" else estimate
        booked += ESTIMATES["user"] if user and not user.free else 0.0
        self._refuse_if_halted(scopes)
        try:
            with self.pool.turn(harness):
                self._refuse_if_halted(scopes)
                with self._ledger.charge(booked, trials=int(kind != "judge")) as charge:

                    def pay(dollars: float | None, replies: Sequence[float | None] = ()) -> None:
                        charge.dollars = self._paid(dollars, estimate) + sum(
                            self._paid(reply, ESTIMATES["judge"]) for reply in replies
                        )
                        seen.extend([dollars] if dollars else [])

                    return work(pay)
        except CapReachedError as cap:
            self.tally.note(f"{cap}{RESUMES}")
            raise HaltedError(str(cap)) from cap
        except SetupError as error:  # a login that ran out, a full disk
            self.halt(target, f"{target}: {error}")
            raise HaltedError(error.message) from error

    def _paid(self, dollars: float | None, estimate: float) -> float:
        paid = estimate if dollars is None else dollars
        self.tally.pay(paid, estimated=dollars is None)
        return paid

    def _refuse_if_halted(self, scopes: tuple[str, ...]) -> None:
        for scope in scopes:
            if scope in self._halted:
                raise HaltedError(self._halted[scope])
