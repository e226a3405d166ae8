"""Runs one prompt in one arm, through the same plan, store and caps as any other trial."""

from msgspec.structs import replace

from skill_evals.cases.model import Case, Check, Suite
from skill_evals.errors import SetupError
from skill_evals.planning.plan import Plan, PlannedTrial
from skill_evals.records import Arm
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import Draft, draft_plan
from skill_evals.runner.runner import Runner
from skill_evals.traces.trace import Trace
from skill_evals.trials.record import Trial, give_up, is_whole, last_error

# A task gets a baseline arm only if it has a check that the arm does not decide.
_BOTH_ARMS = (Check("no_leaks", {}),)


def one_trial(
    bench: Bench, suite: Suite, case: Case, arm: Arm, repeat: int
) -> tuple[Trial, Trace, float | None]:
    """With its trace and cost. Earlier repeats are already stored. Raises SetupError."""
    suite = replace(suite, cases=(replace(case, checks=_BOTH_ARMS),))
    draft = draft_plan(bench.project, bench, bench.targets, suite, bench.targets.names[0])
    [planned] = draft.plan.cases
    only = replace(planned, arms={arm: planned.arms[arm]}, checks=())
    plan = Draft(replace(draft.plan, cases=(only,), runs=repeat), draft.inputs).save(bench.store)
    earlier = bench.stored(_last(plan)).trial
    if earlier and not is_whole(bench.store, earlier):
        give_up(bench.store, earlier, "its output was pruned or damaged, and a test needs it")
    asked = plan
    [plan] = Runner(bench).run([asked])
    for other in list(plan.trials())[:-1]:
        if bench.stored(other).trial and plan.sample == asked.sample:
            bench.tally.forget(other.key)  # an earlier call has counted it
    stored = bench.stored(_last(plan))
    if stored.trial is None or stored.trace is None:
        error = last_error(bench.store, stored.planned.key)
        why = [*bench.tally.notes] or ([error.message] if error else [])
        raise SetupError(f"could not measure: {'; '.join(why)}")
    return stored.trial, stored.trace, stored.cost


def _last(plan: Plan) -> PlannedTrial:
    return list(plan.trials())[-1]
