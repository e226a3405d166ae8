"""The commands that propose a change to a skill: `ablate` and `improve`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skill_evals.cli import options
from skill_evals.cli.options import echo_json
from skill_evals.reports.text import printable

if TYPE_CHECKING:
    from skill_evals.features.experiment import Experiment
    from skill_evals.features.variants import Edit


@click.command()
@click.argument("path", default=".", type=click.Path(path_type=Path))
@options.settings_but_repeats
@options.cases
@click.option(
    "--budget",
    type=click.IntRange(1),
    metavar="N",
    help="Trials to plan the experiment for, stored ones included. [default: 500]",
)
@click.option(
    "--margin",
    type=click.IntRange(1, 50),
    metavar="POINTS",
    help="A cut is safe once a loss of this much is ruled out. [default: 10]",
)
@click.option("--apply", "applies", is_flag=True, help="Make the confirmed cut in your files.")
@options.yes
@options.as_json
def ablate(
    path: Path,
    globs: tuple[str, ...],
    budget: int | None,
    margin: int | None,
    applies: bool,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find which sections and reference files a skill needs, and propose a shorter one.

    Of an instruction file, the parts are its paragraphs.

    Exits 3 if a cap or an error cut it short, which the same command resumes, and 4 if
    there is not enough evidence.

    \b
    Examples:
      skill-evals ablate skills/triage --max-cost 20
      skill-evals ablate AGENTS.md --apply
    """
    from skill_evals.cli import console
    from skill_evals.features.ablate import output
    from skill_evals.features.ablate.ablation import DEFAULT_BUDGET, DEFAULT_MARGIN, Ablator
    from skill_evals.features.experiment import open_experiment
    from skill_evals.runner.bench import Bench

    with Bench(options.project([path], **flags)) as bench:
        experiment = open_experiment(bench, path, globs)
        ablator = Ablator(experiment, budget or DEFAULT_BUDGET, margin or DEFAULT_MARGIN)
        console.agree_to_experiment(bench, ablator.forecast(), yes=yes)
        with console.progress(bench.tally):
            found = ablator.run()
    result = output.ablation_json(found) if as_json else output.ablation_text(found)
    is_safe = not _may_lose_preference(experiment, found.edits)
    _finish(experiment, "ablate", found.edits, result, applies=applies, confirmed=is_safe)
    raise click.exceptions.Exit(found.exit_status)


@click.command()
@click.argument("path", default=".", type=click.Path(path_type=Path))
@options.settings
@click.option("--proposer", metavar="T", help="The model that rewrites. [default: the target]")
@click.option(
    "--rounds", type=click.IntRange(1, 100), metavar="N", help="Changes to try. [default: 5]"
)
@click.option(
    "--confirm-runs",
    type=click.IntRange(2, 100),
    metavar="N",
    help="Fresh repeats of each held-out case with each version. [default: 5]",
)
@click.option("--trust-checks", is_flag=True, help="Do not ask whether a failed check is wrong.")
@click.option(
    "--apply",
    "applies",
    is_flag=True,
    help="Write the change to SKILL.md, if the held-out cases confirm it.",
)
@options.yes
@options.as_json
def improve(path: Path, applies: bool, yes: bool, as_json: bool, **flags: Any) -> None:
    """Have a model fix a skill's description or body, and test that on cases it never saw.

    Prints a diff with its evidence. Exits 3 if it was cut short, which the same command
    resumes, and 4 if there are too few cases to claim a gain.

    \b
    Examples:
      skill-evals improve skills/triage --max-cost 5
      skill-evals improve skills/triage --apply
    """
    from skill_evals.cli import console
    from skill_evals.features.experiment import open_experiment
    from skill_evals.features.improve.output import improvement_json, improvement_text
    from skill_evals.features.improve.rewrite import Options, Rewrite
    from skill_evals.planning.suites import one_suite, require_skill
    from skill_evals.runner.bench import Bench

    own = {name: flags.pop(name) for name in Options.__struct_fields__}
    with Bench(options.project([path], **flags)) as bench:
        require_skill(one_suite(path, bench.project).skill, "improve")
        experiment = open_experiment(bench, path)
        rewrite = Rewrite(experiment, Options(**{name: v for name, v in own.items() if v}))
        console.agree_to_experiment(bench, rewrite.forecast(), yes=yes)
        with console.progress(bench.tally):
            found = rewrite.run()
    result = improvement_json(found) if as_json else improvement_text(found)
    confirmed = not _may_lose_preference(experiment, found.edits) and found.can_be_applied
    _finish(experiment, "improve", found.edits, result, applies=applies, confirmed=confirmed)
    raise click.exceptions.Exit(found.exit_status)


def _may_lose_preference(experiment: "Experiment", edits: Sequence["Edit"]) -> bool:
    """An experiment goes by scores, so it cannot see what a change does to the win rate."""
    if not (edits and any(case.preferences for case in experiment.original.cases)):
        return False
    experiment.bench.tally.note(
        "`prefer` checks were not measured: apply the patch, and test it with `run --baseline`"
    )
    return True


def _finish(
    experiment: "Experiment",
    kind: str,
    edits: Sequence["Edit"],
    result: str | dict[str, Any],
    *,
    applies: bool,
    confirmed: bool = True,
) -> None:
    """Writes the patch, and prints `result`, as text or JSON, even if it cannot be applied."""
    from skill_evals.features.experiment import apply, spent_json, write_patch
    from skill_evals.reports import runs
    from skill_evals.runner.outcome import run_of

    spent = run_of(experiment.bench.tally, [])
    for note in runs.note_lines(spent):
        click.echo(note, err=True)
    patch = write_patch(experiment, edits, kind) if edits else None
    applied = False
    try:
        if applies and confirmed and edits:
            apply(experiment, edits)
            applied = True
    finally:
        if isinstance(result, dict):
            files = {"patch": patch and str(patch), "applied": applied}
            echo_json(result | files | spent_json(spent))
        else:
            click.echo(f"{result}\n")
            if patch:
                does = "writes this" if confirmed else "does not write an unconfirmed change"
                state = "applied" if applied else f"your files are unchanged: --apply {does}"
                click.echo(f"{state}; the patch is {printable(os.path.relpath(patch))}")
            click.echo(runs.closing_line(spent))
