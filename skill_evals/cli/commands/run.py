"""`skill-evals run`."""

import json
from pathlib import Path
from typing import Any

import click

from skill_evals.cli import options


@click.command()
@options.paths
@options.settings
@options.cases
@options.fresh
@options.yes
@options.as_json
def command(
    paths: tuple[Path, ...],
    globs: tuple[str, ...],
    fresh: bool,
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
      skill-evals run skills/triage --target claude,codex --max-cost 5
    """
    from skill_evals.api import carry_out
    from skill_evals.cli import consent, progress
    from skill_evals.pipeline.bench import Bench
    from skill_evals.pipeline.selection import select
    from skill_evals.reports import runs

    project = options.project(paths, **flags)
    with Bench(project) as bench:
        selection = select(bench, paths, globs, fresh=fresh)
        consent.show_problems(selection)
        outlooks = [bench.outlook(draft.plan) for draft in selection.drafts]
        attended = consent.agree(bench, outlooks, yes=yes)
        with progress.showing(bench.tally):
            run = carry_out(bench, selection, attended=attended)
    for note in runs.note_lines(run):
        click.echo(note, err=True)
    if as_json:
        click.echo(json.dumps(runs.run_json(run), indent=2))
    else:
        click.echo(runs.run_text(run, project.root))
    raise click.exceptions.Exit(run.exit_status)
