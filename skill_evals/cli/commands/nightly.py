"""`skill-evals nightly`."""

import json

import click

from skill_evals.cli import options


@click.command()
@options.targets
@click.option("--max-cost", type=float, metavar="USD", help="In place of the day's cap on cost.")
@click.option("--max-trials", type=int, metavar="N", help="In place of the day's cap on trials.")
@options.as_json
def command(
    targets: tuple[str, ...], max_cost: float | None, max_trials: int | None, as_json: bool
) -> None:
    """Probe each target, rerun what a new model or harness has touched, and report regressions.

    This is the job that the UI's schedule runs, for cron or CI. Exits 1 while a regression is
    neither mended nor accepted, 2 on bad input, and 3 if it could not measure everything.

    \b
    Example:
      skill-evals nightly --max-cost 50
    """
    from skill_evals.cli import progress
    from skill_evals.defs.nightly import run_here
    from skill_evals.features.watch import output
    from skill_evals.features.watch.fleet import daily_bench
    from skill_evals.reports import runs
    from skill_evals.runner.stages import Stages

    project = options.project(targets=targets)
    with daily_bench(project, max_cost, max_trials) as bench, progress.showing(bench.tally):
        night = run_here(Stages(bench))
    for line in output.error_lines(night):
        click.echo(f"error: {line}", err=True)
    for note in runs.note_lines(night.spent):
        click.echo(note, err=True)
    click.echo(
        json.dumps(output.night_json(night), indent=2) if as_json else output.night_text(night)
    )
    raise click.exceptions.Exit(night.exit_status)
