"""`--runs auto`: takes a plan through its rounds, each a plan with more repeats than the last."""

import logging
from collections import deque
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.planning.outlook import Outlook
from skill_evals.planning.plan import Plan, save_plan
from skill_evals.planning.stored import Stored
from skill_evals.runner.bench import Bench
from skill_evals.runner.measuring import measure
from skill_evals.runner.stages import Stages
from skill_evals.settings import Settings
from skill_evals.trials.record import last_error
from skill_evals.verdicts import scores, stopping
from skill_evals.verdicts.evaluation import gaps, look

_log = logging.getLogger(__name__)


def as_asked(plan: Plan, settings: Settings) -> Plan:
    """A drafted plan has a fixed number of repeats, which is what experiments build on."""
    return replace(plan, max_runs=settings.max_runs) if settings.runs == "auto" else plan


def due_round(bench: Bench, plan: Plan, after: int = 0) -> Plan:
    """The first round that the store lacks part of, or that ends the rounds. Trials of later
    rounds are never looked at, so having them stored changes nothing."""
    if plan.max_runs is None:
        return plan
    for runs in stopping.rounds(plan.max_runs):
        plan = replace(plan, runs=runs)
        if runs > after and not _calls_for_more(bench, plan):
            break
    return plan


def start(stages: Stages, plans: Sequence[Plan]) -> list[Plan]:
    """Starts the plans, and gives each back as the one to reach a verdict from. That means
    waiting for those in rounds, which begin at the first whichever round they are given at."""
    bench = stages.bench
    current = [due_round(bench, plan) for plan in plans]
    _begin(stages, current)
    running = deque(
        place for place, plan in enumerate(current) if plan.max_runs and stages.has_started(plan)
    )
    try:
        while running:
            place = running.popleft()
            plan = current[place]
            current[place] = following = _following(stages, plan)
            if following is not plan:
                _begin(stages, [following])
            if following.runs > plan.runs:
                running.append(place)
    except (SetupError, OSError):
        bench.pool.finish()  # the agents that are running are being paid for
        raise
    return current


def foresee_rounds(bench: Bench, plan: Plan, outlook_of: Callable[[Plan], Outlook]) -> Outlook:
    """The outlook of the round that is due, and of the last where more may follow."""
    due = due_round(bench, as_asked(plan, bench.project.settings))
    outlook = outlook_of(due)
    if due.max_runs is None or not any(gaps(measure(bench, due))):
        return outlook
    return replace(outlook, at_most=outlook_of(replace(due, runs=due.max_runs)))


def _begin(stages: Stages, plans: Sequence[Plan]) -> None:
    for plan in plans:
        if plan.max_runs:
            save_plan(stages.bench.store, plan)
    stages.start(plans)


def _following(stages: Stages, plan: Plan) -> Plan:
    """Waits for a round, and gives the next, or the last whole one, or `plan` to end there."""
    bench = stages.bench
    stages.run_agents(plan)
    if stages.successor(plan):
        return plan
    if _calls_for_more(bench, plan):
        following = due_round(bench, plan, after=plan.runs)
        name = f"{plan.skill} on {plan.target}"
        _log.info("%s: not settled at %d repeats, going on to %d", name, plan.runs, following.runs)
        return following
    earlier = [runs for runs in stopping.rounds(plan.runs) if runs < plan.runs]
    return replace(plan, runs=earlier[-1]) if earlier and is_cut_short(bench, plan) else plan


def _calls_for_more(bench: Bench, plan: Plan) -> bool:
    assert plan.max_runs
    measurement = measure(bench, plan)
    if any(gaps(measurement)) or not scores.paired_tasks(measurement):
        return False
    return look(measurement).stop is None


def is_cut_short(bench: Bench, *plans: Plan) -> bool:
    """Whether work was left undone, with none of it tried in vain."""
    found = (stored for plan in plans for stored in bench.all_stored(plan))
    left = [s for s in found if not (s.finished or s.planned.case.known_issue)]
    return bool(left) and not any(map(_has_failed, left))


def _has_failed(stored: Stored) -> bool:
    if stored.trial is None:
        return last_error(stored.store, stored.planned.key) is not None
    return any(map(stored.finding, stored.ungraded))
