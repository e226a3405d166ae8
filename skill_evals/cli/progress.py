"""Live progress on standard error, and a clean end on any signal."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click

from skill_evals.reports.runs import progress_line
from skill_evals.reports.text import printable
from skill_evals.trials.tally import Tally

# In a log, a line is worth printing when it has changed, and now and then to show life.
LOG_SECONDS = 2.0
QUIET_SECONDS = 30.0


class _Say(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        self._say(printable(record.getMessage()))


@contextmanager
def showing(tally: Tally) -> Iterator[None]:
    live = sys.stderr.isatty()
    ended = threading.Event()

    def say(text: str, *, stays: bool = True) -> None:
        with suppress(OSError):  # the terminal may be gone
            click.echo(f"\r\x1b[K{text}" if live else text, err=True, nl=stays or not live)

    def follow() -> None:
        shown, shown_at = -1, time.monotonic()
        while not ended.wait(0.25 if live else LOG_SECONDS):
            due = tally.done != shown or time.monotonic() - shown_at > QUIET_SECONDS
            if tally.total and (live or due):
                shown, shown_at = tally.done, time.monotonic()
                say(progress_line(tally), stays=False)

    logger, handler = logging.getLogger("skill_evals"), _Say(say)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    # Under nohup, SIGHUP stays ignored.
    endings = [s for s in (signal.SIGHUP, signal.SIGTERM) if signal.getsignal(s) == signal.SIG_DFL]
    for ending in endings:
        signal.signal(ending, signal.default_int_handler)
    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join()
        logger.removeHandler(handler)
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)
        if live:
            say("", stays=False)
