"""What an agent is told of its earlier failures, and the trial in which it is told."""

from collections.abc import Sequence

from msgspec.structs import replace

from skill_evals.features.review.opinions import failed_grades
from skill_evals.grading.wording import brief
from skill_evals.planning.plan import Plan, PlannedCase
from skill_evals.records import digest
from skill_evals.traces.summary import SECRET_MARK
from skill_evals.verdicts.measurement import TrialResult

MOST_CHECKS = 10
LONGEST_PART = 500
INTRODUCTION = "An earlier attempt at this task fell short. Do it afresh, and put these right:"


def critique(trial: TrialResult) -> list[str]:
    """One line for each thing that made the trial fail."""
    if trial.limit:
        return [f"It used up its {trial.limit} before it had finished."]
    lines = (
        f"Wanted: {brief(grade.text, LONGEST_PART)} | Found: {brief(grade.evidence, LONGEST_PART)}"
        for grade in failed_grades(trial)[:MOST_CHECKS]
    )
    # In a prompt, the mark of a secret would be swapped for its value.
    return [SECRET_MARK.sub(rb"(the secret \1)", line.encode()).decode() for line in lines]


def hinted_plan(plan: Plan, case: PlannedCase, hint: Sequence[str], attempt: int) -> Plan:
    """One trial with the skill, under a key that no case can have. `plain_prompts` stays, so the
    judge grades against the task as it was written."""
    arm = case.arms["with_skill"]
    first, *later = arm.spec.prompts
    told = "\n".join([f"{first}\n\n{INTRODUCTION}", *(f"- {line}" for line in hint)])
    identity = digest("fix", arm.spec.identity, told, attempt)
    spec = replace(arm.spec, identity=identity, prompts=(told, *later))
    hinted = replace(case, arms={"with_skill": replace(arm, spec=spec)})
    return replace(plan, runs=1, raised={}, cases=(hinted,), partial=True)
