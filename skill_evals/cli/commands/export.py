"""`skill-evals export`."""

from pathlib import Path

import click

from skill_evals.cli import options, reviewing


@click.command()
@options.paths
@reviewing.targets
@click.option(
    "--format",
    "form",
    type=click.Choice(["workspace", "atif", "csv", "parquet"], case_sensitive=False),
    default="workspace",
    help="skill-creator's iteration-N/ (the default) or ATIF traces, of the latest results; "
    "or the tables of all results.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to export into. [default: .skill-evals/exports]",
)
def command(paths: tuple[Path, ...], only: tuple[str, ...], form: str, output: Path | None) -> None:
    """Write results in another tool's format to a new folder, and print its path.

    \b
    Examples:
      skill-evals export skills/triage --target claude
      skill-evals export --format parquet -o /tmp/evals
    """
    from skill_evals.cli import outputs
    from skill_evals.errors import InputError
    from skill_evals.features.review.inspection import latest_results
    from skill_evals.reports.exports import atif, tables, workspace
    from skill_evals.reports.text import printable
    from skill_evals.store.store import Store

    if form in ("csv", "parquet") and (paths or only):
        raise InputError(
            f"--format {form} writes every result of the project, and takes no PATH or --target",
            'for some rows only: skill-evals sql "select … where skill = …" --csv',
        )
    project = options.project(paths)
    results, store = latest_results(project, paths, only), Store(project.state)
    into = output or project.state / "exports"
    outputs.prepare_anywhere(into, project)
    if form == "workspace":
        folders = workspace.write_workspaces(store, results, into)
    elif form == "atif":
        folders = [atif.write_trajectories(store, results, into)]
    else:
        folders = [(tables.write_csv if form == "csv" else tables.write_parquet)(store, into)]
    for folder in folders:
        click.echo(printable(str(folder)))
