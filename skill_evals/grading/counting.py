"""Counts the calls that a check is about, and holds the count to its bounds."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.calls import Attempt, if_trace_is_whole, summary
from skill_evals.grading.commands_run import Match
from skill_evals.grading.wording import brief, listed, quoted, times

_OTHERS_KEPT = 50


class Bounds(NamedTuple):
    low: int
    high: int | None

    def admit(self, count: int) -> bool:
        return self.low <= count and (self.high is None or count <= self.high)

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
    match: Callable[[Attempt], Match | None],
    allowed: Bounds,
    *,
    succeeded: bool = False,
) -> Finding:
    """With `succeeded`, only the calls that did so count."""
    count, unsure, first, uncounted = 0, 0, "", ""
    others: dict[str, None] = {}
    for attempt in attempts:
        call, matched = attempt.call, match(attempt)
        shown = call.command or summary(call)
        if matched is None:
            if len(others) < _OTHERS_KEPT:
                others[brief(shown, 60)] = None
        elif attempt.denied:
            uncounted = f"; {quoted(shown)} was denied"
        # It is no credit to the agent that a forbidden program was not installed.
        elif not matched.found and allowed != NEVER:
            uncounted = f"; {quoted(shown)} was not found"
        elif succeeded and not matched.succeeded:
            unsure += matched.succeeded is None
            how = "failed" if matched.succeeded is False else "does not show its own exit status"
            uncounted = f"; {quoted(shown)} {how}"
        else:
            count += 1
            first = first or f"in turn {call.turn}: {quoted(shown)}"
    verb = "succeeded" if succeeded else "ran"
    if count:
        found = f"{verb} {times(count)}, {'first ' if count > 1 else ''}{first}{uncounted}"
    elif uncounted or not allowed.low:
        found = f"{'not seen to succeed' if unsure else f'never {verb}'}{uncounted}"
    else:
        found = f"never ran; the agent tried {listed(list(others), 3) or 'nothing else'}"
    if len({allowed.admit(number) for number in range(count, count + unsure + 1)}) > 1:
        return Finding(None, found)
    if allowed.high is None:
        return Finding(allowed.admit(count), found)
    return if_trace_is_whole(evidence, allowed.admit(count), found)
