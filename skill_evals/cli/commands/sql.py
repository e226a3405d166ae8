"""`skill-evals sql`."""

import click

from skill_evals.cli import options


@click.command()
@click.argument("query")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list with an object a row.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe in a spreadsheet.")
def command(query: str, as_json: bool, as_csv: bool) -> None:
    """Query trials, tool calls, grades and verdicts with read-only DuckDB SQL.

    \b
    Examples:
      skill-evals sql "select skill, target, verdict, lift from current_verdicts"
      skill-evals sql "select target, sum(cost) from trials group by all" --csv
      skill-evals sql "show tables"
    """
    from skill_evals.benchmark.tables import query as run_query
    from skill_evals.reports import terminal_rows
    from skill_evals.store.store import Store

    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv, not both")
    rows = run_query(Store(options.project().state), query)
    if as_json:
        click.echo(terminal_rows.as_json(rows), nl=False)
    else:
        click.echo(terminal_rows.as_csv(rows) if as_csv else terminal_rows.as_table(rows), nl=False)
