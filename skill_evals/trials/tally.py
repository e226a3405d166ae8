"""What one command has done so far, for its progress and its closing line."""

import threading
import time
from typing import Literal

Outcome = Literal["ran", "reused", "error", "skipped"]


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._began = time.monotonic()
        self._outcomes: dict[str, Outcome] = {}
        self._planned: set[str] = set()
        self._refiled: dict[str, str] = {}
        self.judge_calls = 0
        self.cost = 0.0
        # The part of `cost` that is an estimate.
        self.estimated = 0.0
        self._saved: dict[str, float] = {}
        self.notes: dict[str, None] = {}

    def start_clock(self) -> None:
        """Loading a model says nothing about how long the trials will take."""
        if not self.count("ran"):  # a later round continues
            self._began = time.monotonic()

    def plan(self, key: str) -> None:
        self._planned.add(key)

    def finish(self, key: str, outcome: Outcome, cost: float | None = None) -> None:
        """A trial that this command ran does not turn into a reused one when it is met again."""
        key = self._refiled.get(key, key)
        with self._lock:
            self._planned.add(key)
            if self._outcomes.get(key) not in ("ran", "reused"):
                self._outcomes[key] = outcome
                self._saved[key] = (cost or 0) if outcome == "reused" else 0

    def refile(self, planned: str, key: str) -> None:
        """Count the trial that is running as `planned` under another sample's key."""
        self._refiled[planned] = key

    def forget(self, key: str) -> None:
        """Drop a trial that a new sample has replaced, unless it was paid for here."""
        with self._lock:
            if self._outcomes.get(key) != "ran":
                self._outcomes.pop(key, None)
                self._saved.pop(key, None)
                self._planned.discard(key)

    def outcome(self, key: str) -> Outcome | None:
        return self._outcomes.get(key)

    def pay(self, dollars: float, *, estimated: bool) -> None:
        with self._lock:
            self.cost += dollars
            self.estimated += dollars if estimated else 0

    def judged(self) -> None:
        with self._lock:
            self.judge_calls += 1

    def note(self, text: str) -> None:
        self.notes[text] = None

    def count(self, outcome: Outcome) -> int:
        with self._lock:
            return list(self._outcomes.values()).count(outcome)

    @property
    def saved(self) -> float:
        with self._lock:
            return sum(self._saved.values(), 0.0)

    @property
    def total(self) -> int:
        return len(self._planned)

    @property
    def done(self) -> int:
        return len(self._outcomes)

    @property
    def seconds_left(self) -> float | None:
        worked = self.count("ran") + self.count("error")
        elapsed = time.monotonic() - self._began
        return elapsed / worked * (self.total - self.done) if worked else None
