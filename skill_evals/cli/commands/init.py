"""`skill-evals init`."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from skill_evals.cli import completion, options
from skill_evals.reports.text import printable


@click.command()
@click.argument("path", type=click.Path(path_type=Path), default=".")
@click.option(
    "--model/--no-model",
    "use_model",
    default=None,
    help="Insist on a model's drafts, or ask none. [default: a model if one answers]",
)
@options.targets
@options.sandbox
@click.option(
    "--example",
    is_flag=False,
    flag_value="",
    metavar="[NAME]",
    shell_complete=completion.examples,
    help="Instead, copy an example skill, or all of them, into PATH.",
)
def command(
    path: Path, use_model: bool | None, targets: tuple[str, ...], example: str | None, **flags: Any
) -> None:
    """Draft a first EVAL.yaml for a skill that has no evals. Never overwrites.

    One request to the first target drafts tasks, checks and triggers. Without a model, they are
    made from the skill's own words.

    \b
    Examples:
      skill-evals init skills/triage
      skill-evals init --example feature-flags
    """
    if example is not None:
        _copy(example, path)
        return
    from skill_evals.cli import progress
    from skill_evals.features.authoring.first_evals import suite_without_evals, write_first_evals
    from skill_evals.reports.text import dollars
    from skill_evals.runner.bench import Bench
    from skill_evals.verdicts.gate import counted

    if targets and use_model is None:
        use_model = True
    project = options.project([path], targets=targets, **flags)
    with Bench(project) as bench, progress.showing(bench.tally):
        skill = suite_without_evals(bench, path).skill
        first = write_first_evals(bench, skill, use_model=use_model)
    if first.no_model:
        click.echo(printable(f"no model drafted these: {first.no_model}"), err=True)
    tasks = sum(case.is_task for case in first.cases)
    what = f"{counted(tasks, 'task')} and {counted(len(first.cases) - tasks, 'trigger')}"
    how = "made from the skill's own words, so they flatter it"
    if first.drafted_by:
        how = f"written by {first.drafted_by} ({dollars(bench.tally.cost)})"
    click.echo(printable(f"wrote {os.path.relpath(first.path)}: {what}"))
    click.echo(printable(f"They are drafts, {how}. Read them, and remove `draft: true`."))
    click.echo(f"next: {_run_command(skill.folder, targets)}")


def _copy(name: str, into: Path) -> None:
    from skill_evals.features.authoring.examples import FOR_LOCAL, copy_examples

    copies = copy_examples(name or None, into)
    for copy in copies:
        click.echo(printable(f"wrote {copy}/"))
    click.echo(f"next: {_run_command(copies[0], ())}")
    if into / FOR_LOCAL in copies:
        click.echo(f"or, with no login: {_run_command(into / FOR_LOCAL, ('local',))}")


def _run_command(folder: Path, targets: tuple[str, ...]) -> str:
    place = os.path.relpath(folder)
    words = [] if place == "." else [place]
    words += ["--target", ",".join(targets)] if targets else []
    return printable(shlex.join(["skill-evals", "run", *words]))
