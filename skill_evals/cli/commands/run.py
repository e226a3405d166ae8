"""`skill-evals run`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skill_evals.cli import fixing, options

if TYPE_CHECKING:
    from skill_evals.runner.selection import Selection

_FILE = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)
_KEPT = ("judge", "timeout", "sandbox", "jobs", "max_cost", "max_trials")


@click.command()
@options.paths
@options.settings
@options.cases
@options.fresh
@options.baseline
@fixing.flags
@click.option("--markdown", type=_FILE, help="Also write the results as Markdown.")
@click.option("--junit", type=_FILE, help="Also write the results as JUnit XML.")
@options.yes
@options.as_json
def command(
    paths: tuple[Path, ...],
    globs: tuple[str, ...],
    fresh: bool,
    baseline: str | None,
    fix: bool,
    fix_attempts: int | None,
    markdown: Path | None,
    junit: Path | None,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Evaluate skills, running only the trials that an edit has touched.

    Exits 0 if every gate passed, 1 if one failed, 2 on bad input, 3 if it could not measure,
    and 4 if there is not enough evidence yet.

    \b
    Examples:
      skill-evals run
      skill-evals run --runs auto
      skill-evals run --fix
      skill-evals run skills/triage --target claude,codex --max-cost 5
      skill-evals run --baseline origin/main --junit results.xml
    """
    from skill_evals.api import carry_out
    from skill_evals.cli import consent, outputs, progress
    from skill_evals.reports import runs
    from skill_evals.runner.bench import Bench
    from skill_evals.runner.selection import select

    project = options.project(paths, **flags)
    with Bench(project) as bench:
        selection = select(bench, paths, globs, fresh=fresh, baseline=baseline)
        consent.show_problems(selection)
        for path in filter(None, (markdown, junit)):
            outputs.prepare(path, project, selection.suites)
        attended = consent.agree(bench, selection.outlooks(bench), yes=yes)
        with progress.showing(bench.tally):
            run = carry_out(bench, selection, attended=attended)
        wanted = fix or fix_attempts
        retried = fixing.retry_failures(bench, run, fix_attempts, yes=yes) if wanted else None
    kept = _kept_flags(selection, globs, flags)
    for note in runs.note_lines(run):
        click.echo(note, err=True)
    if as_json:
        click.echo(json.dumps(runs.run_json(run) | {"fix": retried and retried.json()}, indent=2))
    else:
        click.echo(runs.run_text(run, project.root, kept))
        if retried:
            click.echo(f"\n{retried.text()}")
    outputs.write_reports(run, project, kept, markdown=markdown, junit=junit)
    raise click.exceptions.Exit(run.exit_status)


def _kept_flags(selection: "Selection", globs: tuple[str, ...], flags: dict[str, Any]) -> list[str]:
    """What a suggested `run` must repeat, or it would pay for other trials and grades."""
    given = {name: flags[name] for name in _KEPT}
    plans = [draft.plan for draft in selection.drafts]
    if len({plan.target for plan in plans}) > 1:  # the default judge goes by the first target
        given["judge"] = next((plan.judge for plan in plans if plan.judge), None)
    words = [word for glob in globs for word in ("--case", glob)]
    for name, value in given.items():
        if value is not None:
            typed = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
            words += [f"--{name.replace('_', '-')}", typed]
    return words
