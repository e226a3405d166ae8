"""What experiments on a skill share: their plan, their diff and what they spent."""

from collections.abc import Iterator, Sequence
from typing import Any

from skill_evals.features.experiment import Forecast
from skill_evals.features.patches import diff
from skill_evals.features.variants import Edit
from skill_evals.reports.plans import cost_notes
from skill_evals.reports.runs import run_json
from skill_evals.reports.terminal_text import dollars, one_line
from skill_evals.reports.text import printable
from skill_evals.runner.outcome import Run
from skill_evals.verdicts.gate import counted


def forecast_lines(forecast: Forecast) -> Iterator[str]:
    cost = f"about {dollars(forecast.cost)}" if forecast.cost else "no cost"
    title = one_line(f"{forecast.skill} on {forecast.target}")
    yield f"{title}: up to {counted(forecast.trials, 'trial')}, {cost}; stored ones are reused"
    yield from (f"  {one_line(step, 400)}" for step in forecast.steps)
    yield from cost_notes(forecast.guessed, forecast.payers)


def diff_text(edits: Sequence[Edit]) -> str:
    """For reading. The patch file has the exact bytes."""
    return printable(diff(edits).decode(errors="replace").replace("\ufeff", ""))


def spent_json(spent: Run) -> dict[str, Any]:
    found = run_json(spent)
    return {key: found[key] for key in ("trials", "not_started", "judge_calls", "cost", "notes")}
