# ruff: noqa: N999 - a command is named after its module
"""`skill-evals import`."""

import os
from pathlib import Path

import click

from skill_evals.cli import options


@click.command()
@click.argument(
    "transcripts", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="TRANSCRIPT..."
)
@click.option(
    "--skill",
    type=click.Path(path_type=Path),
    default=".",
    metavar="PATH",
    help="The skill that gets the cases. [default: the one here]",
)
@click.option("--all", "every", is_flag=True, help="Also prompts for which the skill did not load.")
@click.option(
    "--should-trigger/--should-not-trigger",
    default=None,
    help="Write every prompt as a trigger, in place of a task.",
)
@click.option("--dry-run", is_flag=True, help="Print the cases, and write nothing.")
def command(
    transcripts: tuple[Path, ...],
    skill: Path,
    every: bool,
    should_trigger: bool | None,
    dry_run: bool,
) -> None:
    """Turn saved conversations into draft cases, without their credentials. Spends nothing.

    Reads Claude Code and Codex transcripts and agit recordings, or folders of them, and adds to
    the skill's EVAL.yaml.

    \b
    Example:
      skill-evals import ~/.claude/projects/-home-me-shop --skill skills/triage
    """
    from skill_evals.cli import progress
    from skill_evals.features.authoring.eval_file import as_items
    from skill_evals.features.authoring.importing import import_cases
    from skill_evals.planning.suites import one_suite
    from skill_evals.reports.text import printable
    from skill_evals.trials.tally import Tally
    from skill_evals.verdicts.gate import counted

    project = options.project([skill])
    with progress.showing(Tally()):
        suite = one_suite(skill, project)
        found = import_cases(
            transcripts, suite, project, every=every, should_trigger=should_trigger
        )
    for reason, count in found.left_out.items():
        click.echo(f"{counted(count, 'prompt')} left out: {reason}", err=True)
    if found.credentials:
        click.echo(f"{counted(found.credentials, 'likely credential')} removed", err=True)
    if dry_run:
        click.echo(printable(as_items(found.cases)), nl=False)
        return
    found.save()
    added = f"added {counted(len(found.cases), 'draft case')} to {os.path.relpath(found.path)}"
    advice = "Read them before you commit: only credentials that look like one are removed."
    click.echo(printable(f"{added}\n{advice}") if found.cases else "no new cases")
