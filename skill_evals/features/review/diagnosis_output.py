"""Diagnoses, for the terminal and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import click
import msgspec

from skill_evals.features.review.diagnosis import Bucket, Diagnosis
from skill_evals.reports.terminal_text import case_name, one_line
from skill_evals.verdicts.measurement import Measurement

HEADINGS: dict[Bucket, str] = {
    "environment": "Fix the environment",
    "description": "Fix the description",
    "body": "Fix the body",
    "eval": "Fix the eval",
    "undecided": "The body or the eval",
    "elsewhere": "Not the skill's fault",
}


def diagnosis_lines(measurement: Measurement, diagnoses: Sequence[Diagnosis]) -> Iterator[str]:
    yield click.style(one_line(f"{measurement.skill} on {measurement.target}"), bold=True)
    if not diagnoses:
        yield "  no finished case failed with the skill"
    for found in diagnoses:
        heading = click.style(HEADINGS[found.bucket], bold=True)
        fate = "did not pass" if found.bucket == "environment" else "failed"
        yield f"\n  {heading}: {case_name(found.case, 60)} {fate} {found.failed} of {found.done}"
        yield f"    {one_line(found.evidence, 400)}"
        if found.opinion_of:
            yield f"    the opinion of {one_line(found.opinion_of)}: {one_line(found.opinion, 400)}"
        if found.unread:
            yield f"    never read: {one_line(', '.join(found.unread), 400)}"
        if found.trial:
            yield click.style(f"    skill-evals show {found.trial[:8]}", dim=True)


def diagnosis_json(measurement: Measurement, diagnoses: Sequence[Diagnosis]) -> dict[str, Any]:
    return {
        "skill": measurement.skill,
        "target": measurement.target,
        "diagnoses": [msgspec.structs.asdict(found) for found in diagnoses],
    }
