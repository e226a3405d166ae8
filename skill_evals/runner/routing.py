"""Reads from a library's trials which skills loaded in time, and how each was offered."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from skill_evals.planning.stored import Stored
from skill_evals.store.store import LostBlobError
from skill_evals.traces.events import SkillLoad, ToolCall
from skill_evals.traces.trace import Trace
from skill_evals.verdicts.measurement import CaseResult, Listed, Measurement, TrialResult
from skill_evals.verdicts.routing import is_by_hook

INJECTED = "a hook gives this skill to every conversation, whatever its description says"


def routed(result: TrialResult, stored: Stored) -> TrialResult:
    """For the case's own skill. A trial that went on for another skill's sake may have used up
    its budget, and that takes nothing from a load before it."""
    own = stored.planned.case.member
    if not (own and stored.trace and result.status == "done"):
        return result
    late = _past_the_budget(stored, stored.trace) if result.limit and result.skill_loads else set()
    in_time = [load for load in result.skill_loads if load not in late]
    return replace(
        result,
        loaded=any(load.name == own and load.loaded for load in in_time),
        skill_loads=tuple(in_time),
    )


def as_offered(measurement: Measurement, found: Sequence[Stored]) -> Measurement:
    """With what the trials show of the listing: dropped descriptions, and what hooks inject."""
    traces = [one.trace for one in found if one.trace and not one.trace.spoiled]
    if not (measurement.listing and traces):
        return measurement
    undescribed = {name for trace in traces for name in trace.undescribed}
    all_hidden = any(trace.descriptions_hidden for trace in traces)
    by_hooks = ({load.name for load in trace.skill_loads if is_by_hook(load)} for trace in traces)
    injected = set.intersection(*by_hooks)

    def seen(one: Listed) -> Listed:
        dropped = one.offered and (all_hidden or one.name in undescribed)
        return replace(one, dropped=dropped, injected=one.name in injected)

    def excused(case: CaseResult) -> CaseResult:
        cannot_pass = case.member in injected and not case.should_trigger
        return replace(case, known_issue=case.known_issue or INJECTED) if cannot_pass else case

    return replace(
        measurement,
        listing=tuple(map(seen, measurement.listing)),
        cases=tuple(map(excused, measurement.cases)),
        descriptions_hidden=False,  # it is told of each skill
    )


def _past_the_budget(stored: Stored, trace: Trace) -> set[SkillLoad]:
    calls: list[str] = []
    with suppress(LostBlobError):
        calls = [e.id for e in trace.read_events(stored.store) if isinstance(e, ToolCall)]
    late = list(dict.fromkeys(calls))[stored.planned.spec.limits.turns :]
    return {load for load in trace.skill_loads if load.call in late}
