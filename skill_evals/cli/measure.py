"""The commands that measure skills: `plan`, `run`, `estimate` and `snapshot`."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skill_evals.cli import options
from skill_evals.cli.options import echo_json
from skill_evals.errors import SetupError
from skill_evals.reports.text import printable

if TYPE_CHECKING:
    from skill_evals.cases.model import Taken
    from skill_evals.features.fix import Retried
    from skill_evals.planning.plan import Plan
    from skill_evals.runner.bench import Bench
    from skill_evals.runner.outcome import Run
    from skill_evals.runner.selection import Selection
    from skill_evals.settings import Project


_FILE = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)
_KEPT = ("judge", "timeout", "sandbox", "jobs", "max_cost", "max_trials")


@click.command()
@options.paths
@options.settings
@options.cases
@options.fresh
@options.baseline
@options.whole
@options.routing
@options.as_json
def plan(
    paths: tuple[Path, ...],
    globs: tuple[str, ...],
    fresh: bool,
    baseline: str | None,
    taken: "Taken | None",
    as_json: bool,
    **flags: Any,
) -> None:
    """Show what `run` would start, why, and its likely cost. Spends nothing.

    \b
    Example:
      skill-evals plan skills/triage --runs auto
    """
    from skill_evals.cli import console
    from skill_evals.reports import plans
    from skill_evals.runner.bench import Bench
    from skill_evals.runner.selection import select

    with Bench(options.project(paths, **flags)) as bench:
        selection = select(
            bench, paths, globs, fresh=fresh, baseline=baseline, taken=taken, to_run=False
        )
        console.show_problems(selection)
        outlooks = selection.outlooks(bench)
        payers = bench.payers(outlooks, strict=False)
    if as_json:
        echo_json(plans.plan_json(outlooks, payers))
    elif outlooks:
        click.echo("\n".join(plans.plan_lines(outlooks, payers)))
    raise click.exceptions.Exit(2 if selection.broken else 0)


@click.command()
@options.paths
@options.settings
@options.cases
@options.fresh
@options.baseline
@options.whole
@options.routing
@click.option(
    "--fix", is_flag=True, help="Then retry failed tasks with a hint. It changes no score."
)
@click.option(
    "--fix-attempts",
    type=click.IntRange(1, 10),
    metavar="N",
    help="Attempts at each failed task; implies --fix. [default: 2]",
)
@click.option("--markdown", type=_FILE, help="Also write the results as Markdown.")
@click.option("--junit", type=_FILE, help="Also write the results as JUnit XML.")
@options.yes
@options.as_json
def run(
    paths: tuple[Path, ...],
    globs: tuple[str, ...],
    fresh: bool,
    baseline: str | None,
    taken: "Taken | None",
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
    from skill_evals.cli import console
    from skill_evals.reports import runs
    from skill_evals.runner.bench import Bench
    from skill_evals.runner.selection import select

    project = options.project(paths, **flags)
    with Bench(project) as bench:
        wanted = fix or fix_attempts
        retries = _would_retry(bench, fix_attempts) if wanted else None
        selection = select(
            bench, paths, globs, fresh=fresh, baseline=baseline, taken=taken, wants_more=retries
        )
        console.show_problems(selection)
        for path in filter(None, (markdown, junit)):
            console.prepare_output(path, project, selection.suites)
        outlooks = selection.outlooks(bench)
        console.warn_if_idle_passes(bench, selection, outlooks)
        attended = console.agree(bench, outlooks, yes=yes)
        with console.progress(bench.tally):
            run = carry_out(bench, selection, attended=attended)
        retried = _retry_failures(bench, run, fix_attempts, yes=yes) if wanted else None
    kept = _kept_flags(selection, globs, flags)
    for note in runs.note_lines(run):
        click.echo(note, err=True)
    if as_json:
        echo_json(runs.run_json(run) | {"fix": retried and retried.json()})
    else:
        click.echo(runs.run_text(run, project.root, kept))
        if retried:
            click.echo(f"\n{retried.text()}")
    _write_reports(run, project, kept, markdown=markdown, junit=junit)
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


def _would_retry(bench: "Bench", attempts: int | None) -> "Callable[[Plan], bool]":
    from skill_evals.features.fix import DEFAULT_ATTEMPTS, Retrier

    return Retrier(bench, (), attempts or DEFAULT_ATTEMPTS).would_retry


def _retry_failures(bench: "Bench", run: "Run", attempts: int | None, *, yes: bool) -> "Retried":
    """Under what is left of the run's caps. Whatever happens, `run` stands."""
    from skill_evals.cli import console
    from skill_evals.features.fix import DEFAULT_ATTEMPTS, Retried, Retrier
    from skill_evals.reports.runs import note_lines

    measurements = [evaluation.measurement for evaluation in run.evaluations]
    retrier, cap = (
        Retrier(bench, measurements, attempts or DEFAULT_ATTEMPTS),
        bench.ledger.max_trials,
    )
    try:
        with suppress(click.exceptions.Exit):  # the plan was turned down
            if forecast := retrier.forecast():
                console.agree_to_experiment(bench, forecast, yes=yes)
            bench.ledger.max_trials = cap  # the run's own, or none if its plan was accepted
            with console.progress(bench.tally):
                retrier.retry()
    except SetupError as error:
        bench.tally.note(error.message)
    retried = Retried(retrier.record(), retrier.spent())
    for note in note_lines(retried.spent):
        click.echo(note, err=True)
    return retried


def _write_reports(
    run: "Run",
    project: "Project",
    kept: Sequence[str],
    *,
    markdown: Path | None,
    junit: Path | None,
) -> None:
    from skill_evals.cli import console

    if markdown:
        from skill_evals.reports.markdown import run_markdown

        with console.writing(markdown):
            markdown.write_text(run_markdown(run, project.root, kept), "utf-8", "replace")
    if junit:
        from skill_evals.reports.junit import run_junit

        with console.writing(junit):
            junit.write_text(run_junit(run), "utf-8")


@click.command()
@options.paths
@options.judge
@options.cases
@options.question_cap
@options.sandbox
@options.as_json
def estimate(paths: tuple[Path, ...], globs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Predict triggers cheaply, from names and descriptions alone.

    The judge is asked once for each trigger, and no agent runs. An estimate is never recorded
    and never gates: this exits 0 whatever it finds, or 3 if the judge did not answer.

    \b
    Example:
      skill-evals estimate skills/triage
    """
    from skill_evals.cli import console
    from skill_evals.features import estimate as feature
    from skill_evals.reports.suites import problem_lines
    from skill_evals.runner.bench import Bench

    with Bench(options.project(paths, **flags)) as bench, console.progress(bench.tally):
        suites = feature.suites_to_estimate(bench, paths, globs)
        for line in problem_lines(suites):
            click.echo(line, err=True)
        sound = [suite for suite in suites if not suite.has_error]
        found = [feature.estimate(bench, suite, globs) for suite in sound]
    if as_json:
        echo_json(feature.estimates_json(found, bench.tally))
    elif found:
        click.echo(feature.estimates_text(found, bench.tally))
    unanswered = any(guess.error for one in found for guess in one.guesses)
    raise click.exceptions.Exit(2 if len(sound) < len(suites) else 3 if unanswered else 0)


@click.command()
@options.paths
@click.option("--check", is_flag=True, help="Compare with the snapshots, and write nothing.")
@click.option("--no-summaries", is_flag=True, help="Skip the judge call that summarises each task.")
@options.settings
@options.cases
@options.fresh
@options.yes
@options.as_json
def snapshot(
    paths: tuple[Path, ...],
    check: bool,
    no_summaries: bool,
    globs: tuple[str, ...],
    fresh: bool,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Record how skills behave in snapshot files to commit, or check them against those.

    Runs what is missing first, as `run` does. With --check, exits 1 if something got
    significantly worse, 3 if it could not measure, and 4 if the snapshot cannot tell.

    \b
    Examples:
      skill-evals snapshot skills/triage
      skill-evals snapshot --check
    """
    from skill_evals.api import carry_out
    from skill_evals.cli import console
    from skill_evals.features.snapshots import leave_out_instructions, require_snapshots
    from skill_evals.reports import runs
    from skill_evals.runner.bench import Bench
    from skill_evals.runner.outcome import run_of
    from skill_evals.runner.selection import select

    if globs and not check:
        raise click.UsageError("a snapshot holds every case, so --case goes only with --check")
    with Bench(options.project(paths, **flags)) as bench:
        selection = select(bench, paths, globs, fresh=fresh)
        leave_out_instructions(bench, selection)
        console.show_problems(selection)
        if check:
            require_snapshots(bench, selection)
        attended = console.agree(bench, selection.outlooks(bench), yes=yes)
        with console.progress(bench.tally):
            run = carry_out(bench, selection, attended=attended)
        if check:
            status = _check_snapshots(bench, run, as_json)
        else:
            status = _write_snapshots(bench, run, as_json, no_summaries)
        run = run_of(bench.tally, run.evaluations, run.broken, run.unevaluated)
    left_out = runs.unevaluated_lines(run.unevaluated)
    for line in (*runs.note_lines(run), runs.closing_line(run), *left_out):
        click.echo(line, err=True)
    raise click.exceptions.Exit(2 if run.broken else status)


def _check_snapshots(bench: "Bench", run: "Run", as_json: bool) -> int:
    from skill_evals.features.snapshots import check_snapshot, drift_json, drift_text
    from skill_evals.verdicts.gate import Gate

    drifts = [check_snapshot(bench, evaluation) for evaluation in run.evaluations]
    if as_json:
        echo_json({"evaluations": [drift_json(drift) for drift in drifts]})
    else:
        click.echo("\n\n".join(map(drift_text, drifts)))
    return Gate(tuple(reason for drift in drifts for reason in drift.gate.reasons)).exit_status


def _write_snapshots(bench: "Bench", run: "Run", as_json: bool, no_summaries: bool) -> int:
    from skill_evals.features.snapshots import save_snapshot

    written = []
    for evaluation in run.evaluations:
        try:
            path = save_snapshot(bench, evaluation, summaries=not no_summaries)
            written.append(os.path.relpath(path))
        except SetupError as error:
            click.echo(f"error: {printable(str(error))}", err=True)
    if as_json:
        echo_json({"written": written})
    elif written:
        click.echo("\n".join(f"wrote {printable(path)}" for path in written))
    return 0 if len(written) == len(run.evaluations) else SetupError.exit_status
