"""The maintenance commands: `doctor` and `prune`."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from skill_evals.cli import options
from skill_evals.cli.options import echo_json
from skill_evals.reports.text import columns, one_line

if TYPE_CHECKING:
    pass


@click.command()
@options.targets
@options.sandbox
@options.as_json
def doctor(as_json: bool, **flags: Any) -> None:
    """Check the harnesses and their logins, and prove that the sandbox confines. Spends nothing.

    \b
    Example:
      skill-evals doctor --target codex
    """
    import msgspec

    from skill_evals.features.doctor import examine

    health = examine(options.project(**flags))
    if as_json:
        echo_json(msgspec.to_builtins(health))
    else:
        marks = {True: click.style("✓", fg="green"), False: click.style("✗", fg="red")}
        rows = [[marks[c.ok], c.subject, one_line(c.detail, 400)] for c in health.checks]
        click.echo("\n".join(columns(rows)))
    raise click.exceptions.Exit(0 if health.ready else 3)


@click.command()
@click.option(
    "--older-than",
    "days",
    type=click.IntRange(0, 36_500),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="Leave younger trials whole.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@options.as_json
def prune(days: int, dry_run: bool, as_json: bool) -> None:
    """Drop the raw output and workspaces of old trials.

    Grades, traces, history, every version, and all that a current verdict rests on are kept.
    Waits for any command that is running on the same store.

    \b
    Example:
      skill-evals prune --older-than 14 --dry-run
    """
    from msgspec.structs import asdict

    from skill_evals.features.history import size
    from skill_evals.features.prune import prune
    from skill_evals.store.store import Store
    from skill_evals.verdicts.gate import counted

    def waiting() -> None:
        click.echo("waiting for other skill-evals commands on this store to end", err=True)

    store = Store(options.project().state)
    pruned = prune(store, datetime.now(UTC) - timedelta(days=days), waiting, dry_run=dry_run)
    if as_json:
        echo_json({**asdict(pruned), "dry_run": dry_run})
        return
    if pruned.files:
        click.echo(
            f"{'would drop' if dry_run else 'dropped'} {size(pruned.size)}: "
            f"the raw output and workspaces of {counted(pruned.trials, 'trial')}"
        )
    else:
        click.echo(f"nothing to prune that is older than {counted(days, 'day')}")
    if pruned.needed:
        click.echo(
            f"kept {counted(pruned.needed, 'older trial')} for current verdicts and marked grades"
        )
