"""`skill-evals calibrate`."""

import json
from pathlib import Path
from typing import Any

import click

from skill_evals.cli import options, reviewing


@click.command()
@options.paths
@reviewing.targets
@reviewing.judge("Put the marked checks to this judge. Only this spends.")
@reviewing.max_cost
@options.sandbox
@options.yes
@options.as_json
def command(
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
    from skill_evals.cli import consent
    from skill_evals.features.history import past_results
    from skill_evals.features.review import calibration
    from skill_evals.features.review.calibration import (
        calibration_json,
        calibration_lines,
        plan_line,
    )
    from skill_evals.store.store import Store

    project = options.project(paths, **flags)
    results = past_results(project, list(map(str, paths)), only)
    marked = calibration.marked_checks(Store(project.state), results)
    if not marked:
        click.echo(
            "no judged grade has been marked right or wrong\n"
            "  mark some in `skill-evals report --open`, save its feedback.json, "
            "and add that with `skill-evals feedback import`",
            err=True,
        )
        raise click.exceptions.Exit(4)
    if flags["judge"]:
        with reviewing.asking(project) as bench:
            click.echo(plan_line(bench.targets.judge, len(marked)), err=True)
            consent.accepted(len(marked), 0, yes=yes)
            found = [calibration.ask_judge(bench, marked)]
    else:
        found = calibration.as_graded(marked)
    if as_json:
        click.echo(json.dumps(calibration_json(found), indent=2))
    else:
        click.echo("\n".join(calibration_lines(found)))
    if any(one.unanswered for one in found):
        raise click.exceptions.Exit(3)
