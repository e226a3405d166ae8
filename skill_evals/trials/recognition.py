"""Recognises a stored trial that was scored, though it measured something other than the agent."""

from collections.abc import Iterable

from skill_evals.traces.events import Event, Failed
from skill_evals.trials.record import Trial


def why_spoiled(trial: Trial, events: Iterable[Event]) -> str:
    """From its events as today's reader makes them. Empty for a sound trial."""
    failed = next((event for event in events if isinstance(event, Failed)), None)
    return failed.message if failed and failed.cause in ("setup", "policy") else ""
