"""What each arm scored, spent and leaked, and whether the skill loaded when it should."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

from msgspec.structs import replace

from skill_evals.records import ARMS, Arm, Record
from skill_evals.verdicts import scores
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult
from skill_evals.verdicts.statistics import (
    CONFIDENCE,
    NEGLIGIBLE,
    Interval,
    difference,
    mean_of_cases,
    relative_change,
)

Quantity = Literal["cost", "time", "tokens", "leak rate"]

_READERS: dict[Quantity, Callable[[TrialResult], float | None]] = {
    "cost": lambda trial: trial.cost,
    "time": lambda trial: trial.seconds,
    "tokens": lambda trial: trial.tokens.total if trial.tokens else None,
    "leak rate": lambda trial: float(bool(trial.leaks)),
}


class Outcomes(Record, frozen=True):
    """Counts of trials. One whose grading failed is among the errors."""

    passed: int
    failed: int
    errors: int
    missing: int
    refused: int = 0


class ArmSummary(Record, frozen=True):
    """Means are for one trial of a scored task, or of a `prefer` task where none is scored. They
    are None where any of their parts is unknown."""

    outcomes: Outcomes
    score: float | None = None
    # The share of tasks whose repeats all passed.
    reliability: float | None = None
    tokens: float | None = None
    cost: float | None = None
    seconds: float | None = None
    # How many trials of any case leaked, and the names of the secrets.
    leaks: int = 0
    leaked: tuple[str, ...] = ()


def count_outcomes(cases: Sequence[CaseResult], arm: Arm) -> Outcomes:
    found = Counter(scores.outcome(case, trial) for case in cases for trial in case.arm(arm))
    return Outcomes(*(found[name] for name in ("pass", "fail", "error", "missing", "refused")))


def summarise(measurement: Measurement, arm: Arm) -> ArmSummary:
    tasks = scores.scored_tasks(measurement)
    # Both arms are averaged over the same cases wherever there are two.
    cases = scores.paired_tasks(measurement) or [c for c in tasks if scores.case_scores(c, arm)]
    by_case = [scores.case_scores(case, arm) for case in cases]
    leaks = [trial.leaks for case in measurement.cases for trial in case.arm(arm) if trial.leaks]
    priced = cases if tasks else [c for c in measurement.cases if c.unscored and not c.known_issue]

    def mean(quantity: Quantity) -> float | None:
        values = _values(priced, arm, quantity)
        return mean_of_cases(values) if values else None

    return ArmSummary(
        outcomes=count_outcomes(tasks, arm),
        score=mean_of_cases(by_case) if cases else None,
        reliability=fmean([min(case) == 1 for case in by_case]) if cases else None,
        tokens=mean("tokens"),
        cost=mean("cost"),
        seconds=mean("time"),
        leaks=len(leaks),
        leaked=tuple(sorted({name for names in leaks for name in names})),
    )


def change(
    cases: Sequence[CaseResult], quantity: Quantity, confidence: float = CONFIDENCE
) -> Interval | None:
    """What the skill does to a quantity: a difference in leak rate, else a relative change."""
    # A refusal is quick and cheap, and does none of the work.
    cases = [case for case in cases if not any(trial.refusal for trial in case.trials)]
    if quantity == "time":
        cases = list(map(_drawn_together, cases))
    ours, theirs = _values(cases, "with_skill", quantity), _values(cases, "without_skill", quantity)
    if not ours or not theirs:
        return None
    method = difference if quantity == "leak rate" else relative_change
    return method(ours, theirs, confidence)


def costs(cases: Sequence[CaseResult], arm: Arm) -> list[list[float]]:
    """By case. Empty where one is unknown, or is a refusal's, which does none of the work."""
    refused = any(trial.refusal for case in cases for trial in case.arm(arm))
    return [] if refused else _values(cases, arm, "cost")


def savings(cases: Sequence[CaseResult], confidence: float = CONFIDENCE) -> tuple[Quantity, ...]:
    """What is clearly lower with the skill: significantly, and by a tenth or more."""
    if not any(trial.loaded for case in cases for trial in case.arm("with_skill")):
        return ()
    tried: tuple[Quantity, ...] = ("cost", "time", "leak rate")
    each = 1 - (1 - confidence) / len(tried)  # a Bonferroni correction
    return tuple(
        quantity
        for quantity in tried
        if (found := change(cases, quantity, each))
        and found.high < 0
        and found.estimate <= -NEGLIGIBLE
    )


def is_time_apart(cases: Sequence[CaseResult]) -> bool:
    """Whether time cannot be compared because the arms ran at different times."""
    return any(
        any(trial.drawn_apart for trial in case.trials)
        and len(_drawn_together(case).arm("with_skill")) < 2
        for case in cases
    )


def _drawn_together(case: CaseResult) -> CaseResult:
    """A provider's speed changes from hour to hour, so only these repeats' times compare."""
    ours, theirs = ({t.repeat for t in case.arm(arm) if not t.drawn_apart} for arm in ARMS)
    together = ours & theirs
    return replace(case, trials=tuple(t for t in case.trials if t.repeat in together))


def _values(cases: Sequence[CaseResult], arm: Arm, quantity: Quantity) -> list[list[float]]:
    """Empty where one is unknown: a trial that timed out has no cost, and is the most expensive."""
    read = _READERS[quantity]
    found = [[read(t) for t in case.arm(arm) if t.status == "done"] for case in cases]
    if any(not values or None in values for values in found):
        return []
    return [scores.known(values) for values in found]


class Triggers(Record, frozen=True):
    """Counts of prompts. Explicit invocations are in none of the three shares."""

    hits: int
    misses: int
    false_loads: int
    rejections: int
    explicit_right: int = 0
    explicit_wrong: int = 0

    @property
    def recall(self) -> float | None:
        return _share(self.hits, self.misses)

    @property
    def precision(self) -> float | None:
        return _share(self.hits, self.false_loads)

    @property
    def accuracy(self) -> float | None:
        return _share(self.hits + self.rejections, self.misses + self.false_loads)


def is_right(case: CaseResult) -> bool | None:
    """Whether most finished repeats did as the trigger asks. A tie is wrong, on a positive and
    on a negative prompt alike: a coin toss is not what the author wants of either. None where
    no repeat finished, or where refusals leave it open."""
    done = [scores.outcome(case, t) for t in case.arm("with_skill") if t.status == "done"]
    if 2 * done.count("pass") > len(done):
        return True
    return False if done and 2 * done.count("fail") >= len(done) else None


def count_triggers(measurement: Measurement) -> Triggers | None:
    cases = [case for case in measurement.cases if case.kind == "trigger" and not case.known_issue]
    if not cases:
        return None
    unaided = Counter((bool(c.should_trigger), is_right(c)) for c in cases if not c.explicit)
    explicit = Counter(is_right(case) for case in cases if case.explicit)
    return Triggers(
        hits=unaided[True, True],
        misses=unaided[True, False],
        false_loads=unaided[False, False],
        rejections=unaided[False, True],
        explicit_right=explicit[True],
        explicit_wrong=explicit[False],
    )


def taker(trial: TrialResult, skill: str) -> str | None:
    """The first skill to load. A load of `skill` past the trigger's budget does not count."""
    names = (load.name for load in trial.skill_loads if load.loaded)
    return next((name for name in names if name != skill or trial.loaded), None)


def failed_loads(trial: TrialResult, skill: str) -> list[str]:
    """The reason for each attempt to load `skill` that failed."""
    attempts = (load for load in trial.skill_loads if load.name == skill and not load.loaded)
    return [load.reason or "no reason given" for load in attempts]


def confusion(measurement: Measurement) -> dict[str, Counter[str | None]]:
    """For each trigger, how many repeats each skill took by loading first; None is no skill.
    Empty unless siblings were installed."""
    if not measurement.siblings or measurement.listing:
        return {}
    return {
        case.id: Counter(
            taker(trial, measurement.skill)
            for trial in case.arm("with_skill")
            if trial.status == "done" and not trial.refusal
        )
        for case in measurement.cases
        if case.kind == "trigger"
    }


def _share(right: int, wrong: int) -> float | None:
    return right / (right + wrong) if right + wrong else None
