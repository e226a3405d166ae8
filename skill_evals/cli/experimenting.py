"""How a command that proposes a change to a skill ends."""

import json
import os
from collections.abc import Sequence
from typing import Any

import click

from skill_evals.features.experiment import Experiment, apply, spent_json, write_patch
from skill_evals.features.variants import Edit
from skill_evals.reports import runs
from skill_evals.reports.text import printable
from skill_evals.runner.outcome import run_of


def finish(
    experiment: Experiment,
    kind: str,
    edits: Sequence[Edit],
    result: str | dict[str, Any],
    *,
    applies: bool,
    confirmed: bool = True,
) -> None:
    """Writes the patch, and prints `result`, as text or JSON, even if it cannot be applied."""
    spent = run_of(experiment.bench.tally, [])
    for note in runs.note_lines(spent):
        click.echo(note, err=True)
    patch = write_patch(experiment, edits, kind) if edits else None
    applied = False
    try:
        if applies and confirmed and edits:
            apply(experiment, edits)
            applied = True
    finally:
        if isinstance(result, dict):
            files = {"patch": patch and str(patch), "applied": applied}
            click.echo(json.dumps(result | files | spent_json(spent), indent=2))
        else:
            click.echo(f"{result}\n")
            if patch:
                does = "writes this" if confirmed else "does not write an unconfirmed change"
                state = "applied" if applied else f"your files are unchanged: --apply {does}"
                click.echo(f"{state}; the patch is {printable(os.path.relpath(patch))}")
            click.echo(runs.closing_line(spent))
