"""Says whether the UI may spend by itself, and how much."""

from skill_evals.features.watch.unattended import daily_caps
from skill_evals.reports.terminal_text import dollars
from skill_evals.settings import Settings
from skill_evals.verdicts.gate import counted


def switches_line(settings: Settings, *, sensor: bool, nightly: bool) -> str:
    if not (sensor or nightly):
        return (
            "The sensor and the nightly schedule are off, so nothing is spent until you ask: "
            "--sensor, --nightly, or Automation in the UI."
        )
    cost, trials = daily_caps(settings)
    return (
        f"The sensor is {'on' if sensor else 'off'} "
        f"and the nightly schedule is {'on' if nightly else 'off'}: "
        f"at most {dollars(cost)} and {counted(trials, 'trial')} a day."
    )
