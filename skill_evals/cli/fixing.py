"""The `--fix` of `skill-evals run`."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from skill_evals.cli import options

if TYPE_CHECKING:
    from skill_evals.features.fix import Retried
    from skill_evals.runner.bench import Bench
    from skill_evals.runner.outcome import Run


def flags(command: options.F) -> options.F:
    fix = click.option(
        "--fix", is_flag=True, help="Then retry failed tasks with a hint. It changes no score."
    )
    attempts = click.option(
        "--fix-attempts",
        type=click.IntRange(1, 10),
        metavar="N",
        help="Attempts at each failed task; implies --fix. [default: 2]",
    )
    return fix(attempts(command))


def retry_failures(bench: "Bench", run: "Run", attempts: int | None, *, yes: bool) -> "Retried":
    """Under what is left of the run's caps. Whatever happens, `run` stands."""
    from skill_evals.cli import consent, progress
    from skill_evals.errors import SetupError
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
                consent.agree_to_experiment(bench, forecast, yes=yes)
            bench.ledger.max_trials = cap  # the run's own, or none if its plan was accepted
            with progress.showing(bench.tally):
                retrier.retry()
    except SetupError as error:
        bench.tally.note(error.message)
    retried = Retried(retrier.record(), retrier.spent())
    for note in note_lines(retried.spent):
        click.echo(note, err=True)
    return retried
