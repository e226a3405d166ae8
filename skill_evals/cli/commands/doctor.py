"""`skill-evals doctor`."""

import json
from typing import Any

import click

from skill_evals.cli import options


@click.command()
@options.targets
@options.sandbox
@options.as_json
def command(as_json: bool, **flags: Any) -> None:
    """Check the harnesses and their logins, and prove that the sandbox confines. Spends nothing.

    \b
    Example:
      skill-evals doctor --target codex
    """
    import msgspec

    from skill_evals.features.doctor import examine
    from skill_evals.reports.text import columns, one_line

    health = examine(options.project(**flags))
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(health), indent=2))
    else:
        marks = {True: click.style("✓", fg="green"), False: click.style("✗", fg="red")}
        rows = [[marks[c.ok], c.subject, one_line(c.detail, 400)] for c in health.checks]
        click.echo("\n".join(columns(rows)))
    raise click.exceptions.Exit(0 if health.ready else 3)
