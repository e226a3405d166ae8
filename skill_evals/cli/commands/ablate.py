"""`skill-evals ablate`."""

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
    from skill_evals.cli import consent, experimenting, progress
    from skill_evals.features.ablate import output
    from skill_evals.features.ablate.ablation import DEFAULT_BUDGET, DEFAULT_MARGIN, Ablator
    from skill_evals.features.experiment import open_experiment
    from skill_evals.runner.bench import Bench

    with Bench(options.project([path], **flags)) as bench:
        experiment = open_experiment(bench, path, globs)
        ablator = Ablator(experiment, budget or DEFAULT_BUDGET, margin or DEFAULT_MARGIN)
        consent.agree_to_experiment(bench, ablator.forecast(), yes=yes)
        with progress.showing(bench.tally):
            found = ablator.run()
    result = output.ablation_json(found) if as_json else output.ablation_text(found)
    experimenting.finish(experiment, "ablate", found.edits, result, applies=applies)
    raise click.exceptions.Exit(found.exit_status)
