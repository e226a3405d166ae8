"""`skill-evals diagnose`."""

import json
from pathlib import Path
from typing import Any

import click

from skill_evals.cli import options, reviewing


@click.command()
@options.paths
@reviewing.targets
@reviewing.model_flags
@options.as_json
def command(paths: tuple[Path, ...], only: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Say whether to fix the description, the body or the eval for each failing case.

    Starts no agent. Asks a model at most one question a case, once. Exits 3 if one went unanswered.

    \b
    Example:
      skill-evals diagnose skills/triage --max-cost 0.50
    """
    from skill_evals.features.review.diagnosis import diagnose, diagnosis_json, diagnosis_lines
    from skill_evals.features.review.inspection import latest_results

    project = options.project(paths, **flags)
    results = latest_results(project, paths, only)
    reviewing.warn_of_edits(project, results)
    measured = [result.evaluation.measurement for result in results]
    with reviewing.asking(project) as bench:
        found = [(measurement, diagnose(bench, measurement)) for measurement in measured]
    if as_json:
        click.echo(json.dumps({"evaluations": [diagnosis_json(*one) for one in found]}, indent=2))
    else:
        click.echo("\n\n".join("\n".join(diagnosis_lines(*one)) for one in found))
    if any(one.bucket == "undecided" for _, diagnoses in found for one in diagnoses):
        raise click.exceptions.Exit(3)
