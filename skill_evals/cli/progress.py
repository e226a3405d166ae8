"""Live progress on standard error."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click

from skill_evals.cli import signals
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
    live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    ended = threading.Event()

    def say(text: str, *, stays: bool = True) -> None:
        with suppress(OSError):  # the terminal may be gone
            if live:
                line = text if stays else _within_one_row(text)
                click.echo(f"\r\x1b[K{line}", err=True, nl=stays, color=True)
            else:
                click.echo(text, err=True)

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
    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        with signals.as_interrupts():
            yield
    finally:
        ended.set()
        follower.join()
        logger.removeHandler(handler)
        if live:
            say("", stays=False)


def _within_one_row(text: str) -> str:
    """A line that wraps cannot be written over."""
    columns = os.get_terminal_size(sys.stderr.fileno()).columns
    return text[: columns - 1] if columns else text
