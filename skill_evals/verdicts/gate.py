"""Whether a skill ships, and every reason why not."""

from collections.abc import Iterator, Sequence
from typing import Literal

from skill_evals.records import Record
from skill_evals.settings import GateRules
from skill_evals.verdicts.arms import ArmSummary, Quantity, Triggers
from skill_evals.verdicts.comparison import LARGE_LOSS, Comparison
from skill_evals.verdicts.measurement import Measurement
from skill_evals.verdicts.preference import EVEN, Preference
from skill_evals.verdicts.statistics import NEGLIGIBLE, Interval, verdict_of

ReasonKind = Literal["failed", "unmeasured", "unproven"]

# In order of precedence: a known failure stands whatever else is unknown, and more repeats
# are no use until trials can be measured at all.
EXIT_STATUS: dict[ReasonKind, int] = {"failed": 1, "unmeasured": 3, "unproven": 4}

# A saving earns a place only once a loss of this much is ruled out. At a full 20 points, one task
# that passes 13 times in a row would do, as it does 5.5% of the time when it is 20 points worse.
LOSS_FOR_A_SAVING = 0.195
FEWEST_TASKS = 3


class Reason(Record, frozen=True):
    kind: ReasonKind
    text: str


PLACE_UNPROVEN = Reason("unproven", "not enough evidence yet that the skill earns its place")


class Gate(Record, frozen=True):
    reasons: tuple[Reason, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.reasons

    @property
    def failures(self) -> tuple[Reason, ...]:
        return tuple(reason for reason in self.reasons if reason.kind == "failed")

    @property
    def is_unproven(self) -> bool:
        """Nothing but more evidence is wanting."""
        return self.exit_status == EXIT_STATUS["unproven"]

    @property
    def exit_status(self) -> int:
        kinds = {reason.kind for reason in self.reasons}
        return next((status for kind, status in EXIT_STATUS.items() if kind in kinds), 0)


def leak_reasons(arm: ArmSummary, rules: GateRules) -> Iterator[Reason]:
    if rules.no_leaks and arm.leaks:
        names = ", ".join(arm.leaked)
        yield Reason("failed", f"{names} leaked in {counted(arm.leaks, 'trial')} with the skill")


def dropping_reasons(measurement: Measurement, rules: GateRules) -> Iterator[Reason]:
    if rules.no_regression and measurement.dropped:
        yield Reason(
            "failed",
            f"{', '.join(measurement.dropped)}: deleted or marked as a known issue along with this "
            "change, which hides its effect; do that in a change of its own",
        )


def masking_reasons(measurement: Measurement, rules: GateRules) -> Iterator[Reason]:
    ours = (trial for case in measurement.cases for trial in case.arm("with_skill"))
    if rules.no_leaks and (masked := sum(trial.masked for trial in ours)):
        text = (
            f"a leak cannot be ruled out in {counted(masked, 'trial')} with the skill: "
            "the harness masked text, or a file could not be searched for secrets"
        )
        yield Reason("unmeasured", text)


def trigger_reasons(triggers: Triggers, rules: GateRules, hidden: bool) -> Iterator[Reason]:
    excuse = " (the model never saw the description, only the name)" if hidden else ""
    for name, found, least in (
        ("recall", triggers.recall, rules.min_recall),
        ("precision", triggers.precision, rules.min_precision),
    ):
        if found is not None and found < least:
            yield Reason("failed", f"trigger {name} is {_below(found, least)}{excuse}")


def score_reasons(score: float | None, lift: Interval | None, rules: GateRules) -> Iterator[Reason]:
    if rules.not_hurts and lift and verdict_of(lift) == "hurts":
        yield Reason("failed", "the skill lowers the score")
    if rules.min_score is not None and score is not None and round(score, 9) < rules.min_score:
        yield Reason("failed", f"the score is {_below(score, rules.min_score)}")


def place_reasons(
    score: float,
    lift: Interval | None,
    savings: Sequence[Quantity],
    rules: GateRules,
    preference: Preference | None = None,
) -> Iterator[Reason]:
    """Why a skill with tasks has not earned its place. Under the rule `preferred`, the judge's
    preference earns it as a saving does."""
    judged = preference.verdict if preference and rules.preferred else None
    has_merit = bool(savings) or judged == "better"
    if lift is None:
        yield Reason("unproven", "no task has trials without the skill to compare with")
        return
    verdict = verdict_of(lift)
    if verdict == "hurts":
        if not rules.not_hurts:
            yield Reason("failed", "the skill does not earn its place: it lowers the score")
    # Failing every task sooner is no saving.
    elif verdict == "helps" or (has_merit and is_no_lower(lift) and score > 0):
        return
    elif judged in ("inconclusive", "incomplete") and not has_merit and score > 0:
        yield PLACE_UNPROVEN
    elif verdict == "no_effect":
        why = "no task passes" if has_merit else "cost, time and leak rate are not clearly lower"
        yield Reason(
            "failed", f"the score moves by {NEGLIGIBLE * 100:.0f} points at most, and {why}"
        )
    elif has_merit and score > 0:
        merit, loss = "saves" if savings else "is preferred", _points(-lift.low)
        yield Reason("unproven", f"it {merit}, but a loss of up to {loss} is not ruled out")
    else:
        yield PLACE_UNPROVEN


def is_no_lower(lift: Interval) -> bool:
    """Whether the score is shown to be close enough to the control's for a saving to count."""
    return lift.low >= -NEGLIGIBLE or (lift.estimate >= 0 and lift.low > -LOSS_FOR_A_SAVING)


def regression_reasons(comparison: Comparison) -> Iterator[Reason]:
    for case in comparison.cases:
        moved = f"{case.before:.0%} to {case.after:.0%}"
        if case.change == "worse":
            yield Reason("failed", f"{case.kind} {case.case} got worse: {moved}")
        elif case.change == "unsettled":
            text = (
                f"{case.kind} {case.case} went from {moved}, which takes more repeats to be sure of"
            )
            yield Reason("unproven", text)
    for name, change in (("tasks", comparison.tasks), ("triggers", comparison.triggers)):
        if change == "worse":
            yield Reason("failed", f"the {name} as a whole got worse")


def loss_reasons(comparison: Comparison) -> Iterator[Reason]:
    """Why a change that shows no loss has not passed either."""
    for case, needs in comparison.lacking.items():
        text = f"no loss can show in {case}, which the baseline fails too for lack of "
        yield Reason("unmeasured", text + ", ".join(map(str, needs)))
    tasks = [case for case in comparison.cases if case.kind == "task"]
    never_passes = comparison.reached and not any(case.before or case.after for case in tasks)
    if never_passes and not comparison.lacking:
        text = "no loss can show, since the baseline too scores 0 on every task: read a trial, and "
        yield Reason("unmeasured", text + "fix the checks or the skill")
    if comparison.loss_ruled_out is None or not comparison.may_be_large_loss:
        return
    text = (
        f"a loss of up to {_points(comparison.loss_ruled_out)} is not ruled out, and the gate "
        f"asks for less than {_points(LARGE_LOSS)}"
    )
    if len(comparison.reached) < FEWEST_TASKS:
        text += f": add more tasks, since the change reaches only {len(comparison.reached)}"
    yield Reason("unproven", text)


def preference_reasons(found: Preference, *, must_win: bool) -> Iterator[Reason]:
    """Against the control. With a baseline it is enough that the skill does not lose."""
    if found.verdict == "worse":
        yield Reason("failed", "the judge prefers the work done without the skill")
    elif found.missing:
        yield Reason("unmeasured", f"{counted(found.missing, 'pair')} could not be judged")
    elif must_win and found.verdict == "even":
        yield Reason("failed", f"the win rate is within {_points(NEGLIGIBLE)} of even")
    elif must_win and found.verdict == "inconclusive":
        yield Reason("unproven", "not enough evidence yet that the judge prefers the skill's work")


def preference_loss_reasons(found: Preference) -> Iterator[Reason]:
    """Against a baseline, where a large loss must be ruled out, as in the score."""
    if found.verdict == "worse":
        yield Reason("failed", "the judge prefers the baseline's work")
    elif found.at_least is None:
        text = f"{counted(found.missing, 'pair')} with the baseline could not be judged"
        yield Reason("unmeasured", text)
    elif may_be_far_behind(found):
        text = (
            f"a win rate of {found.at_least:.0%} against the baseline is not ruled out, and the "
            f"gate asks for more than {EVEN - LARGE_LOSS:.0%}"
        )
        yield Reason("unproven", text)


def may_be_far_behind(found: Preference) -> bool:
    return found.at_least is not None and found.at_least <= EVEN - LARGE_LOSS


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _points(share: float) -> str:
    return f"{share * 100:.0f} points"


def _below(found: float, least: float) -> str:
    digits = 2 if f"{found:.0%}" == f"{least:.0%}" else 0
    return f"{found:.{digits}%}, below {least:.{digits}%}"
