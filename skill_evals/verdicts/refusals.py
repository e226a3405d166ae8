"""Trials and grades that have no result and are not asked for again, such as a provider's refusal.

Nobody knows how they would have gone, so a conclusion stands only if it holds both when they count
for the skill and when they count against it.
"""

from typing import NamedTuple

from msgspec.structs import replace

from skill_evals.records import Arm
from skill_evals.verdicts import scores
from skill_evals.verdicts.comparison import CaseChange, Change, Comparison
from skill_evals.verdicts.gate import Gate, Reason
from skill_evals.verdicts.measurement import GAP, CaseResult, Measurement, TrialResult
from skill_evals.verdicts.statistics import spanning


class Reading(NamedTuple):
    measurement: Measurement
    baseline: Measurement | None


def readings(measurement: Measurement, baseline: Measurement | None = None) -> list[Reading]:
    """Counted for the skill and then against it; only one where there is no refusal."""
    if not refused_cases(measurement, baseline):
        return [Reading(measurement, baseline)]
    return [
        Reading(
            counted(measurement, for_skill=for_skill),
            baseline and counted(baseline, for_skill=not for_skill),
        )
        for for_skill in (True, False)
    ]


def counted(measurement: Measurement, *, for_skill: bool) -> Measurement:
    """With each refusal as a pass in the arm that it favours, and as a failure in the other."""

    def one(trial: TrialResult) -> TrialResult:
        passes = (trial.arm == "with_skill") == for_skill
        return replace(trial, assumed=passes) if scores.is_refused(trial) else trial

    cases = (replace(case, trials=tuple(map(one, case.trials))) for case in measurement.cases)
    return replace(measurement, cases=tuple(cases))


def refused_cases(*measurements: Measurement | None) -> list[str]:
    """The ids of the cases that a conclusion rests on, and that have a refusal."""
    cases = (case for one in measurements if one for case in one.cases)
    return list(dict.fromkeys(case.id for case in cases if _matters(case)))


def why_undecided(measurement: Measurement, baseline: Measurement | None = None) -> str:
    cases = refused_cases(measurement, baseline)
    why = f"the outcome depends on trials that were refused or have no grade, in {', '.join(cases)}"
    results = (case for one in (measurement, baseline) if one for case in one.cases)
    if any(GAP in g.details for case in results for trial in case.trials for g in trial.grades):
        return (
            f"the outcome depends on calls that a service had no answer for, in {', '.join(cases)}"
            ": add the answers, or give the service `complete: true`"
        )
    theirs = (
        _refused_in(baseline, "with_skill")
        if baseline
        else _refused_in(measurement, "without_skill")
    )
    ours = _refused_in(measurement, "with_skill")
    if all(ours.get(case) and theirs.get(case) is False for case in cases):
        other, cause = ("baseline", "change") if baseline else ("control", "skill")
        return f"{why}: the {other} has none, so look at the {cause}"
    return f"{why}: reword such a case, or give it a `known_issue`" + (
        " in a change of its own" if baseline else ""
    )


def _refused_in(measurement: Measurement, arm: Arm) -> dict[str, bool]:
    """For each case with trials in that arm."""
    trials = {case.id: case.arm(arm) for case in measurement.cases}
    return {case: any(map(scores.is_refused, some)) for case, some in trials.items() if some}


def agreed_gate(best: Gate, worst: Gate, why: str) -> Gate:
    if best.exit_status != worst.exit_status:
        return Gate((Reason("unmeasured", why),))
    return best if best.failures else worst


def held_both_ways(
    shown: Comparison | None, best: Comparison | None, worst: Comparison | None
) -> Comparison | None:
    """With only the changes that refusals cannot explain, and the widest interval."""
    if not (shown and best and worst):
        return None

    def agreed(one: Change, other: Change) -> Change:
        return one if one == other else "unchanged"

    def of_case(case: CaseChange, one: Change, other: Change) -> Change:
        may_have_fallen = case.after < case.before and other in ("worse", "unsettled")
        return "unsettled" if one != other and may_have_fallen else agreed(one, other)

    cases = (
        replace(case, change=of_case(case, one.change, other.change))
        for case, one, other in zip(shown.cases, best.cases, worst.cases, strict=True)
    )
    changes = [found.change for found in (best, worst) if found.change]
    return replace(
        shown,
        cases=tuple(cases),
        tasks=agreed(best.tasks, worst.tasks),
        triggers=agreed(best.triggers, worst.triggers),
        change=shown.change and spanning(shown.change.estimate, changes),
        loss_ruled_out=worst.loss_ruled_out,
    )


def _matters(case: CaseResult) -> bool:
    if case.known_issue or case.unscored or not any(map(scores.is_refused, case.trials)):
        return False
    # With no grade and no control, as in a baseline, nothing says that a task is not scored.
    return scores.is_gated(case) or not any(trial.grades for trial in case.trials)
