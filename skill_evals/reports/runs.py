"""A whole run as text and JSON: its progress, its evaluations and what it spent."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from skill_evals.reports.as_json import across_json, evaluation_json
from skill_evals.reports.notes import missing_lines
from skill_evals.reports.terminal import render
from skill_evals.reports.text import dollars, one_line
from skill_evals.runner.outcome import Run, Unevaluated
from skill_evals.trials.tally import Tally
from skill_evals.verdicts.across_targets import across_targets
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.gate import counted


def progress_line(tally: Tally) -> str:
    parts = [
        f"{tally.done}/{tally.total} trials done",
        f"{tally.count('reused')} reused",
        counted(tally.count("error"), "error"),
        f"{dollars(tally.cost)} so far",
    ]
    if tally.done == tally.total:
        parts.append("grading and recording")
    elif (left := tally.seconds_left) is not None:
        parts.append(f"about {left / 60:.0f} min left" if left > 90 else f"about {left:.0f} s left")
    return ", ".join(parts)


def run_text(run: Run, root: Path, kept: Sequence[str]) -> str:
    results = [render(run.evaluations, root, kept), ""] if run.evaluations else []
    broken = ", ".join(suite.skill.name for suite in run.broken)
    left_out = [f"not run, because of the errors above: {one_line(broken, 400)}"] if broken else []
    return "\n".join([*results, closing_line(run), *left_out, *unevaluated_lines(run.unevaluated)])


def run_missing_lines(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    for evaluation in evaluations:
        name = one_line(f"{evaluation.skill} on {evaluation.target}")
        yield from (f"{name}: {line}" for line in missing_lines(evaluation.measurement))


def unevaluated_lines(skills: Sequence[Unevaluated]) -> Iterator[str]:
    if bare := [one.skill for one in skills if not one.lost]:
        names = one_line(", ".join(bare), 4000)
        yield f"{counted(len(bare), 'skill')} with no evals, so not measured: {names}"
    for one in skills:
        if one.lost:
            yield f"gate failed for {one_line(one.skill)}: {why_lost(one)}"


def why_lost(skill: Unevaluated) -> str:
    if not skill.has_page:
        return "its SKILL.md is gone and its evals are not; restore it, or delete them too"
    had = f"{counted(len(skill.lost), 'case')} ({one_line(', '.join(skill.lost), 200)})"
    return f"it has no evals, and its baseline had {had}; restore them"


def closing_line(run: Run) -> str:
    estimated = f", {dollars(run.estimated_cost)} of it estimated" if run.estimated_cost else ""
    parts = [
        f"{counted(run.ran, 'trial')} ran ({dollars(run.cost)}{estimated})",
        f"{run.reused} reused" + (f" ({dollars(run.saved)} saved)" if run.saved else ""),
    ]
    parts += [counted(run.errors, "error")] if run.errors else []
    parts += [f"{run.skipped} not started"] if run.skipped else []
    parts += [counted(run.judge_calls, "judge call")] if run.judge_calls else []
    return ", ".join(parts)


def note_lines(run: Run) -> Iterator[str]:
    return (f"stopped: {one_line(note, 1000)}" for note in run.notes)


def run_json(run: Run) -> dict[str, Any]:
    return {
        "evaluations": [evaluation_json(evaluation) for evaluation in run.evaluations],
        "across_targets": [across_json(found) for found in across_targets(run.evaluations)],
        "trials": {"ran": run.ran, "reused": run.reused, "errors": run.errors},
        "not_started": run.skipped,
        "judge_calls": run.judge_calls,
        "cost": {"spent": run.cost, "of_it_estimated": run.estimated_cost, "saved": run.saved},
        "broken": [suite.skill.name for suite in run.broken],
        "unevaluated": [{"skill": one.skill, "lost": list(one.lost)} for one in run.unevaluated],
        "notes": list(run.notes),
    }
