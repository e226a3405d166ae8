"""`skill-evals list`"""

import json
from pathlib import Path

import click


@click.command("list")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@click.option("--checks", "with_checks", is_flag=True, help="Show each case's checks and files.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(paths: tuple[Path, ...], with_checks: bool, as_json: bool) -> None:
    """Show the skills that were found, their cases, and what could not be read.

    \b
    Example:
      skill-evals list skills/triage --checks
    """
    from skill_evals.pipeline.suites import load_suites
    from skill_evals.reports.suites import listing_json, listing_lines
    from skill_evals.settings import open_project

    suites = load_suites(paths, open_project(paths[0] if paths else Path()))
    if as_json:
        click.echo(json.dumps(listing_json(suites), indent=2))
    else:
        click.echo("\n".join(listing_lines(suites, with_checks)))
