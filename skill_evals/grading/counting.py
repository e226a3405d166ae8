"""Counts the calls that a check is about, and holds the count to its bounds."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.calls import Attempt, if_trace_is_whole, summary
from skill_evals.grading.wording import brief, listed, quoted, times
from skill_evals.traces.events import ToolCall

_OTHERS_KEPT = 50


class Bounds(NamedTuple):
    low: int
    high: int | None

    def __str__(self) -> str:
        if self.high is None:
            return "" if self.low == 1 else f" at least {times(self.low)}"
        if self.low == self.high:
            return f" exactly {times(self.low)}"
        return f" {self.low} to {self.high} times" if self.low else f" at most {times(self.high)}"


NEVER = Bounds(0, 0)


def bounds(at_least: int | None, at_most: int | None) -> Bounds:
    """At least once, unless a bound is given. Raises ValueError."""
    low = at_least if at_least is not None else int(at_most is None)
    if low < 0 or (at_most is not None and at_most < low):
        raise ValueError("at_least and at_most must be 0 or more, and in that order")
    if low == 0 and at_most is None:
        raise ValueError("at_least 0 always holds; raise it or add at_most")
    return Bounds(low, at_most)


def count_calls(
    evidence: Evidence,
    attempts: Iterable[Attempt],
    wanted: Callable[[ToolCall], bool],
    allowed: Bounds,
) -> Finding:
    count, first, denied = 0, "", ""
    others: dict[str, None] = {}
    for _, call, was_denied in attempts:
        if not wanted(call):
            if len(others) < _OTHERS_KEPT:
                others[brief(call.command or summary(call), 60)] = None
        elif was_denied:
            denied = f"; {quoted(call.command or summary(call))} was denied"
        else:
            count += 1
            first = first or f"in turn {call.turn}: {quoted(call.command or summary(call))}"
    if count:
        found = f"ran {times(count)}, {'first ' if count > 1 else ''}{first}{denied}"
    elif denied or not allowed.low:
        found = f"never ran{denied}"
    else:
        found = f"never ran; the agent tried {listed(list(others), 3) or 'nothing else'}"
    if allowed.high is None:
        return Finding(count >= allowed.low, found)
    return if_trace_is_whole(evidence, allowed.low <= count <= allowed.high, found)
