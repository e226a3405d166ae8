"""What it means for a result that a service had no answer for a call.

The real service might have answered, and the trial might then have passed. So the trial is kept,
what it passed stands, and what it failed is open: counted both ways, as a refusal is. That ends
when the author adds the answer, or says with `complete` that there is none, which reruns nothing.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from skill_evals.grading.checks.services import DESPITE_GAPS
from skill_evals.planning.stored import Stored
from skill_evals.shortening import brief
from skill_evals.traces.events import ServiceCall
from skill_evals.trials.services.serving import UNANSWERED
from skill_evals.verdicts.measurement import GAP, Grade, TrialResult

MOST_NOTES = 5
_KEYS = {"http": "routes", "command": "command", "tool": "tools"}
# No reply excuses doing what these forbid.
_PROHIBITIONS = ("command_not_ran", "tool_not_called", "skill_not_used", "no_leaks")


def with_gaps_open(result: TrialResult, stored: Stored) -> TrialResult:
    gaps = unanswered_calls(stored)
    if not gaps or result.status != "done" or result.refusal:
        grades = (_open(one, "") if _met_a_gap(one, stored) else one for one in result.grades)
        return replace(result, grades=tuple(grades))
    why = f"{gaps[0].service} had no answer for {_call(gaps[0])}; then "
    if result.limit:  # it may have spent its turns on looking for another way
        ended = f"the trial used up its {result.limit}"
        ungraded = (
            Grade(
                one.key,
                one.check.kind,
                one.check.text,
                False,
                ended,
                one.check.required,
                one.depends_on_arm,
                one.check.known_issue,
            )
            for one in stored.planned.checks
        )
        return replace(result, limit=None, grades=tuple(_open(one, why) for one in ungraded))
    grades = (_open(grade, why) if _may_be_the_gaps(grade) else grade for grade in result.grades)
    return replace(result, grades=tuple(grades))


def gap_notes(trials: Iterable[Stored]) -> Iterator[str]:
    """The lines to add, those that most trials needed first."""
    found = Counter(
        (call.service, call.kind, call.gap) for one in trials for call in unanswered_calls(one)
    )
    for (service, kind, line), count in found.most_common(MOST_NOTES):
        yield (
            f"a gap in the eval, in {count} trial{'s' * (count > 1)}: "
            f"under services.{service}.{_KEYS[kind]} add  {line}"
        )
    if len(found) > MOST_NOTES:
        yield f"{len(found) - MOST_NOTES} more calls had no answer; `skill-evals show` has each"
    if found:
        yield "if the real service would refuse those calls too, give it `complete: true`"


def unanswered_calls(stored: Stored) -> list[ServiceCall]:
    case = stored.planned.case
    calls = stored.trace.gaps if stored.trace and case.kind == "task" else ()
    return [call for call in calls if call.service not in case.complete_services]


def _call(call: ServiceCall) -> str:
    said = f"{call.request} {call.body}" if call.kind == "tool" else call.request
    return f'"{brief(said, 60)}"'


def _may_be_the_gaps(grade: Grade) -> bool:
    is_sure = grade.kind in _PROHIBITIONS or DESPITE_GAPS in grade.details
    return grade.passed is False and not (is_sure or grade.depends_on_arm)


def _met_a_gap(grade: Grade, stored: Stored) -> bool:
    """The check's own command did, which may be running the agent's script."""
    services = stored.planned.spec.stage.services.keys() - stored.planned.case.complete_services
    return grade.passed is False and any(f"[{n}{UNANSWERED}" in grade.evidence for n in services)


def _open(grade: Grade, why: str) -> Grade:
    evidence, details = why + grade.evidence, grade.details | {GAP: True}
    return replace(
        grade, passed=None, evidence=evidence, details=details, fault="check", refused=True
    )
