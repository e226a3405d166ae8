"""Judges measured against reviewers' marks, for the terminal and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from skill_evals.features.review.agreement_output import agreement_json, agreement_lines
from skill_evals.features.review.calibration import Calibration
from skill_evals.harnesses.base import Harness
from skill_evals.reports.terminal_text import dollars, one_line
from skill_evals.trials.ledger import ESTIMATES
from skill_evals.verdicts.gate import counted


def plan_line(judge: Harness, questions: int) -> str:
    each = ESTIMATES["judge"]
    cost = f"about {dollars(questions * each)} at an assumed ${each:.2f} each"
    return one_line(
        f"{judge.target}: up to {counted(questions, 'judge call')}, "
        f"{'no cost' if judge.free else cost}; paid by {judge.login().description}",
        400,
    )


def calibration_lines(found: Sequence[Calibration]) -> Iterator[str]:
    yield from agreement_lines({one.judge: one.agreement for one in found})
    for calibration in found:
        if details := list(_details(calibration)):
            yield from ("", one_line(calibration.judge), *details)


def calibration_json(found: Sequence[Calibration]) -> dict[str, Any]:
    return {
        "judges": [
            {"judge": one.judge}
            | agreement_json(one.agreement)
            | {"disagreements": msgspec.to_builtins(one.disagreements)}
            | {"no_answer": msgspec.to_builtins(one.unanswered)}
            for one in found
        ]
    }


def _details(calibration: Calibration) -> Iterator[str]:
    found = calibration.agreement
    if found.answered and found.kappa is None:
        yield "  kappa is undefined: the marks and the judge have only passes, or only fails"
    for one in calibration.disagreements:
        fault = "false pass" if one.passed else "false fail"
        yield f"  {fault}  {one_line(f'{one.skill}, {one.case}: {one.check}')}"
        yield f"              the judge: {one_line(one.evidence)}"
        yield f"              skill-evals show {one.trial[:8]}"
    for why, count in Counter(one.evidence for one in calibration.unanswered).items():
        yield f"  {count} unanswered: {one_line(why, 400)}"
