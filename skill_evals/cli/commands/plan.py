"""`skill-evals plan`."""

import json
from pathlib import Path
from typing import Any

import click

from skill_evals.cli import options


@click.command()
@options.paths
@options.settings
@options.cases
@options.fresh
@options.baseline
@options.as_json
def command(
    paths: tuple[Path, ...],
    globs: tuple[str, ...],
    fresh: bool,
    baseline: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Show what `run` would start, why, and its likely cost. Spends nothing.

    \b
    Example:
      skill-evals plan skills/triage --runs auto
    """
    from skill_evals.cli import consent
    from skill_evals.reports import plans
    from skill_evals.runner.bench import Bench
    from skill_evals.runner.selection import select

    with Bench(options.project(paths, **flags)) as bench:
        selection = select(bench, paths, globs, fresh=fresh, baseline=baseline, to_run=False)
        consent.show_problems(selection)
        outlooks = selection.outlooks(bench)
        payers = bench.payers(outlooks, strict=False)
    if as_json:
        click.echo(json.dumps(plans.plan_json(outlooks, payers), indent=2))
    elif outlooks:
        click.echo("\n".join(plans.plan_lines(outlooks, payers)))
    raise click.exceptions.Exit(2 if selection.broken else 0)
