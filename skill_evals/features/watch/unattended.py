"""The caps on work that nobody is there to agree to."""

from datetime import UTC, datetime

from skill_evals.runner.bench import Bench
from skill_evals.settings import Project, Settings


def daily_caps(settings: Settings) -> tuple[float, int]:
    """Dollars and trials. A lower cap on a single command holds for the day too."""
    costs = (settings.watch.max_daily_cost, settings.max_cost)
    trials = (settings.watch.max_daily_trials, settings.max_trials)
    return min(c for c in costs if c is not None), min(t for t in trials if t is not None)


def daily_bench(project: Project, max_cost: float | None, max_trials: int | None) -> Bench:
    """Draws on the one ledger of this day in UTC. Caps that are given replace the day's."""
    cost, trials = daily_caps(project.settings)
    capped = project.overridden(max_cost=cost, max_trials=trials)
    capped = capped.overridden(max_cost=max_cost, max_trials=max_trials)
    return Bench(capped, ledger_name=f"day-{datetime.now(UTC):%Y-%m-%d}")
