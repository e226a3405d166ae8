"""The commands that check the judge against reviewers: `feedback` and `calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skill_evals.cli import options
from skill_evals.cli.options import echo_json
from skill_evals.errors import InputError
from skill_evals.reports.text import one_line

if TYPE_CHECKING:
    pass


@click.group()
def feedback() -> None:
    """Keep reviewers' notes and marks in the store, or print them as a feedback.json.

    \b
    Examples:
      skill-evals feedback import ~/Downloads/feedback.json
      skill-evals feedback export skills/triage --shape map
    """


@feedback.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@options.paths
@options.only_targets
def import_(file: Path, paths: tuple[Path, ...], only: tuple[str, ...]) -> None:
    """Add a feedback.json, in either known shape, to what the store has.

    \b
    Example:
      skill-evals feedback import feedback.json skills/triage --target claude
    """
    from skill_evals.features.review.calibration import unjudged_lines
    from skill_evals.features.review.feedback import import_feedback
    from skill_evals.features.review.inspection import latest_results
    from skill_evals.store.store import Store
    from skill_evals.verdicts.gate import counted

    project = options.project(paths)
    results = latest_results(project, paths, only)
    found = import_feedback(Store(project.state), file, [r.evaluation.measurement for r in results])
    click.echo(f"{counted(found.notes, 'note')} and {counted(len(found.marks), 'mark')} imported")
    for line in unjudged_lines(found.marks, results):
        click.echo(line, err=True)
    if found.unmatched:
        raise InputError(
            f"{file}: no trial for {one_line(', '.join(found.unmatched), 400)}",
            "names are eval-CASE or eval-CASE-with_skill-run-1; "
            "feedback from a report needs the store that the report was written from",
        )


@feedback.command()
@options.paths
@options.only_targets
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
    echo_json(msgspec.to_builtins(document))


@click.command()
@options.paths
@options.only_targets
@options.judge_as("Put the marked checks to this judge. Only this spends.")
@options.question_cap
@options.sandbox
@options.yes
@options.as_json
def calibrate(
    paths: tuple[Path, ...], only: tuple[str, ...], yes: bool, as_json: bool, **flags: Any
) -> None:
    """Measure the judge that graded, or another, against the grades that reviewers have marked.

    Starts no agent and changes no grade. Exits 3 if a question went unanswered, and 4 if no
    judged grade is marked.

    \b
    Examples:
      skill-evals calibrate skills/triage
      skill-evals calibrate --judge claude:sonnet --max-cost 1
    """
    from skill_evals.cli import console
    from skill_evals.features.history import past_results
    from skill_evals.features.review import calibration
    from skill_evals.features.review.feedback import load_feedback
    from skill_evals.store.store import Store

    project = options.project(paths, **flags)
    results = past_results(project, list(map(str, paths)), only)
    store = Store(project.state)
    marked = calibration.marked_checks(store, results)
    for line in calibration.unjudged_lines(load_feedback(store).marks, results):
        click.echo(line, err=True)
    if not marked:
        click.echo(
            "no judged grade has been marked right or wrong\n"
            "  mark some in `skill-evals report --open`, save its feedback.json, "
            "and add that with `skill-evals feedback import`",
            err=True,
        )
        raise click.exceptions.Exit(4)
    if flags["judge"]:
        with console.asking(project) as bench:
            click.echo(calibration.plan_line(bench.targets.judge, len(marked)), err=True)
            console.accepted(len(marked), 0, yes=yes)
            found = [calibration.ask_judge(bench, marked)]
    else:
        found = calibration.as_graded(marked)
    if as_json:
        echo_json(calibration.calibration_json(found))
    else:
        click.echo("\n".join(calibration.calibration_lines(found)))
    if any(one.unanswered for one in found):
        raise click.exceptions.Exit(3)
