"""`skill-evals prune`."""

import json
from datetime import UTC, datetime, timedelta

import click

from skill_evals.cli import options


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
def command(days: int, dry_run: bool, as_json: bool) -> None:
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
        click.echo(json.dumps({**asdict(pruned), "dry_run": dry_run}, indent=2))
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
