"""What the nightly watch found, for the terminal, a program, Dagster and the webhook."""

from collections.abc import Iterator, Sequence
from typing import Any

from skill_evals.features.watch.fleet import daily_caps
from skill_evals.features.watch.regression import Finding
from skill_evals.features.watch.standing import Entry, Night, Probe, Standing
from skill_evals.reports.notes import loss_words
from skill_evals.reports.runs import closing_line, run_json
from skill_evals.reports.text import case_name, dollars, one_line, percent
from skill_evals.settings import Settings
from skill_evals.verdicts.gate import counted

MOST_ALARMS = 30
# The worst first.
_WORDS = {
    "regressed": "regressed",
    "suspected": "a change is suspected",
    "incomplete": "could not be measured",
    "caught_up": "the model has caught up: consider retiring it",
    "improved": "improved",
    "unchanged": "unchanged",
}


def night_text(night: Night) -> str:
    lines = [*map(_probe_line, night.probes), ""]
    eventful = _eventful(night)
    for entry in eventful:
        lines.append(f"{_name(entry.skill, entry.target)}: {finding_text(entry.finding)}")
        lines += [f"  run because: {one_line(entry.reason, 400)}"] if entry.reason else []
        lines += [f"  {one_line(entry.note, 400)}"] if entry.note else []
        lines += [f"  {loss}"] if (loss := _unseen_loss(entry)) else []
    if quiet := len(night.entries) - len(eventful):
        lines.append(f"{counted(quiet, 'evaluation')} with nothing new")
    if any(entry.finding.status == "regressed" for entry in eventful):
        lines.append("a regression stays until it is fixed, or you `skill-evals accept SKILL`")
    return "\n".join([*lines, "", closing_line(night.spent)])


def error_lines(night: Night) -> Iterator[str]:
    yield from (one_line(f"{skill}: {why}", 1000) for skill, why in night.problems.items())
    if night.webhook_error:
        yield night.webhook_error


def faults(night: Night) -> Iterator[str]:
    """All that kept the night from being whole."""
    yield from (_probe_line(probe) for probe in night.probes if probe.error)
    yield from error_lines(night)
    yield from (f"{_name(e.skill, e.target)}: {e.note}" for e in night.entries if not e.measured)


def night_json(night: Night) -> dict[str, Any]:
    spent = run_json(night.spent)
    return {
        "probes": [
            {
                "target": probe.target,
                "model": probe.model,
                "harness_version": probe.harness_version or None,
                "error": probe.error or None,
            }
            for probe in night.probes
        ],
        "evaluations": list(map(_entry_json, night.entries)),
        "problems": night.problems,
        "webhook_error": night.webhook_error or None,
        **{name: spent[name] for name in ("trials", "judge_calls", "cost", "notes")},
    }


def entry_rows(night: Night) -> Iterator[dict[str, str]]:
    for entry in _eventful(night):
        yield {
            "evaluation": _name(entry.skill, entry.target),
            "finding": finding_text(entry.finding),
            "run because": entry.reason,
            "note": "; ".join(filter(None, (entry.note, _unseen_loss(entry)))),
        }


def standing_row(standing: Standing) -> dict[str, str]:
    name = _name(standing.accepted.skill, standing.accepted.target)
    return {"evaluation": name, "finding": finding_text(standing.finding)}


def standing_line(standing: Standing) -> str:
    return ": ".join(standing_row(standing).values())


def alarm_text(standings: Sequence[Standing]) -> str:
    more = len(standings) - MOST_ALARMS
    lines = [*map(standing_line, standings[:MOST_ALARMS]), *([f"and {more} more"] * (more > 0))]
    return "\n".join([f"skill-evals confirmed {counted(len(standings), 'regression')}", *lines])


def finding_text(finding: Finding) -> str:
    moves = [
        f"{case_name(c.case)} {percent(c.before)} to {percent(c.after)}" for c in finding.cases
    ]
    moves += [f"the {kind}s as a whole" for kind in finding.suites]
    return _WORDS[finding.status] + (f" ({one_line(', '.join(moves), 1000)})" if moves else "")


def _eventful(night: Night) -> list[Entry]:
    found = [e for e in night.entries if e.finding.status != "unchanged" or e.reason or e.note]
    return sorted(found, key=lambda entry: list(_WORDS).index(entry.finding.status))


def _unseen_loss(entry: Entry) -> str:
    return "" if entry.loss_ruled_out is None else loss_words(entry.loss_ruled_out)


def _entry_json(entry: Entry) -> dict[str, Any]:
    return {
        "skill": entry.skill,
        "target": entry.target,
        "finding": entry.finding.status,
        "cases": [
            {"id": c.case, "before": c.before, "after": c.after} for c in entry.finding.cases
        ],
        "suites": list(entry.finding.suites),
        "measured": entry.measured,
        "loss_ruled_out": entry.loss_ruled_out,
        "run_because": entry.reason or None,
        "note": entry.note or None,
    }


def _probe_line(probe: Probe) -> str:
    if probe.error:
        return one_line(f"{probe.target}: the probe failed: {probe.error}", 1000)
    model = f"{probe.model} answers" if probe.model else "the harness does not say who answers"
    return one_line(f"{probe.target}: {model}, harness version {probe.harness_version}", 400)


def _name(skill: str, target: str) -> str:
    return f"{one_line(skill)} on {one_line(target)}"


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
