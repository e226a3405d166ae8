"""The commands that read results: `show`, `diagnose`, `report`, `history`, `sql` and `export`."""

import sys
from pathlib import Path
from typing import Any

import click

from skill_evals.cli import options
from skill_evals.cli.options import echo_json
from skill_evals.errors import InputError
from skill_evals.reports.text import printable


@click.command()
@click.argument("name", metavar="TRIAL|CASE")
@options.paths
@options.only_targets
@click.option(
    "--arm",
    type=click.Choice(["with", "without"], case_sensitive=False),
    help="Of a case, only the trials with or without the skill.",
)
@click.option("--repeat", type=int, metavar="N", help="Of a case, only this repeat.")
@click.option("--full", is_flag=True, help="Do not shorten long messages and output.")
@click.option("--file", "path", metavar="PATH", help="Print a file of the finished workspace.")
@click.option(
    "--text", "as_text", is_flag=True, help="With --file, a document's text even in a pipe."
)
@click.option("--raw", is_flag=True, help="Print the harness's own output.")
@click.option("--summary", is_flag=True, help="Have a model summarise it, once, and keep that.")
@options.model_flags
@options.as_json
def show(
    name: str,
    paths: tuple[Path, ...],
    only: tuple[str, ...],
    arm: str | None,
    repeat: int | None,
    full: bool,
    path: str | None,
    as_text: bool,
    raw: bool,
    summary: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Show one trial with its grades, or list a case's trials. TRIAL is the start of an id.

    \b
    Examples:
      skill-evals show timezones
      skill-evals show timezones skills/triage --arm without --repeat 2
      skill-evals show 7f3a --summary
      skill-evals show 7f3a --file report.md
    """
    from skill_evals.cli import console
    from skill_evals.features.review import show as shown
    from skill_evals.features.review.opinions import narrate
    from skill_evals.grading.viewing import is_document

    if sum(map(bool, (raw, path, as_json))) > 1:
        raise click.UsageError("choose one of --raw, --file and --json")
    project = options.project(paths, **flags)
    found = shown.look_up(project, name, paths, only, arm, repeat)
    if isinstance(found, list):
        is_for_one = raw or path or summary
        if as_json and not is_for_one:
            echo_json(shown.case_json(found))
            return
        click.echo("\n".join(shown.case_lines(found)), err=bool(is_for_one))
        if is_for_one:
            raise InputError(
                "--raw, --file and --summary need one trial", "choose one of those above"
            )
        return
    if summary:
        with console.asking(project) as bench:
            narrate(bench, found.trial.id)
    if path and (as_text or sys.stdout.isatty()) and (document := found.text_of(path)):
        click.echo(printable(document))
    elif raw or path:
        if path and is_document(path):
            click.echo("note: these are the file's bytes; --text prints its text", err=True)
        with found.store.open_blob(found.blob_of(path) if path else found.trial.raw) as content:
            for line in content:
                safe = printable(line.decode(errors="replace")) if sys.stdout.isatty() else line
                click.echo(safe, nl=False)
    elif as_json:
        click.echo(shown.trial_json(found))
    else:
        for text in shown.trial_lines(found, full=full):
            click.echo(text)


@click.command()
@options.paths
@options.only_targets
@options.model_flags
@options.as_json
def diagnose(paths: tuple[Path, ...], only: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Say whether to fix the description, the body or the eval for each failing case.

    Starts no agent. Asks a model at most one question a case, once. Exits 3 if one went unanswered.

    \b
    Example:
      skill-evals diagnose skills/triage --max-cost 0.50
    """
    from skill_evals.cli import console
    from skill_evals.features.review.diagnosis import diagnose, diagnosis_json, diagnosis_lines
    from skill_evals.features.review.inspection import latest_results

    project = options.project(paths, **flags)
    results = latest_results(project, paths, only)
    console.warn_if_stale(project, results)
    measured = [result.evaluation.measurement for result in results]
    with console.asking(project) as bench:
        found = [(measurement, diagnose(bench, measurement)) for measurement in measured]
    if as_json:
        echo_json({"evaluations": [diagnosis_json(*one) for one in found]})
    else:
        click.echo("\n\n".join("\n".join(diagnosis_lines(*one)) for one in found))
    if any(one.bucket == "undecided" for _, diagnoses in found for one in diagnoses):
        raise click.exceptions.Exit(3)


@click.command()
@options.paths
@options.only_targets
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. [default: .skill-evals/report.html]",
)
@click.option("--open", "launch", is_flag=True, help="Open it in a browser.")
@click.option(
    "--diagnose",
    "asks",
    is_flag=True,
    help="First have a model diagnose and summarise each failing case. Only this spends.",
)
@options.model_flags
def report(
    paths: tuple[Path, ...],
    only: tuple[str, ...],
    output: Path | None,
    launch: bool,
    asks: bool,
    **flags: Any,
) -> None:
    """Write the latest results as one HTML file that needs no network, and print its path.

    \b
    Examples:
      skill-evals report --open
      skill-evals report skills/triage --diagnose --max-cost 0.50 -o /tmp/triage.html
    """
    from skill_evals.cli import console
    from skill_evals.features.review.diagnosis import diagnose
    from skill_evals.features.review.inspection import latest_results, never_run
    from skill_evals.features.review.opinions import narrate_all
    from skill_evals.reports.html.page import write_report

    project = options.project(paths, **flags)
    results = latest_results(project, paths, only)
    output = output or project.state / "report.html"
    console.prepare_output(output, project)
    console.warn_if_stale(project, results)
    if asks:
        with console.asking(project) as bench:
            found = [one for r in results for one in diagnose(bench, r.evaluation.measurement)]
            narrate_all(bench, [diagnosis.trial for diagnosis in found])
    write_report(project, results, output, never_run(project, paths, results))
    click.echo(printable(str(output)))
    if launch:
        click.launch(output.resolve().as_uri())


@click.command()
@click.argument("skills", nargs=-1, metavar="[NAME|PATH]...")
@options.only_targets
@click.option("--all", "every", is_flag=True, help="Every result, not one a version and sample.")
@options.as_json
def history(skills: tuple[str, ...], only: tuple[str, ...], every: bool, as_json: bool) -> None:
    """Show scores, cost and size across versions and models. Spends nothing.

    \b
    Examples:
      skill-evals history
      skill-evals history triage --target claude
    """
    from skill_evals.features import history

    project = options.project([Path(skill) for skill in skills if Path(skill).parts])
    results = history.past_results(project, skills, only)
    results = results if every else history.milestones(results)
    if as_json:
        echo_json(history.history_json(results))
    elif results:
        click.echo(history.history_text(results))
    else:
        where = f"on {printable(', '.join(only))}" if only else "yet"
        click.echo(f"no results {where}; `skill-evals run` makes the first")


@click.command()
@click.argument("query")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list with an object a row.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe in a spreadsheet.")
def sql(query: str, as_json: bool, as_csv: bool) -> None:
    """Query trials, tool calls, grades and verdicts with read-only DuckDB SQL.

    \b
    Examples:
      skill-evals sql "select skill, target, verdict, lift from current_verdicts"
      skill-evals sql "select target, sum(cost) from trials group by all" --csv
      skill-evals sql "show tables"
    """
    from skill_evals.benchmark.tables import query as query_tables
    from skill_evals.reports import rows
    from skill_evals.store.store import Store

    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv, not both")
    found = query_tables(Store(options.project().state), query)
    written = rows.as_json if as_json else rows.as_csv if as_csv else rows.as_table
    click.echo(written(found), nl=False)


@click.command()
@options.paths
@options.only_targets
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
def export(paths: tuple[Path, ...], only: tuple[str, ...], form: str, output: Path | None) -> None:
    """Write results in another tool's format to a new folder, and print its path.

    \b
    Examples:
      skill-evals export skills/triage --target claude
      skill-evals export --format parquet -o /tmp/evals
    """
    from skill_evals.cli import console
    from skill_evals.features.review.inspection import latest_results
    from skill_evals.reports.exports import atif, tables, workspace
    from skill_evals.store.store import Store

    if form in ("csv", "parquet") and (paths or only):
        raise InputError(
            f"--format {form} writes every result of the project, and takes no PATH or --target",
            'for some rows only: skill-evals sql "select … where skill = …" --csv',
        )
    project = options.project(paths)
    results, store = latest_results(project, paths, only), Store(project.state)
    into = output or project.state / "exports"
    console.prepare_output(into, project)
    if form == "workspace":
        folders = workspace.write_workspaces(store, results, into)
    elif form == "atif":
        folders = [atif.write_trajectories(store, results, into)]
    else:
        folders = [(tables.write_csv if form == "csv" else tables.write_parquet)(store, into)]
    for folder in folders:
        click.echo(printable(str(folder)))
