"""Follows a running trial's events, and decides when and how it has ended."""

import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from skill_evals.records import encode
from skill_evals.traces.events import (
    Backgrounded,
    Event,
    Failed,
    Finished,
    Listing,
    Message,
    Refused,
    Retry,
    SkillLoad,
    ToolCall,
    ToolResult,
)
from skill_evals.traces.faults import provider_hung
from skill_evals.trials.record import Limit, TrialSpec

# A timeout is the provider's doing where its retries took more than this share of the time.
RETRY_SHARE = 0.2
SLEEP_SECONDS = 5
_REFUSED = re.compile("No such file|Permission denied|not permitted|does not exist")


MOST_BYTES = 4 << 30
MOST_FILES = 500_000
LEAST_FREE = 1 << 20
ALWAYS_ENOUGH_FREE = 1 << 30
LOOK_SECONDS = 0.5
# Measuring a large box takes at most this share of a core.
LOOKING_SHARE = 0.05
NO_ROOM = "the disk that holds the workspace is running out; make room there, or set TMPDIR"


class Silences:
    """The waits in which neither the provider sent anything nor a tool was at work."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._since: float | None = None
        self._running: set[str] = set()
        # The sum of those that were long enough to be a hang, and the longest of the others.
        self.hung = self.longest = 0.0

    def see(self, events: Sequence[Event], *, counts: bool) -> None:
        """Any output ends a silence. `counts` says whether the time until the next may be one."""
        now = time.monotonic()
        silence = 0.0 if self._since is None else now - self._since
        if provider_hung(silence, self._limit):
            self.hung += silence
        else:
            self.longest = max(self.longest, silence)
        for event in events:
            match event:
                # A sub-agent waits for the provider too, and its own calls are seen.
                case ToolCall() if event.kind != "agent":
                    self._running.add(event.id)
                case ToolResult() | Backgrounded():
                    self._running.discard(event.id)
                case Finished():
                    self._running.clear()
        self._since = now if counts and not self._running else None


class Watch:
    def __init__(self, spec: TrialSpec, stop: Callable[[], None], private: Sequence[str]) -> None:
        self._spec, self._stop = spec, stop
        self._private = [re.compile(re.escape(path) + r"(?![\w.-])") for path in private]
        self._lock = threading.RLock()
        self._began, self._began_by_calendar = time.monotonic(), time.time()
        self._retrying_since: float | None = None
        self._retried = self._paused = 0.0
        self._paused_since: float | None = None
        # Gives back the time of the pauses, once the limit has passed by the wall clock.
        self._overtime: threading.Timer | None = None
        self._silences = Silences(spec.limits.seconds)
        self._answers = 0
        self._call_numbers: dict[str, int] = {}
        self._unsettled: set[str] = set()
        self._prying: set[str] = set()
        self._loaded = False
        self._awaited = set(spec.awaited or [spec.skill])
        # When the signs of life began that have come since the last event.
        self._arriving_since: float | None = None
        self.replied = False
        self.ended = False
        self.seconds = self.silence = 0.0
        self.turns = 0
        self.limit: Limit | None = None
        self.error: Failed | None = None

    def see(self, events: Sequence[Event]) -> None:
        """The events of one line, which belong together. A sign of life has none."""
        with self._lock:
            for event in events:
                self._see(event)
            self._silences.see(events, counts=self._retrying_since is None)
            if events or self._arriving_since is None:
                self._arriving_since = None if events else self._elapsed
            elif provider_hung(self._elapsed - self._arriving_since, self._spec.limits.seconds):
                self.replied = True  # too long for a harness's start: it is an endless reply
            budget = self._spec.limits.turns
            spent = len(self._call_numbers) >= budget and not self._unsettled
            if self._spec.kind == "trigger" and spent:
                self.end(limit="turns")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time that is neither the agent's nor its provider's: the simulated user's."""
        with self._lock:
            self._silences.see((), counts=False)
            self._paused_since = since = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self._paused += time.monotonic() - since
                self._paused_since = None

    @property
    def _elapsed(self) -> float:
        return (self._paused_since or time.monotonic()) - self._began - self._paused

    def time_is_up(self) -> None:
        with self._lock:
            elapsed = self._elapsed
            left = self._spec.limits.seconds - elapsed
            if (self._paused or self._paused_since) and left > 0 and not self.ended:
                self._overtime = threading.Timer(max(left, LOOK_SECONDS), self.time_is_up)
                self._overtime.daemon = True
                self._overtime.start()
                return
            self._silences.see((), counts=False)
            slept = time.time() - self._began_by_calendar - (time.monotonic() - self._began)
            if slept > SLEEP_SECONDS:
                self.end(error=Failed("stall", "the computer slept during the trial"))
            elif self._retrying_since is not None or self._retried > RETRY_SHARE * elapsed:
                self.end(error=Failed("outage", "the time went on the provider's retries"))
            elif not self.replied:
                self.end(error=Failed("stall", f"no reply from the model in {elapsed:.0f} s"))
            elif hung := self._silences.hung:
                self.end(error=Failed("stall", f"the provider sent nothing for {hung:.0f} s"))
            elif self._spec.kind == "trigger":
                self.end(error=Failed("stall", f"neither loaded nor finished in {elapsed:.0f} s"))
            else:
                self.end(limit="time")

    def output_is_over(self) -> None:
        self.end(error=Failed("crash", "the harness ended without an answer"), stop=False)
        if self._spec.invoked and not self._loaded and self.limit is None:
            message = f'the prompt invoked "{self._spec.skill}", and the harness did not load it'
            self.spoil(Failed("not_registered", message))

    def end(
        self, *, limit: Limit | None = None, error: Failed | None = None, stop: bool = True
    ) -> None:
        """The first ending stands."""
        with self._lock:
            if self.ended:
                return
            self.ended, self.limit, self.error = True, limit, error
            self._silences.see((), counts=False)
            self.seconds = self._elapsed - self._retried - self._silences.hung
            self.silence = self._silences.longest
            if self._overtime:
                self._overtime.cancel()
        if stop:
            self._stop()

    def _see(self, event: Event) -> None:
        if isinstance(event, ToolCall | Finished | Refused) or (
            isinstance(event, Message) and event.role == "assistant"
        ):
            self.replied = True
            if self._retrying_since is not None:
                self._retried += time.monotonic() - self._retrying_since
                self._retrying_since = None
        match event:
            case Retry() if self._retrying_since is None:
                self._retrying_since = time.monotonic()
            case Failed():
                self.end(error=event)
            case Listing():
                self._check_listing(event)
            case ToolCall():
                self._see_call(event)
            case ToolResult():
                self._see_result(event)
            case SkillLoad():
                self._see_load(event)
            case Refused():
                self.end(stop=False)  # the harness may still have usage to report
            case Finished():
                self._answers += 1
                # A user ends the trial itself, when it has nothing more to say.
                if self._answers == len(self._spec.prompts) and not self._spec.stage.user:
                    self.end(stop=False)  # the harness may still have usage to report

    def _see_call(self, call: ToolCall) -> None:
        if any(path.search(encode(call).decode()) for path in self._private):
            self._prying.add(call.id)
        if self.ended:
            return
        if self._spec.kind == "task":
            self.turns = max(self.turns, call.turn)
            if self.turns > self._spec.limits.turns:
                self.end(limit="turns")
            return
        number = self._call_numbers.setdefault(call.id, len(self._call_numbers) + 1)
        self.turns = min(number, self._spec.limits.turns)
        if number <= self._spec.limits.turns:
            self._unsettled.add(call.id)

    def _see_result(self, result: ToolResult) -> None:
        self._unsettled.discard(result.id)
        named = result.id in self._prying and not result.failed
        lines = result.output.splitlines() if self._private else []
        shown = any(
            path.search(line) and not _REFUSED.search(line)
            for line in lines
            for path in self._private
        )
        if shown or (named and result.output.strip() and not _REFUSED.search(result.output)):
            self.spoil(Failed("contaminated", "the agent reached the evals or the skill's source"))

    def _see_load(self, load: SkillLoad) -> None:
        if load.name not in self._awaited or not load.loaded:
            return
        self._loaded = True
        if self._spec.kind != "trigger":
            return
        number = 0 if load.explicit else self._call_numbers.get(load.call or "", self.turns)
        if len(self._awaited) > 1:
            self._awaited -= {load.name} if number <= self._spec.limits.turns else set()
        elif load.explicit and self.limit == "turns":  # some harnesses tell of it only afterwards
            self.limit, self.turns = None, 0
        elif not self.ended and number <= self._spec.limits.turns:
            self.turns = number
            self.end()

    def _check_listing(self, listing: Listing) -> None:
        spec = self._spec
        for name in (*[spec.skill] * (spec.listed or not spec.has_skill), *spec.members):
            if spec.has_skill and name not in listing.skills:
                why = listing.complaint or "check its frontmatter with `skill-evals lint`"
                message = f'the harness did not register "{name}": {why}'
                self.spoil(Failed("not_registered", message))
            elif name in listing.skills and not spec.has_skill:
                message = f'the baseline has a skill called "{name}", from a fixture or built in'
                self.spoil(Failed("contaminated", message))

    def spoil(self, error: Failed) -> None:
        """However the trial ended, it measured the wrong thing."""
        self.end(error=error)
        self.limit, self.error = None, self.error or error


@contextmanager
def limited(
    folder: Path, watch: Watch, known: Callable[[str], list[str] | None]
) -> Iterator[list[str]]:
    """Gives a list that says why, once `folder` has grown too much since the block began.
    `known` gives the subfolders of one that has not changed, and is not to be listed."""
    said: list[str] = []
    over = threading.Event()
    size_before, files_before = _measure(folder, known)

    def follow() -> None:
        took = 0.0
        while not over.wait(max(LOOK_SECONDS, took / LOOKING_SHARE)):
            began = time.thread_time()
            size, files = _measure(folder, known)
            took = time.thread_time() - began
            if size - size_before > MOST_BYTES or files - files_before > MOST_FILES:
                said.append(f"the agent wrote over {MOST_BYTES >> 30} GiB or {MOST_FILES:,} files")
                watch.end(limit="output")
                return
            if lacks_room(folder, min(size - size_before, ALWAYS_ENOUGH_FREE)):
                # On a larger disk it might have passed, so this is no failure of the agent's.
                watch.end(error=Failed("crash", NO_ROOM))
                return

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield said
    finally:
        over.set()
        follower.join()
    if lacks_room(folder) and watch.limit != "output":
        watch.spoil(Failed("crash", NO_ROOM))


def lacks_room(folder: Path, needed: int = 0) -> bool:
    try:
        return shutil.disk_usage(folder).free < max(needed, LEAST_FREE)
    except FileNotFoundError:  # an unconfined agent can delete its box
        return False


def _measure(folder: Path, known: Callable[[str], list[str] | None]) -> tuple[int, int]:
    """Bytes on disk, and files. The agent is at work, so anything may vanish or be locked."""
    size = files = 0
    waiting = [str(folder)]
    while waiting:
        if (inside := known(path := waiting.pop())) is not None:
            waiting += inside
            continue
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    is_folder = entry.is_dir(follow_symlinks=False)
                    # Package managers link one copy of a file into many places.
                    size += found.st_blocks * 512 // (1 if is_folder else found.st_nlink or 1)
                    files += 1
                    waiting += [entry.path] if is_folder else []
    return size, files
