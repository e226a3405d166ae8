"""`skill-evals snapshot`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skill_evals.cli import options

if TYPE_CHECKING:
    from skill_evals.runner.bench import Bench
    from skill_evals.runner.outcome import Run


@click.command()
@options.paths
@click.option("--check", is_flag=True, help="Compare with the snapshots, and write nothing.")
@click.option("--no-summaries", is_flag=True, help="Save the judge call that sums up each task.")
@options.settings
@options.cases
@options.fresh
@options.yes
@options.as_json
def command(
    paths: tuple[Path, ...],
    check: bool,
    no_summaries: bool,
    globs: tuple[str, ...],
    fresh: bool,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Write down how skills behave in small files to commit, or check them against those.

    Runs what is missing first, as `run` does. With --check, exits 1 if something got worse
    beyond chance, 3 if it could not measure, and 4 if the snapshot cannot tell.

    \b
    Examples:
      skill-evals snapshot skills/triage
      skill-evals snapshot --check
    """
    from skill_evals.api import carry_out
    from skill_evals.cli import consent, progress
    from skill_evals.errors import InputError
    from skill_evals.features.snapshots import read_snapshot, snapshot_path
    from skill_evals.reports import runs
    from skill_evals.runner.bench import Bench
    from skill_evals.runner.outcome import run_of
    from skill_evals.runner.selection import select

    if globs and not check:
        raise click.UsageError("a snapshot holds every case, so --case goes only with --check")
    with Bench(options.project(paths, **flags)) as bench:
        selection = select(bench, paths, globs, fresh=fresh)
        consent.show_problems(selection)
        for draft in selection.drafts if check else ():  # before anything is spent
            read_snapshot(bench.project.root / draft.plan.path, draft.plan.target)
        for suite in (one for one in selection.suites if check and not one.cases):
            kept = (snapshot_path(suite.skill.folder, name) for name in bench.targets.names)
            if not suite.has_error and (path := next(filter(Path.exists, kept), None)):
                why = f"{os.path.relpath(path)}: {suite.skill.name} has a snapshot, and no evals"
                raise InputError(why, "restore them, or delete the snapshot too")
        attended = consent.agree(bench, selection.outlooks(bench), yes=yes)
        with progress.showing(bench.tally):
            run = carry_out(bench, selection, attended=attended)
        status = _check(bench, run, as_json) if check else _write(bench, run, as_json, no_summaries)
        run = run_of(bench.tally, run.evaluations, run.broken, run.unevaluated)
    left_out = runs.unevaluated_lines(run.unevaluated)
    for line in (*runs.note_lines(run), runs.closing_line(run), *left_out):
        click.echo(line, err=True)
    raise click.exceptions.Exit(2 if run.broken else status)


def _check(bench: "Bench", run: "Run", as_json: bool) -> int:
    from skill_evals.features.snapshots import check_snapshot, drift_json, drift_text
    from skill_evals.verdicts.gate import Gate

    drifts = [check_snapshot(bench.project, evaluation) for evaluation in run.evaluations]
    if as_json:
        click.echo(json.dumps({"evaluations": [drift_json(drift) for drift in drifts]}, indent=2))
    else:
        click.echo("\n\n".join(map(drift_text, drifts)))
    return Gate(tuple(reason for drift in drifts for reason in drift.gate.reasons)).exit_status


def _write(bench: "Bench", run: "Run", as_json: bool, no_summaries: bool) -> int:
    from skill_evals.errors import SetupError
    from skill_evals.features.snapshots import save_snapshot
    from skill_evals.reports.text import printable

    written = []
    for evaluation in run.evaluations:
        try:
            path = save_snapshot(bench, evaluation, summaries=not no_summaries)
            written.append(os.path.relpath(path))
        except SetupError as error:
            click.echo(f"error: {printable(str(error))}", err=True)
    if as_json:
        click.echo(json.dumps({"written": written}, indent=2))
    elif written:
        click.echo("\n".join(f"wrote {printable(path)}" for path in written))
    return 0 if len(written) == len(run.evaluations) else SetupError.exit_status
