"""`skill-evals history`."""

import json
from pathlib import Path

import click

from skill_evals.cli import options


@click.command()
@click.argument("skills", nargs=-1, metavar="[NAME|PATH]...")
@click.option(
    "--target", "targets", multiple=True, metavar="T[,T...]", help="Only these. [default: all]"
)
@click.option("--all", "every", is_flag=True, help="Every result, not one a version and sample.")
@options.as_json
def command(skills: tuple[str, ...], targets: tuple[str, ...], every: bool, as_json: bool) -> None:
    """Show scores, cost and size across versions and models. Spends nothing.

    \b
    Examples:
      skill-evals history
      skill-evals history triage --target claude
    """
    from skill_evals.pipeline.versions.past import past_results
    from skill_evals.reports import versions

    project = options.project([Path(skill) for skill in skills if Path(skill).parts])
    results = past_results(project, skills, targets)
    results = results if every else versions.milestones(results)
    if as_json:
        click.echo(json.dumps(versions.history_json(results), indent=2))
    elif results:
        click.echo(versions.history_text(results))
    else:
        click.echo("no results yet; `skill-evals run` makes the first")
