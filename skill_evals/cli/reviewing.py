"""What the commands that look at stored results share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from skill_evals.cli import completion, options

if TYPE_CHECKING:
    from skill_evals.runner.bench import Bench
    from skill_evals.settings import Project
    from skill_evals.verdicts.history import Recorded

targets = click.option(
    "--target",
    "only",
    multiple=True,
    metavar="T[,T...]",
    shell_complete=completion.targets,
    help="Only the results on these targets. A harness stands for all its models.",
)
max_cost = click.option("--max-cost", type=float, metavar="USD", help="Ask nothing past this cost.")


def judge(meaning: str) -> Callable[[options.F], options.F]:
    return click.option("--judge", metavar="T", shell_complete=completion.targets, help=meaning)


def model_flags(command: options.F) -> options.F:
    """Pass them on to `options.project`."""
    asked = judge("The model to ask. [default: the trial's own provider's]")
    return asked(max_cost(options.sandbox(command)))


def warn_of_edits(project: "Project", results: Sequence["Recorded"]) -> None:
    """Else the last verdict is taken for that of the files as they are now."""
    from skill_evals.features.review.inspection import edit_warnings

    for line in edit_warnings(project, [result.evaluation.measurement for result in results]):
        click.echo(line, err=True)


@contextmanager
def asking(project: "Project") -> Iterator["Bench"]:
    """Afterwards, says what the questions cost and why any went unanswered."""
    from skill_evals.cli import progress
    from skill_evals.reports.text import dollars, one_line
    from skill_evals.runner.bench import Bench
    from skill_evals.verdicts.gate import counted

    with Bench(project) as bench, progress.showing(bench.tally):
        yield bench
    for note in bench.tally.notes:
        click.echo(f"note: {one_line(note, 1000)}", err=True)
    if calls := bench.tally.judge_calls:
        click.echo(f"{counted(calls, 'question')} asked ({dollars(bench.tally.cost)})", err=True)
