"""`skill-evals report`."""

from pathlib import Path
from typing import Any

import click

from skill_evals.cli import options, reviewing


@click.command()
@options.paths
@reviewing.targets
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
@reviewing.model_flags
def command(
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
    from skill_evals.cli import outputs
    from skill_evals.features.review.diagnosis import diagnose
    from skill_evals.features.review.inspection import latest_results
    from skill_evals.features.review.opinions import narrate_all
    from skill_evals.reports.html.page import write_report
    from skill_evals.reports.text import printable
    from skill_evals.store.store import Store

    project = options.project(paths, **flags)
    results = latest_results(project, paths, only)
    output = output or project.state / "report.html"
    outputs.prepare_anywhere(output, project)
    reviewing.warn_of_edits(project, results)
    if asks:
        with reviewing.asking(project) as bench:
            found = [one for r in results for one in diagnose(bench, r.evaluation.measurement)]
            narrate_all(bench, [diagnosis.trial for diagnosis in found])
    write_report(Store(project.state), results, output)
    click.echo(printable(str(output)))
    if launch:
        click.launch(output.resolve().as_uri())
