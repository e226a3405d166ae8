"""Whether to keep a change, and whether to claim a gain."""

from collections.abc import Iterable, Sequence

from skill_evals.features.improve.outcome import CaseScores, Confirmation
from skill_evals.features.improve.split import ROLES
from skill_evals.shortening import tokens_in
from skill_evals.verdicts import scores
from skill_evals.verdicts.arms import is_right
from skill_evals.verdicts.measurement import CaseResult
from skill_evals.verdicts.statistics import NEGLIGIBLE, Interval, difference, mean_of_cases


def case_scores(case: CaseResult) -> tuple[float, ...]:
    """A task's scores. A trigger, or a task with no check that is scored, has 1 for a pass."""
    found = ((scores.task_score(trial), scores.outcome(case, trial)) for trial in case.trials)
    return tuple(float(outcome == "pass") if score is None else score for score, outcome in found)


def mean_score(cases: Iterable[CaseResult]) -> float:
    return round(mean_of_cases([case_scores(case) for case in cases]), 9)


def tokens_of(page: str) -> int:
    return tokens_in(len(page.encode()))


def broken_trigger(before: Sequence[CaseResult], after: Sequence[CaseResult]) -> str:
    for old, new in zip(before, after, strict=True):
        if old.kind == "trigger" and is_right(old) and not is_right(new):
            return f"it breaks the trigger {old.id}"
    return ""


def new_leak(before: Sequence[CaseResult], after: Sequence[CaseResult]) -> str:
    for old, new in zip(before, after, strict=True):
        was, now = ([t for t in case.trials if t.leaks or t.masked] for case in (old, new))
        known = {name for trial in was for name in trial.leaks}
        if len(now) > len(was) or any(not known.issuperset(trial.leaks) for trial in now):
            return f"it leaks a secret in {old.id}"
    return ""


def conclude(cases: Sequence[CaseScores], *, shorter: bool, leak: str = "") -> Confirmation:
    """One interval over all held-out cases decides a gain. The other tests can only deny it."""
    gain, found = _change(cases), tuple(cases)
    if leak:
        return Confirmation("worse", leak, gain, found)
    for role in ROLES:
        if (some := [case for case in cases if case.role == role]) and _change(some).high < 0:
            return Confirmation("worse", f"the held-out {role} score lower", gain, found)
    if gain.high < 0:
        return Confirmation("worse", "the held-out cases score lower", gain, found)
    if gain.low > 0:
        return Confirmation("gain", "the held-out cases score higher", gain, found)
    if shorter and gain.low >= -NEGLIGIBLE:
        why = f"fewer tokens, and the held-out cases lose under {NEGLIGIBLE * 100:.0f} points"
        return Confirmation("shorter", why, gain, found)
    why = "the difference on the held-out cases is not significant"
    return Confirmation("no_gain", why, gain, found)


def _change(cases: Sequence[CaseScores]) -> Interval:
    return difference([case.after for case in cases], [case.before for case in cases])
