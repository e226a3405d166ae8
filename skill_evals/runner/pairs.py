"""Puts the pairs of `prefer` checks to the judge, and reads how each came out."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from skill_evals.grading.base import JudgedCheck
from skill_evals.grading.pairs import ORDERS, Judgement, compare, outcome_of
from skill_evals.grading.registry import build_check
from skill_evals.grading.viewing import ViewingError
from skill_evals.planning.pairs import PRUNED, StoredPair, paired
from skill_evals.planning.plan import Plan
from skill_evals.planning.stored import Stored, judge_model_name
from skill_evals.runner.bench import Bench
from skill_evals.runner.gaps import unanswered_calls
from skill_evals.runner.grading import evidence_of
from skill_evals.trials.record import give_up
from skill_evals.trials.spending import HaltedError
from skill_evals.verdicts.measurement import Pair, PairOutcome


def pairs_of(bench: Bench, plan: Plan, baseline: Plan | None = None) -> list[StoredPair]:
    """Against the control, or against `baseline`, which is in the plan's sample and round."""
    if not any(case.preferences for case in plan.cases):
        return []
    return paired(bench.all_stored(plan), bench.all_stored(baseline) if baseline else None)


def give_up_pruned(pairs: Sequence[StoredPair]) -> None:
    for side in (side for pair in pairs for side in pair.lost):
        assert side.trial
        give_up(side.store, side.trial, PRUNED)


def can_be_judged(pair: StoredPair) -> bool:
    return pair.is_traced and pair.is_due and not pair.lost


def judge_pair(bench: Bench, pair: StoredPair) -> None:
    plan, case = pair.ours.planned.plan, pair.ours.planned.case
    latest, expected = judge_model_name(plan), pair.ours.judge_model
    ours, theirs = (evidence_of(bench, side) for side in pair.sides)
    asked = build_check(pair.check.check)
    assert isinstance(asked, JudgedCheck)
    with suppress(HaltedError):
        judge = bench.judge(plan.judge)
        try:
            found = compare(judge, asked, ours, theirs, case.plain_prompts, latest)
        except ViewingError as error:
            bench.pool.check()
            found = Judgement((), error.message)
        bench.judge_costs.note(plan, "pair", judge.paid, ORDERS)
        if set(found.models) - {expected}:
            bench.judge_moved.add(latest)
        bench.store.put(pair.name, found)


def pair_result(pair: StoredPair) -> Pair:
    planned, check = pair.ours.planned, pair.check
    ours, theirs = (side.trial.id if side.trial else None for side in pair.sides)
    result = partial(
        Pair,
        planned.case.id,
        planned.repeat,
        check.key,
        check.check.text,
        ours=ours,
        theirs=theirs,
        known_issue=planned.case.known_issue or check.check.known_issue,
    )
    if not pair.is_traced:
        return result("missing", "a trial is missing")
    if refusals := [side.trace.refusal for side in pair.sides if side.trace and side.trace.refusal]:
        return result("open", f"the provider refused ({refusals[0]})")
    limits = [side.trial.limit if side.trial else None for side in pair.sides]
    if all(limits):
        return result(*_unless_a_gap("tie", "both trials used up a limit", pair))
    if limits[0]:
        return result(*_unless_a_gap("loss", f"the subject's trial used up its {limits[0]}", pair))
    if limits[1]:
        return result(*_unless_a_gap("win", f"the other trial used up its {limits[1]}", pair))
    found = pair.judgement
    if found is None and pair.by_any_judge:
        models = ", ".join(sorted({*pair.by_any_judge.models, pair.ours.judge_model or ""}))
        return result("missing", f"more than one model answered as the judge ({models})")
    if found is None:
        return result("missing", "not judged yet")
    result = partial(result, judge=planned.plan.judge)
    if not found.picks:
        return result("open" if found.refused else "missing", found.evidence)
    outcome, by_position = outcome_of(found.picks), {*found.picks} == {"ours", "theirs"}
    return result(*_unless_a_gap(outcome, found.evidence, pair), by_position=by_position)


def _unless_a_gap(outcome: PairOutcome, why: str, pair: StoredPair) -> tuple[PairOutcome, str]:
    """A trial that did not win might have, if its service had answered."""
    behind: Sequence[Stored] = {"win": [pair.theirs], "loss": [pair.ours]}.get(outcome, pair.sides)
    if calls := [call for side in behind for call in unanswered_calls(side)]:
        return "open", f"{calls[0].service} had no answer for a call; then {why}"
    return outcome, why
