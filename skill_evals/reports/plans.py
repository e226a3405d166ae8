"""What `plan` prints, and `run` before it spends: the trials to run, why, and their cost."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from skill_evals.planning.outlook import Outlook
from skill_evals.planning.rates import ASSUMED_TOKENS, IN_TOKENS
from skill_evals.reports.text import case_names, dollars, one_line, paid_by
from skill_evals.trials.spending import ESTIMATES
from skill_evals.verdicts.gate import counted


def plan_lines(outlooks: Sequence[Outlook], payers: Mapping[str, str]) -> Iterator[str]:
    for outlook in outlooks:
        yield f"{one_line(f'{outlook.skill} on {outlook.target}')}: {_summary([outlook])}"
        reasons = Counter((s.action, s.reason) for s in outlook.steps if s.action != "reuse")
        for (action, reason), count in reasons.items():
            steps = [s for s in outlook.steps if (s.action, s.reason) == (action, reason)]
            arms = {step.arm for step in steps}
            cases = list(dict.fromkeys(step.case for step in steps))
            which = case_names(cases) if len(cases) <= 3 else counted(len(cases), "case")
            where = "both arms" if len(arms) > 1 else arms.pop()
            yield f"  {action} {count}: {one_line(f'{reason} ({which}; {where})')}"
        if outlook.at_most:
            yield f"  more rounds until it is settled; at most: {_summary([outlook.at_most])}"
    if len(outlooks) > 1:
        yield f"in all: {_summary(outlooks)}"
        if any(outlook.at_most for outlook in outlooks):
            yield f"in all, at most: {_summary(at_most(outlooks))}"
    yield from cost_notes({kind for outlook in outlooks for kind in outlook.guessed}, payers)


def cost_notes(guessed: Iterable[str], payers: Mapping[str, str]) -> Iterator[str]:
    if each := [_assumption(kind) for kind in sorted(guessed)]:
        yield f"the cost assumes {', '.join(each)}"
    for target, payer in payers.items():
        yield one_line(f"{target} {paid_by(payer, 'is ')}", 400)


def _assumption(guessed: str) -> str:
    kind = guessed.removesuffix(IN_TOKENS)
    size = f"${ESTIMATES[kind]:.2f}"
    if kind != guessed:
        size = f"{ASSUMED_TOKENS[kind].total:,} tokens"
    each = {"judge": "judge call", "user": "simulated user"}.get(kind, kind)
    return f"{size} a {each}"


def _tokens(outlooks: Sequence[Outlook]) -> int | None:
    counts = [outlook.tokens for outlook in outlooks]
    return None if None in counts else sum(filter(None, counts))


def plan_json(outlooks: Sequence[Outlook], payers: Mapping[str, str]) -> dict[str, Any]:
    def totals(some: Sequence[Outlook]) -> dict[str, Any]:
        return {
            "trials": {a: sum(o.count(a) for o in some) for a in ("run", "grade", "reuse")},
            "judge_calls": sum(outlook.judge_calls for outlook in some),
            "cost": round(sum(outlook.cost for outlook in some), 4),
            "tokens": _tokens(some),
        }

    evaluations = [
        {"skill": outlook.skill, "target": outlook.target}
        | totals([outlook])
        | {"at_most": totals(at_most([outlook]))}
        | {"steps": [msgspec.structs.asdict(step) for step in outlook.steps]}
        for outlook in outlooks
    ]
    whole = {**totals(outlooks), "at_most": totals(at_most(outlooks))}
    return {"evaluations": evaluations, **whole, "paid_by": dict(payers)}


def at_most(outlooks: Sequence[Outlook]) -> list[Outlook]:
    """As if no round of `--runs auto` settled anything."""
    return [outlook.at_most or outlook for outlook in outlooks]


def _summary(outlooks: Sequence[Outlook]) -> str:
    run, grade, reuse = (sum(o.count(a) for o in outlooks) for a in ("run", "grade", "reuse"))
    if not run and not grade:
        return f"nothing to run; {counted(reuse, 'trial')} stored"
    parts = [f"{counted(run, 'trial')} to run", f"{reuse + grade} reused"]
    if calls := sum(outlook.judge_calls for outlook in outlooks):
        parts.append(f"up to {counted(calls, 'judge call')}")
    cost = sum(outlook.cost for outlook in outlooks)
    if tokens := _tokens(outlooks):
        parts.append(f"about {round(tokens, 2 - len(str(tokens))):,} tokens")
    return ", ".join([*parts, f"about {dollars(cost)}" if cost else "no cost"])
