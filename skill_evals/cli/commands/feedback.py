"""`skill-evals feedback`."""

import json
from pathlib import Path

import click

from skill_evals.cli import options, reviewing


@click.group()
def command() -> None:
    """Keep reviewers' notes and marks in the store, or print them as a feedback.json.

    \b
    Examples:
      skill-evals feedback import ~/Downloads/feedback.json
      skill-evals feedback export skills/triage --shape map
    """


@command.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@options.paths
@reviewing.targets
def import_(file: Path, paths: tuple[Path, ...], only: tuple[str, ...]) -> None:
    """Add a feedback.json, in either known shape, to what the store has.

    \b
    Example:
      skill-evals feedback import feedback.json skills/triage --target claude
    """
    from skill_evals.errors import InputError
    from skill_evals.features.review.feedback import import_feedback
    from skill_evals.features.review.inspection import latest_results
    from skill_evals.reports.text import one_line
    from skill_evals.store.store import Store
    from skill_evals.verdicts.gate import counted

    project = options.project(paths)
    measured = [result.evaluation.measurement for result in latest_results(project, paths, only)]
    found = import_feedback(Store(project.state), file, measured)
    click.echo(f"{counted(found.notes, 'note')} and {counted(found.marks, 'mark')} imported")
    if found.unmatched:
        raise InputError(
            f"{file}: no trial for {one_line(', '.join(found.unmatched), 400)}",
            "names are eval-CASE or eval-CASE-with_skill-run-1; "
            "feedback from a report needs the store that the report was written from",
        )


@command.command()
@options.paths
@reviewing.targets
@click.option(
    "--shape",
    type=click.Choice(["reviews", "map"]),
    default="reviews",
    help="skill-creator's list of reviews, with marks (the default), or one text a case.",
)
def export(paths: tuple[Path, ...], only: tuple[str, ...], shape: str) -> None:
    """Print the feedback on the latest results.

    \b
    Example:
      skill-evals feedback export skills/triage
    """
    import msgspec

    from skill_evals.features.review.feedback import as_map, as_reviews
    from skill_evals.features.review.inspection import latest_results
    from skill_evals.store.store import Store

    project = options.project(paths)
    measured = [result.evaluation.measurement for result in latest_results(project, paths, only)]
    if shape == "map" and len(measured) > 1:
        raise click.UsageError("a map holds one evaluation: give the skill's path and --target")
    store = Store(project.state)
    document = as_map(store, measured[0]) if shape == "map" else as_reviews(store, measured)
    click.echo(json.dumps(msgspec.to_builtins(document), indent=2))
