"""The commands that write and check evals: `init`, `import`, `list` and `lint`."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from skill_evals.cli import options
from skill_evals.cli.options import echo_json
from skill_evals.errors import InputError, SetupError, UserError
from skill_evals.reports.text import dollars, one_line, printable

if TYPE_CHECKING:
    from skill_evals.cases.model import Skill, Suite, Taken
    from skill_evals.features.authoring.growing import Growth
    from skill_evals.runner.bench import Bench


@click.command()
@click.argument("path", type=click.Path(path_type=Path), default=".")
@click.option(
    "--more",
    is_flag=True,
    help="Add drafts to its evals: for what is not exercised, harder tasks and near misses.",
)
@click.option(
    "--model/--no-model",
    "use_model",
    default=None,
    help="Insist on a model's drafts, or ask none. [default: a model if one answers]",
)
@options.targets
@options.question_cap
@options.yes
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
    path: Path,
    more: bool,
    use_model: bool | None,
    targets: tuple[str, ...],
    yes: bool,
    example: str | None,
    **flags: Any,
) -> None:
    """Draft evals for a skill or instruction file, or for each skill in a folder. Never overwrites.

    One request to the first target drafts tasks, checks and triggers. Without a model, they are
    made from the skill's own words.

    \b
    Examples:
      skill-evals init skills/triage
      skill-evals init skills/triage --more
      skill-evals init AGENTS.md
      skill-evals init --example feature-flags
    """
    if example is not None:
        _copy(example, path)
        return
    from skill_evals.cli import console
    from skill_evals.features.authoring.first_evals import suites_at
    from skill_evals.runner.bench import Bench

    if targets and use_model is None:
        use_model = True
    project = options.project([path], targets=targets, **flags)
    suites = suites_at(path, project)
    with Bench(project) as bench:
        jobs, status = _drafting_jobs(bench, suites, more=more)
        requests = [job.skill for job in jobs for _ in range(job.requests)]
        if use_model is not False and len(requests) > 1:
            _agree_to_drafts(bench, requests, yes=yes)
        with console.progress(bench.tally):
            started = [bench.pool.submit(partial(job.write, use_model=use_model)) for job in jobs]
            said: dict[str, None] = {}
            for job, future in zip(jobs, started, strict=True):
                try:
                    lines, advice = future.result()
                except UserError as error:
                    if len(suites) == 1:
                        raise
                    status = max(status, _passed_over(job.skill, error))
                else:
                    click.echo(printable("\n".join(lines)))
                    said |= dict.fromkeys(advice)
    if asked := bench.tally.judge_calls:
        click.echo(f"{asked} request{'s' * (asked > 1)} ({dollars(bench.tally.cost)})")
    if said:
        click.echo(printable("\n".join(said)))
        click.echo(f"next: {_run_command(path if suites[1:] else suites[0].skill.path, targets)}")
    if status:
        raise click.exceptions.Exit(status)


class _Job(NamedTuple):
    """`write` gives what it did, and advice that is said once for all jobs that wrote drafts."""

    skill: "Skill"
    requests: int
    write: Callable[..., tuple[list[str], list[str]]]


def _drafting_jobs(bench: "Bench", suites: list["Suite"], *, more: bool) -> tuple[list[_Job], int]:
    """With the exit status for those that cannot be started. One alone raises its error."""
    from skill_evals.features.authoring.first_evals import own_evals
    from skill_evals.features.authoring.growing import Growth
    from skill_evals.planning.suites import require_sound

    jobs, left, status = [], [], 0
    for suite in suites:
        skill, evals = suite.skill, own_evals(suite)
        try:
            if not skill.files or (more and evals):
                require_sound(suite)
            if more and evals and not skill.is_several:
                growth = Growth(bench, suite)
                jobs.append(_Job(skill, growth.requests, partial(_write_more, growth)))
            elif not (more or evals):
                jobs.append(_Job(skill, 1, partial(_write_first, bench, skill)))
            elif len(suites) > 1:
                left.append(skill.name)
            elif more:
                hint = "`skill-evals init` drafts a first set for a skill or instruction file"
                raise InputError(f"{skill.name} has no evals that --more can add to", hint)
            else:
                where = os.path.relpath(evals or skill.path)
                raise InputError(
                    f"{skill.name} already has evals in {where}, so nothing was written",
                    "`skill-evals init --more` and `skill-evals import` add to them",
                )
        except UserError as error:
            if len(suites) == 1:
                raise
            status = _passed_over(skill, error)
    if left:
        why = "no evals to add to" if more else "evals already"
        click.echo(f"left alone, with {why}: {one_line(', '.join(left), 400)}")
    return jobs, status


def _passed_over(skill: "Skill", error: UserError) -> int:
    click.echo(printable(f"error: {skill.name}: {error}"), err=True)
    return error.exit_status


def _agree_to_drafts(bench: "Bench", requests: list["Skill"], *, yes: bool) -> None:
    from skill_evals.cli import console
    from skill_evals.features.authoring.first_evals import drafting_cost

    with suppress(SetupError):  # with no login nothing is spent, and drafting says so
        target = bench.targets.names[0]
        payer = bench.targets.harness(target).login().description
        cost = drafting_cost(bench, target, requests)
        plan = f"up to {len(requests)} drafts by {target}: about {dollars(cost)}, on {payer}"
        click.echo(printable(plan), err=True)
        console.accepted(len(requests), cost, yes=yes)


_REVIEW = "Read them, and remove `draft: true`."


def _write_first(
    bench: "Bench", skill: "Skill", *, use_model: bool | None
) -> tuple[list[str], list[str]]:
    from skill_evals.features.authoring.first_evals import write_first_evals
    from skill_evals.verdicts.gate import counted

    first = write_first_evals(bench, skill, use_model=use_model)
    if first.no_model:
        click.echo(printable(f"{skill.name}: no model drafted these: {first.no_model}"), err=True)
    tasks = sum(case.is_task for case in first.cases)
    what = counted(tasks, "task")
    what += "" if skill.page else f" and {counted(len(first.cases) - tasks, 'trigger')}"
    kind = "file" if skill.page else "skill"
    how = f"made from the {kind}'s own words, so they are biased in its favour"
    if first.drafted_by:
        how = f"written by {first.drafted_by}"
    return [f"wrote {os.path.relpath(first.path)}: {what}"], [f"They are drafts, {how}. {_REVIEW}"]


def _write_more(growth: "Growth", *, use_model: bool | None) -> tuple[list[str], list[str]]:
    from skill_evals.features.authoring.growing import grown_lines

    grown = growth.write(use_model=use_model)
    return list(grown_lines(grown)), [f"They are drafts. {_REVIEW}"] if grown.added else []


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
@click.option(
    "--trust",
    is_flag=True,
    help="Give solutions all that a trial gets: the network, environment, secrets and mounts.",
)
@options.whole
@options.as_json
def lint(
    paths: tuple[Path, ...], strict: bool, trust: bool, taken: "Taken | None", as_json: bool
) -> None:
    """Find faults in skills and their evals. Spends nothing; exits 1 on an error.

    A task's `solution` must pass its checks, and doing nothing must not.

    \b
    Example:
      skill-evals lint skills/ --strict
    """
    from skill_evals.features.lint import count, lint_json, lint_lines, with_proofs
    from skill_evals.features.lint import lint as lint_suites

    project = options.project(paths)
    suites, proofs = with_proofs(lint_suites(paths, project, taken), project, trusted=trust)
    if as_json:
        echo_json(lint_json(suites, proofs))
    else:
        click.echo("\n".join(lint_lines(suites, proofs)))
    if count(suites, "error") or (strict and count(suites, "warning")):
        raise click.exceptions.Exit(1)
