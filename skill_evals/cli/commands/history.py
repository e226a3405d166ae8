"""`skill-evals history`."""

import json
from pathlib import Path

import click

from skill_evals.cli import options, reviewing


@click.command()
@click.argument("skills", nargs=-1, metavar="[NAME|PATH]...")
@reviewing.targets
@click.option("--all", "every", is_flag=True, help="Every result, not one a version and sample.")
@options.as_json
def command(skills: tuple[str, ...], only: tuple[str, ...], every: bool, as_json: bool) -> None:
    """Show scores, cost and size across versions and models. Spends nothing.

    \b
    Examples:
      skill-evals history
      skill-evals history triage --target claude
    """
    from skill_evals.features import history
    from skill_evals.features.history import past_results
    from skill_evals.reports.text import printable

    project = options.project([Path(skill) for skill in skills if Path(skill).parts])
    results = past_results(project, skills, only)
    results = results if every else history.milestones(results)
    if as_json:
        click.echo(json.dumps(history.history_json(results), indent=2))
    elif results:
        click.echo(history.history_text(results))
    else:
        where = f"on {printable(', '.join(only))}" if only else "yet"
        click.echo(f"no results {where}; `skill-evals run` makes the first")
