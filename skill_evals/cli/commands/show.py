"""`skill-evals show`."""

import sys
from typing import Any

import click

from skill_evals.cli import options, reviewing


@click.command()
@click.argument("trial")
@click.option("--full", is_flag=True, help="Do not shorten long messages and output.")
@click.option("--file", "path", metavar="PATH", help="Print a file of the finished workspace.")
@click.option("--raw", is_flag=True, help="Print the harness's own output.")
@click.option("--summary", is_flag=True, help="Have a model summarise it, once, and keep that.")
@reviewing.model_flags
@options.as_json
def command(
    trial: str, full: bool, path: str | None, raw: bool, summary: bool, as_json: bool, **flags: Any
) -> None:
    """Show one trial with its grades. TRIAL is the start of its id.

    \b
    Examples:
      skill-evals show 7f3a
      skill-evals show 7f3a --summary
      skill-evals show 7f3a --file report.md
    """
    from skill_evals.features.review import trial_text
    from skill_evals.features.review.inspection import inspect_trial
    from skill_evals.features.review.opinions import narrate
    from skill_evals.reports.text import printable
    from skill_evals.store.store import Store

    if sum(map(bool, (raw, path, as_json))) > 1:
        raise click.UsageError("choose one of --raw, --file and --json")
    project = options.project(**flags)
    found = inspect_trial(Store(project.state), trial)
    if summary:
        with reviewing.asking(project) as bench:
            narrate(bench, found.trial.id)
    if raw or path:
        with found.store.open_blob(found.blob_of(path) if path else found.trial.raw) as content:
            for line in content:
                shown = printable(line.decode(errors="replace")) if sys.stdout.isatty() else line
                click.echo(shown, nl=False)
    elif as_json:
        click.echo(trial_text.trial_json(found))
    else:
        for text in trial_text.trial_lines(found, full=full):
            click.echo(text)
