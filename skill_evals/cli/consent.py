"""Shows what is about to be spent, and asks first where that is a lot."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from skill_evals.planning.outlook import Outlook
from skill_evals.reports import plans
from skill_evals.reports.runs import why_lost
from skill_evals.reports.suites import problem_lines
from skill_evals.reports.text import one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.selection import Selection

if TYPE_CHECKING:
    from skill_evals.features.experiment import Forecast

LARGE_TRIALS = 100
LARGE_COST = 10.0


def show_problems(selection: Selection) -> None:
    for line in problem_lines(selection.suites):
        click.echo(line, err=True)
    if bare := [suite.skill.name for suite in selection.suites if not suite.cases]:
        names = one_line(", ".join(bare), 400)
        click.echo(f"warning: no eval cases were found for {names}", err=True)
    for skill in (one for one in selection.unevaluated if one.lost):
        click.echo(f"warning: {one_line(skill.skill)}: {why_lost(skill)}", err=True)


def agree(bench: Bench, outlooks: Sequence[Outlook], *, yes: bool) -> bool:
    """Whether a person has accepted the plan. Exits if they turn it down."""
    waiting = [outlook for outlook in outlooks if outlook.at_most or not outlook.settled]
    if waiting:
        click.echo("\n".join(plans.plan_lines(waiting, bench.payers(waiting))) + "\n", err=True)
    most = plans.at_most(waiting)
    trials = sum(outlook.count("run") for outlook in most)
    return accepted(trials, sum(outlook.cost for outlook in most), yes=yes)


def agree_to_experiment(bench: Bench, forecast: "Forecast", *, yes: bool) -> None:
    """Where nobody has accepted the plan and no cap is set, the default cap applies."""
    from skill_evals.features.experiment import forecast_lines

    click.echo("\n".join(forecast_lines(forecast)) + "\n", err=True)
    if not accepted(forecast.trials, forecast.cost, yes=yes):
        bench.ledger.cap_by_default()


def accepted(trials: int, cost: float, *, yes: bool) -> bool:
    """Asks only at a terminal, and only about a large plan. Exits if it is turned down."""
    if yes:
        return True
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    if trials > LARGE_TRIALS or cost > LARGE_COST:
        if not click.confirm("Go ahead?", err=True):
            raise click.exceptions.Exit(130)
        return True
    return False
