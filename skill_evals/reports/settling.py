"""Words for where `--runs auto` stopped, and for what to do about an inconclusive verdict."""

from skill_evals.reports.terminal_text import dollars
from skill_evals.settings import DEFAULT_MAX_RUNS
from skill_evals.verdicts import advice, stopping
from skill_evals.verdicts.comparison import Comparison
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.gate import counted


def stop_line(evaluation: Evaluation) -> str:
    """Empty for a fixed number of repeats."""
    return "; ".join(filter(None, (_lift_stop(evaluation), _baseline_stop(evaluation))))


def _baseline_stop(evaluation: Evaluation) -> str:
    found = evaluation.comparison
    if found is None or found.max_runs is None or found.runs <= evaluation.measurement.runs:
        return ""
    return f"went on to {found.runs} repeats against the baseline"


def _lift_stop(evaluation: Evaluation) -> str:
    runs, max_runs = evaluation.measurement.runs, evaluation.measurement.max_runs
    if max_runs is None:
        return ""
    why = {
        "settled": "the verdict is settled",
        "hopeless": f"{max_runs} repeats are unlikely to settle it",
        "max_runs": "max_runs allows no more",
        "cut_short": "the next round was cut short, and none of it counts yet",
        None: "it is incomplete" if evaluation.verdict else "there is no lift to settle",
    }[evaluation.stop]
    return f"stopped at round {len(stopping.rounds(runs))} ({runs} repeats): {why}"


def next_step(evaluation: Evaluation) -> tuple[str, tuple[str, ...]]:
    """What to do, if anything, and the flags of the `run` that does it, if one does."""
    # Against a baseline the question is what changed, which more repeats of both arms do not ask.
    if evaluation.comparison:
        return _to_decide(evaluation.comparison) if evaluation.undecided else "", ()
    if evaluation.verdict != "inconclusive":
        return "", ()
    if not evaluation.with_skill.score and not evaluation.without_skill.score:
        return "no check passes in either arm: read a trial before paying for more repeats", ()
    found = advice.to_settle(evaluation)
    if found is None:
        return (
            "too small a difference to settle: add tasks that the agent fails without the skill"
        ), ()
    cost = "cost unknown" if found.cost is None else f"about {dollars(found.cost)}"
    cost += f" and up to {counted(found.judge_calls, 'judge call')}" if found.judge_calls else ""
    max_runs = evaluation.measurement.max_runs
    limit = () if max_runs in (None, DEFAULT_MAX_RUNS) else ("--max-runs", str(max_runs))
    aim = "rule out a loss" if evaluation.savings and not evaluation.gate.passed else "settle it"
    words = f"more rounds may {aim} (the next is {counted(found.trials, 'trial')}, {cost})"
    return words, ("--runs", found.runs, *limit)


def _to_decide(comparison: Comparison) -> str:
    if comparison.max_runs is None:
        return (
            "the repeats are fixed by `runs`: without it, more are added until the gate is decided"
        )
    if comparison.runs < comparison.max_runs:
        return "the next round was cut short, and none of it counts yet: the next run carries on"
    return f"max_runs allows no more than {comparison.max_runs} repeats: add tasks, or raise it"
