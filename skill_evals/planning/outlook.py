"""What a plan would run, why, and at about what cost."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from skill_evals.cases.model import CaseKind
from skill_evals.cases.nouns import nouns
from skill_evals.grading.pairs import ORDERS
from skill_evals.planning.pairs import PRUNED, StoredPair, paired
from skill_evals.planning.plan import Plan, PlannedTrial
from skill_evals.planning.rates import Asked, Rate, Rates
from skill_evals.planning.stored import Stored
from skill_evals.records import Arm, Record
from skill_evals.trials.record import last_error


class Step(Record, frozen=True):
    case: str
    kind: CaseKind
    arm: Arm
    repeat: int
    action: Literal["run", "grade", "reuse"]
    reason: str = ""
    judge_calls: int = 0


class Outlook(Record, frozen=True):
    skill: str
    target: str
    steps: tuple[Step, ...]
    cost: float
    judge: str | None = None
    # The kinds of work in `cost` that have no earlier figures to go by.
    guessed: tuple[str, ...] = ()
    # For `--runs auto`, where more rounds may follow: all of them together.
    at_most: "Outlook | None" = None
    # The targets that play the users of the trials to run.
    users: tuple[str, ...] = ()
    # Cached ones included. None where some of the work gives nothing to go by.
    tokens: int | None = 0

    def count(self, action: str) -> int:
        return sum(step.action == action for step in self.steps)

    @property
    def judge_calls(self) -> int:
        """At most: two trials that put the same question share one answer."""
        return sum(step.judge_calls for step in self.steps)

    @property
    def working(self) -> list[str]:
        """The target, the users and the judge, each if it has something to do."""
        agent = [self.target, *self.users] if self.count("run") else []
        return agent + ([self.judge] if self.judge and self.judge_calls else [])

    @property
    def is_done(self) -> bool:
        return all(step.action == "reuse" for step in self.steps)


def foresee(
    plan: Plan,
    found: Iterable[Stored],
    previous: Plan | None,
    rates: Rates,
    redrawn: Mapping[tuple[str, str], str],
    answered: Callable[[Stored], int],
    with_baseline: Sequence[StoredPair] = (),
) -> Outlook:
    """`redrawn` says why a case, by its key and draw, has left its stored trials behind.
    `answered` counts the judged checks that a trial can be graded on from stored answers.
    `with_baseline` are the pairs that a baseline's trials are in."""
    found = list(found)
    own = {stored.planned.key: _step(stored, previous, redrawn, answered) for stored in found}
    steps = _with_pairs(own, [*paired(found), *with_baseline])
    played = {
        case.id: user.model
        for case in plan.cases
        if (user := next(iter(case.arms.values())).spec.stage.user)
    }
    users = [played[s.case] for s in steps if s.action == "run" and s.case in played]
    work = [*_trials(plan, steps, rates), *_questions(list(own.values()), steps, rates)]
    work += [(rates.user(user), count) for user, count in Counter(users).items()]
    is_counted = all(rate.tokens is not None for rate, _ in work)
    return Outlook(
        plan.skill,
        plan.target,
        steps,
        sum((rate.cost * count for rate, count in work), 0.0),
        plan.judge,
        guessed=tuple(sorted({rate.guessed for rate, _ in work if rate.guessed})),
        users=tuple(dict.fromkeys(users)),
        tokens=sum((rate.tokens or 0) * count for rate, count in work) if is_counted else None,
    )


def _trials(plan: Plan, steps: Sequence[Step], rates: Rates) -> Iterator[tuple[Rate, int]]:
    cases = {case.id: case for case in plan.cases}
    due = Counter((step.case, step.arm) for step in steps if step.action == "run")
    return ((rates.trial(cases[case], arm), count) for (case, arm), count in due.items())


def _questions(
    without_pairs: Sequence[Step], steps: Sequence[Step], rates: Rates
) -> Iterator[tuple[Rate, int]]:
    calls = [step.judge_calls for step in without_pairs if step.judge_calls]
    due: dict[Asked, int] = {
        "first": len(calls),
        "later": sum(calls) - len(calls),
        "pair": sum(step.judge_calls for step in steps) - sum(calls),
    }
    return ((rates.question(asked), count) for asked, count in due.items() if count)


def nothing_to_do(plan: Plan) -> Outlook:
    steps = {
        (case.arms[arm].spec.identity, repeat): Step(case.id, case.kind, arm, repeat, "reuse")
        for case, arm, repeat in plan.places()
    }
    return Outlook(plan.skill, plan.target, tuple(steps.values()), 0.0, plan.judge)


def _step(
    stored: Stored,
    previous: Plan | None,
    redrawn: Mapping[tuple[str, str], str],
    answered: Callable[[Stored], int],
) -> Step:
    planned = stored.planned
    place = (planned.case.id, planned.case.kind, planned.arm, planned.repeat)
    if stored.finished:
        return Step(*place, "reuse")
    if stored.trial and not stored.lost:
        calls = sum(check.judged for check in stored.ungraded) - answered(stored)
        return Step(*place, "grade", _why_graded(stored, previous), calls)
    if stored.trial:
        why = stored.lost
    elif planned.case.lacks:
        why = f"not until the sandbox has the {planned.case.lacks[0]}"
    elif last_error(stored.store, planned.key) and not stored.lookup.passed_over:
        why = "the last attempt ended in an error"
    else:
        drawn_anew = redrawn.get((planned.case.key, planned.case.conditions))
        why = stored.lookup.passed_over or _what_changed(planned, previous, drawn_anew)
    return Step(*place, "run", why, sum(check.judged for check in planned.checks))


def _with_pairs(steps: dict[str, Step], pairs: Sequence[StoredPair]) -> tuple[Step, ...]:
    """`steps` are by trial key. A pair's judge calls go to its trial with the skill, or to the
    baseline's."""
    for pair in pairs:
        keys = [side.planned.key for side in pair.sides if side.planned.key in steps]
        if not (pair.is_due or any(side.lost for side in pair.sides)):
            continue
        for key in {side.planned.key for side in pair.lost}.intersection(keys):
            if steps[key].action != "run":
                steps[key] = replace(steps[key], action="run", reason=PRUNED)
        step = steps[keys[0]]
        if step.action == "reuse":
            step = replace(step, action="grade", reason="a pair is to be judged")
        steps[keys[0]] = replace(step, judge_calls=step.judge_calls + ORDERS)
    return tuple(steps.values())


def _why_graded(stored: Stored, previous: Plan | None) -> str:
    if stored.trace is None:
        return "its trace is to be read again"
    check = stored.ungraded[0]
    if stored.stored_finding(check):
        is_stale = stored.finding(check) is None
        return (
            f"{stored.judge_model} now answers as the judge"
            if is_stale
            else "a check gave no result"
        )
    cases = (
        [case for case in previous.cases if case.key == stored.planned.case.key] if previous else []
    )
    before = [old.environment for case in cases for old in case.checks if old.key == check.key]
    if any(before) and check.environment not in before:
        return "the mounts, programs or modules of a check changed"
    return "a check or the judge changed"


def _what_changed(planned: PlannedTrial, previous: Plan | None, drawn_anew: str | None) -> str:
    plan = planned.plan
    loan = planned.case.arms[planned.arm].loan_in(planned.case.draw(plan.sample))
    if loan and loan.lent:
        return "more repeats" if planned.repeat > len(loan.lent) else "its trial was lost"
    is_added = previous and previous.setup == plan.setup and planned.repeat > previous.runs
    if loan and loan.why and not is_added:
        return loan.why
    if previous is None:
        return drawn_anew or "never run"
    if previous.sample.id != plan.sample.id:
        return f"a new sample: {plan.sample.reason}"
    same = [case for case in previous.cases if case.key == planned.case.key]
    same = same or [case for case in previous.cases if case.id == planned.case.id]
    if not same or planned.arm not in same[0].arms:
        left_out = previous.partial and not same
        return drawn_anew or ("not in the last run" if left_out else "a new case")
    before, now = same[0].arms[planned.arm].parts, planned.case.arms[planned.arm].parts
    part = next((part for part in sorted(now, key=_rank) if now[part] != before.get(part)), None)
    if part == "harness version":
        return f"the harness went from {previous.harness_version} to {plan.harness_version}"
    if part == "harness settings" and previous.effort != plan.effort:
        then, now_set = (one.effort or "the default" for one in (previous, plan))
        return f"the effort went from {then} to {now_set}"
    if part == "skill" and previous.version == plan.version:
        return "its plugin or a sibling changed"
    if not part and same[0].conditions != planned.case.conditions:
        return drawn_anew or "the mounts or programs changed"
    if part:
        return nouns(plan).worded(f"the {part} changed")
    return "more repeats" if planned.repeat > previous.runs else "not run yet"


def _rank(part: str) -> tuple[bool, bool]:
    """The environment's hash covers the fixtures too, so it is blamed last."""
    return part != "harness version", part == "environment"
