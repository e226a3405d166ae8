"""Runs work concurrently, backs off together, and stops together."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from skill_evals.harnesses.base import Box, Harness
from skill_evals.sandbox.sandbox import Sandbox, open_box
from skill_evals.traces.events import Cause

FIRST_PAUSE: dict[Cause, float] = {"rate_limit": 2.0, "outage": 0.5}
LONGEST_PAUSE = 60.0

T = TypeVar("T")


class Pool:
    def __init__(self, jobs: int) -> None:
        self.stopped = threading.Event()
        self._workers = ThreadPoolExecutor(jobs, thread_name_prefix="trial")
        self._lock = threading.Lock()
        self._boxes: set[Box] = set()
        self._slots: dict[str, threading.Semaphore] = {}
        self._paused_until: dict[str, float] = {}
        self._pauses: Counter[str] = Counter()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        return self._workers.submit(work)

    @contextmanager
    def box(
        self, sandbox: Sandbox, env: Mapping[str, str] | None = None, *, network: bool = True
    ) -> Iterator[Box]:
        """A box that is stopped with the pool."""
        with open_box(sandbox, env, network=network) as box:
            with self._lock:
                self.check()
                self._boxes.add(box)
            try:
                yield box
            finally:
                with self._lock:
                    self._boxes.remove(box)

    @contextmanager
    def turn(self, harness: Harness) -> Iterator[None]:
        """Wait until this harness has room and its provider has had its pause."""
        slot = None
        if harness.max_jobs:
            slot = self._slots.setdefault(harness.name, threading.Semaphore(harness.max_jobs))
        with slot or nullcontext():
            while (wait := self._ready_at(harness) - time.monotonic()) > 0:
                self.stopped.wait(wait + random.uniform(0, 0.25))
                self.check()
            self.check()
            yield

    def _ready_at(self, harness: Harness) -> float:
        return max(self._paused_until.get(harness.name, 0), harness.not_before)

    def back_off(self, harness: Harness, cause: Cause) -> None:
        """Hold every launch on this harness, for twice as long each time in a row."""
        with self._lock:
            now = time.monotonic()
            if cause in FIRST_PAUSE and self._paused_until.get(harness.name, 0) <= now:
                pause = min(FIRST_PAUSE[cause] * 2 ** self._pauses[harness.name], LONGEST_PAUSE)
                self._pauses[harness.name] += 1
                self._paused_until[harness.name] = now + pause

    def recovered(self, harness: Harness) -> None:
        with self._lock:
            self._pauses[harness.name] = 0

    def check(self) -> None:
        if self.stopped.is_set():
            raise CancelledError

    def finish(self) -> None:
        """Start nothing more, and wait for what is running."""
        self._workers.shutdown(cancel_futures=True)

    def close(self) -> None:
        """End whatever is running, and wait until what had finished is stored."""
        with self._lock:
            self.stopped.set()
            for box in self._boxes:
                box.stop()
        self.finish()
