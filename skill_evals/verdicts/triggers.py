"""Whether the skill loads when it should, and only then."""

from collections import Counter

from skill_evals.records import Record
from skill_evals.verdicts import scores
from skill_evals.verdicts.measurement import CaseResult, Measurement, TrialResult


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


def confusion(measurement: Measurement) -> dict[str, Counter[str | None]]:
    """For each trigger, how many repeats each skill took by loading first; None is no skill.
    Empty unless siblings were installed."""
    if not measurement.siblings:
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
