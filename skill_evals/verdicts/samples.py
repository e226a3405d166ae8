"""Several samples of one version, taken together so that drawing again cannot buy a pass."""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from skill_evals.records import Record
from skill_evals.verdicts.gate import Gate
from skill_evals.verdicts.measurement import CaseResult, Measurement
from skill_evals.verdicts.statistics import Interval, Verdict

# A sample that failed stands until the others have this many times its trials.
OUTWEIGHED_BY = 4
# Keeps the repeats of two samples apart, and each repeat beside its own in the other arm.
_REPEATS_APART = 10_000


class SampleResult(Record, frozen=True):
    """What one sample, or all of them together, comes to under today's checks and rules."""

    id: str
    trials: int
    verdict: Verdict | None
    gate: Gate
    lift: Interval | None = None
    score: float | None = None
    trigger_accuracy: float | None = None
    # Against the baseline.
    change: Interval | None = None
    # Against the control.
    win_rate: Interval | None = None


def pooled(current: Measurement, earlier: Sequence[Measurement]) -> Measurement:
    """The current sample's cases, with the trials of all the samples."""
    earlier = _each_once(current, earlier)
    others = [{case.id: case.trials for case in one.cases} for one in earlier]

    def with_all(case: CaseResult) -> CaseResult:
        more = (
            replace(trial, repeat=trial.repeat + shift)
            for shift, other in zip(count(_REPEATS_APART, _REPEATS_APART), others)
            for trial in other.get(case.id, ())
        )
        return replace(case, trials=(*case.trials, *more))

    pairs = tuple(
        replace(pair, repeat=pair.repeat + shift)
        for shift, one in zip(count(0, _REPEATS_APART), (current, *earlier))
        for pair in one.pairs
    )
    return replace(current, cases=tuple(map(with_all, current.cases)), pairs=pairs, max_runs=None)


def filled_in(then: Measurement | None, now: Measurement) -> Measurement:
    """The baseline as an earlier sample drew it, with today's trials where it has none."""
    drawn = {case.id: case for case in then.cases} if then else {}
    cases = tuple(drawn.get(case.id, case) for case in now.cases)
    return replace(now, cases=cases, pairs=then.pairs if then else (), max_runs=None)


def made_whole(then: Measurement, now: Measurement) -> Measurement:
    """A sample that shares cases with today's gets the others too. What is left of it after an
    edit was never a suite, and must not fail as one."""
    if then.origins.isdisjoint(now.origins):
        return then
    drawn = {case.id: case for case in then.cases}
    pairs = (*then.pairs, *(pair for pair in now.pairs if pair.case not in drawn))
    return replace(then, cases=tuple(drawn.get(c.id, c) for c in now.cases), pairs=pairs)


def _each_once(current: Measurement, earlier: Sequence[Measurement]) -> list[Measurement]:
    """The earlier samples, each without the cases that it shares with one already counted."""
    seen, found = current.origins, []
    for one in earlier:
        shared = {case for case, _ in one.origins & seen}
        cases = tuple(case for case in one.cases if case.id not in shared)
        pairs = tuple(pair for pair in one.pairs if pair.case not in shared)
        found.append(replace(one, cases=cases, pairs=pairs))
        seen |= one.origins
    return found


def is_outweighed(failed: Sequence[Measurement], together: Measurement) -> bool:
    """By trials with the skill, on each case of the failed samples that was drawn again."""
    theirs = [case for one in _each_once(together, failed) for case in one.cases]
    return all(
        len(case.arm("with_skill"))
        >= (OUTWEIGHED_BY + 1) * sum(len(c.arm("with_skill")) for c in theirs if c.id == case.id)
        for case in together.cases
        if not case.known_issue
    )
