"""The commands that write and check evals: `init`, `import`, `list` and `lint`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skill_evals.cli import options
from skill_evals.cli.options import echo_json
from skill_evals.reports.text import dollars, printable

if TYPE_CHECKING:
    from skill_evals.cases.model import Taken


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
    shell_complete=options.complete_examples,
    help="Instead, copy an example skill, or all of them, into PATH.",
)
def init(
    path: Path, use_model: bool | None, targets: tuple[str, ...], example: str | None, **flags: Any
) -> None:
    """Draft a first EVAL.yaml for a skill that has no evals. Never overwrites.

    One request to the first target drafts tasks, checks and triggers. Without a model, they are
    made from the skill's own words.

    \b
    Examples:
      skill-evals init skills/triage
      skill-evals init AGENTS.md
      skill-evals init --example feature-flags
    """
    if example is not None:
        _copy(example, path)
        return
    from skill_evals.cli import console
    from skill_evals.features.authoring.first_evals import suite_without_evals, write_first_evals
    from skill_evals.runner.bench import Bench
    from skill_evals.verdicts.gate import counted

    if targets and use_model is None:
        use_model = True
    project = options.project([path], targets=targets, **flags)
    with Bench(project) as bench, console.progress(bench.tally):
        skill = suite_without_evals(bench, path).skill
        first = write_first_evals(bench, skill, use_model=use_model)
    if first.no_model:
        click.echo(printable(f"no model drafted these: {first.no_model}"), err=True)
    tasks = sum(case.is_task for case in first.cases)
    what = counted(tasks, "task")
    what += "" if skill.page else f" and {counted(len(first.cases) - tasks, 'trigger')}"
    kind = "file" if skill.page else "skill"
    how = f"made from the {kind}'s own words, so they are biased in its favour"
    if first.drafted_by:
        how = f"written by {first.drafted_by} ({dollars(bench.tally.cost)})"
    click.echo(printable(f"wrote {os.path.relpath(first.path)}: {what}"))
    click.echo(printable(f"They are drafts, {how}. Read them, and remove `draft: true`."))
    click.echo(f"next: {_run_command(skill.path, targets)}")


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


@click.command("import")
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
@click.option(
    "--replay",
    is_flag=True,
    help="Keep the replies of outside commands and MCP tools as services, and your later messages "
    "as what the user knows. They may hold private data.",
)
@click.option("--dry-run", is_flag=True, help="Print the cases, and write nothing.")
def import_(
    transcripts: tuple[Path, ...],
    skill: Path,
    every: bool,
    should_trigger: bool | None,
    replay: bool,
    dry_run: bool,
) -> None:
    """Turn saved conversations into draft cases, without their credentials. Spends nothing.

    Reads Claude Code and Codex transcripts and agit recordings, or folders of them, and adds to
    the skill's EVAL.yaml.

    \b
    Example:
      skill-evals import ~/.claude/projects/-home-me-shop --skill skills/triage
    """
    from skill_evals.cli import console
    from skill_evals.features.authoring.eval_file import as_items
    from skill_evals.features.authoring.importing import import_cases
    from skill_evals.planning.suites import one_suite, require_skill
    from skill_evals.trials.tally import Tally
    from skill_evals.verdicts.gate import counted

    project = options.project([skill])
    with console.progress(Tally()):
        suite = one_suite(skill, project)
        require_skill(suite.skill, "import")
        found = import_cases(
            transcripts, suite, project, every=every, should_trigger=should_trigger, replay=replay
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


@click.command("list")
@options.paths
@click.option("--checks", "with_checks", is_flag=True, help="Show each case's checks and files.")
@options.whole
@options.as_json
def list_(paths: tuple[Path, ...], with_checks: bool, taken: "Taken | None", as_json: bool) -> None:
    """Show the skills that were found, their cases, and what could not be read.

    \b
    Example:
      skill-evals list skills/triage --checks
    """
    from skill_evals.planning.suites import load_suites
    from skill_evals.reports.suites import listing_json, listing_lines

    suites = load_suites(paths, options.project(paths), taken)
    if as_json:
        echo_json(listing_json(suites))
    else:
        click.echo("\n".join(listing_lines(suites, with_checks)))


@click.command()
@options.paths
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
@options.whole
@options.as_json
def lint(paths: tuple[Path, ...], strict: bool, taken: "Taken | None", as_json: bool) -> None:
    """Find faults in skills and their evals. Spends nothing; exits 1 on an error.

    \b
    Example:
      skill-evals lint skills/ --strict
    """
    from skill_evals.features.lint import count, lint_json, lint_lines
    from skill_evals.features.lint import lint as lint_suites

    suites = lint_suites(paths, options.project(paths), taken)
    if as_json:
        echo_json(lint_json(suites))
    else:
        click.echo("\n".join(lint_lines(suites)))
    if count(suites, "error") or (strict and count(suites, "warning")):
        raise click.exceptions.Exit(1)
