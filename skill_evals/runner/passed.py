"""Which earlier set-ups have passed their gate, and so can be `previous`.

Each pass must lead back to one that a set-up earned alone. Otherwise a broken set-up would pass
against itself or its like, and become the baseline.
"""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from skill_evals.verdicts.comparison import Comparison
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.measurement import Measurement
from skill_evals.verdicts.statistics import NEGLIGIBLE


class Passed(NamedTuple):
    """A set-up's passing results, the oldest first."""

    results: tuple[Measurement, ...] = ()
    # The score that it and the set-ups before it have lost, each too little to fail the gate.
    loss: float = 0.0


def passed_setups(results: Iterable[Evaluation]) -> list[Passed]:
    """The latest first, from one target's results in the order in which they were reached."""
    passed: dict[str, Passed] = {}
    failed: set[str] = set()
    # While a loss against a baseline is unanswered, passing alone does not replace that baseline.
    contested = False
    for result in results:
        found, comparison = result.measurement, result.comparison
        own, whole_pass = _name(found), result.gate.passed and not found.partial
        against = _name(comparison) if comparison else own
        if result.exit_status == 1:
            failed.add(own)
        loss = passed.get(own, Passed()).loss
        if comparison is None or against == own:
            counts = own in passed or not (comparison or contested)
        elif not result.rules.no_regression:
            counts, loss = True, 0.0
        elif against in passed:
            loss = max(0.0, passed[against].loss + _fall(comparison))
            counts = round(loss, 9) <= NEGLIGIBLE
            if result.exit_status == 1 or not (found.partial or (whole_pass and counts)):
                passed.pop(own, None)
                contested = True
        else:
            counts = own in passed or not (passed or against in failed)
        if whole_pass and counts:
            passed[own] = Passed((*passed.pop(own, Passed()).results, found), loss)
            contested = False
    return list(reversed(passed.values()))


def _name(of: Measurement | Comparison) -> str:
    return of.setup or of.version


def _fall(comparison: Comparison) -> float:
    """In the tasks or in the triggers, whichever fell more."""
    falls = (
        [case.before - case.after for case in comparison.cases if case.kind == kind]
        for kind in ("task", "trigger")
    )
    return max((fmean(fall) for fall in falls if any(fall)), default=0.0)
