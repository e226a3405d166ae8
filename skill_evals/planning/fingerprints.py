"""Short hashes of a plan, for telling what has changed since another."""

from msgspec.structs import replace

from skill_evals.planning.plan import Plan
from skill_evals.records import Arm, digest


def arm_version(plan: Plan, arm: Arm) -> str:
    """Changes exactly when this arm has something new to run or grade."""

    judge = plan.judge_identity
    trials = (
        digest(
            t.key,
            t.spec.limits,
            sorted((c.key + c.environment, c.judged and judge) for c in t.checks),
        )
        for t in replace(plan, raised={}).trials(arm)
    )
    return digest(sorted(trials))[:16]


def inputs_version(plan: Plan) -> str:
    """Changes with the skill, its evals and the settings; not with the harness or the sample."""
    arms = [
        (arm.parts | {"harness version": ""}, arm.spec.limits)
        for case in plan.cases
        for arm in (case.arms[name] for name in sorted(case.arms))
    ]
    cases = [replace(case, arms={}) for case in plan.cases]
    return digest(plan.version, plan.runs, plan.judge_identity, cases, arms)[:16]
