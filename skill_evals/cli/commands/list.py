"""`skill-evals list`."""

import json
from pathlib import Path

import click

from skill_evals.cli import options


@click.command()
@options.paths
@click.option("--checks", "with_checks", is_flag=True, help="Show each case's checks and files.")
@options.as_json
def command(paths: tuple[Path, ...], with_checks: bool, as_json: bool) -> None:
    """Show the skills that were found, their cases, and what could not be read.

    \b
    Example:
      skill-evals list skills/triage --checks
    """
    from skill_evals.planning.suites import load_suites
    from skill_evals.reports.suites import listing_json, listing_lines

    suites = load_suites(paths, options.project(paths))
    if as_json:
        click.echo(json.dumps(listing_json(suites), indent=2))
    else:
        click.echo("\n".join(listing_lines(suites, with_checks)))
