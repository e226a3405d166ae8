"""The maintenance commands: `doctor` and `prune`."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from skill_evals.cli import options
from skill_evals.cli.options import echo_json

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

    from skill_evals.features.doctor import examine, health_lines

    health = examine(options.project(**flags))
    if as_json:
        echo_json(msgspec.to_builtins(health))
    else:
        click.echo("\n".join(health_lines(health)))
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

    Grades, traces, history, every version, and all that a current verdict depends on are kept.
    Waits for any command that is running on the same store.

    \b
    Example:
      skill-evals prune --older-than 14 --dry-run
    """
    from msgspec.structs import asdict

    from skill_evals.features.prune import prune, pruned_lines
    from skill_evals.store.store import Store

    def waiting() -> None:
        click.echo("waiting for other skill-evals commands on this store to end", err=True)

    store = Store(options.project().state)
    pruned = prune(store, datetime.now(UTC) - timedelta(days=days), waiting, dry_run=dry_run)
    if as_json:
        echo_json({**asdict(pruned), "dry_run": dry_run})
    else:
        click.echo("\n".join(pruned_lines(pruned, days, dry_run=dry_run)))
