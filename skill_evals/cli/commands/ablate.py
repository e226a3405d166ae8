"""`skill-evals ablate`."""

import json
import os
from pathlib import Path
from typing import Any

import click

from skill_evals.cli import options


@click.command()
@click.argument("path", default=".", type=click.Path(path_type=Path))
@options.settings_but_repeats
@options.cases
@click.option(
    "--budget",
    type=click.IntRange(1),
    metavar="N",
    help="Trials to plan the experiment for, stored ones included. [default: 500]",
)
@click.option(
    "--margin",
    type=click.IntRange(1, 50),
    metavar="POINTS",
    help="A cut is safe once a loss of this much is ruled out. [default: 10]",
)
@click.option("--apply", "applies", is_flag=True, help="Make the confirmed cut in your files.")
@options.yes
@options.as_json
def command(
    path: Path,
    globs: tuple[str, ...],
    budget: int | None,
    margin: int | None,
    applies: bool,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find which sections and reference files a skill needs, and propose a shorter one.

    Exits 3 if a cap or an error cut it short, which the same command carries on from, and 4 if
    there is not enough evidence.

    \b
    Examples:
      skill-evals ablate skills/triage --max-cost 20
      skill-evals ablate skills/triage --apply
    """
    from skill_evals.cli import consent, progress
    from skill_evals.improve import patches
    from skill_evals.improve.ablation.ablating import DEFAULT_BUDGET, DEFAULT_MARGIN, Ablator
    from skill_evals.improve.experiment import open_experiment
    from skill_evals.pipeline.bench import Bench
    from skill_evals.pipeline.outcome import run_of
    from skill_evals.reports import ablations, runs
    from skill_evals.reports.experiments import spent_json
    from skill_evals.reports.text import printable

    with Bench(options.project([path], **flags)) as bench:
        experiment = open_experiment(bench, path, globs)
        ablator = Ablator(experiment, budget or DEFAULT_BUDGET, margin or DEFAULT_MARGIN)
        consent.agree_to_experiment(bench, ablator.forecast(), yes=yes)
        with progress.showing(bench.tally):
            found = ablator.run()
    spent = run_of(bench.tally, [])
    for note in runs.note_lines(spent):
        click.echo(note, err=True)
    patch = patches.write_patch(experiment, found.edits, "ablate") if found.edits else None
    applied = False
    try:
        if applies and found.edits:
            patches.apply(experiment, found.edits)
            applied = True
    finally:
        if as_json:
            files = {"patch": patch and str(patch), "applied": applied}
            result = ablations.ablation_json(found) | files | spent_json(spent)
            click.echo(json.dumps(result, indent=2))
        else:
            click.echo(f"{ablations.ablation_text(found)}\n")
            if patch:
                state = "has been applied" if applied else "is applied by adding --apply"
                click.echo(f"The cut is in {printable(os.path.relpath(patch))}, and {state}.")
            click.echo(runs.closing_line(spent))
    raise click.exceptions.Exit(found.exit_status)
