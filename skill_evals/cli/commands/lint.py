"""`skill-evals lint`."""

import json
from pathlib import Path

import click

from skill_evals.cli import options


@click.command()
@options.paths
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@options.as_json
def command(paths: tuple[Path, ...], strict: bool, as_json: bool) -> None:
    """Find faults in skills and their evals. Spends nothing; exits 1 on an error.

    \b
    Example:
      skill-evals lint skills/ --strict
    """
    from skill_evals.features.lint import lint
    from skill_evals.reports.suites import count, lint_json, lint_lines

    suites = lint(paths, options.project(paths))
    if as_json:
        click.echo(json.dumps(lint_json(suites), indent=2))
    else:
        click.echo("\n".join(lint_lines(suites)))
    if count(suites, "error") or (strict and count(suites, "warning")):
        raise click.exceptions.Exit(1)
