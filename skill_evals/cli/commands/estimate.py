"""`skill-evals estimate`."""

import json
from pathlib import Path
from typing import Any

import click

from skill_evals.cli import options, reviewing


@click.command()
@options.paths
@options.judge
@options.cases
@reviewing.max_cost
@options.sandbox
@options.as_json
def command(paths: tuple[Path, ...], globs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Guess triggers cheaply, from names and descriptions alone.

    The judge is asked once for each trigger, and no agent runs. An estimate is never recorded
    and never gates: this exits 0 whatever it finds, or 3 if the judge did not answer.

    \b
    Example:
      skill-evals estimate skills/triage
    """
    from skill_evals.cli import progress
    from skill_evals.features import estimate
    from skill_evals.features.estimate import CAVEAT, estimate_json, estimate_lines
    from skill_evals.reports.suites import problem_lines
    from skill_evals.reports.text import dollars
    from skill_evals.runner.bench import Bench
    from skill_evals.verdicts.gate import counted

    with Bench(options.project(paths, **flags)) as bench, progress.showing(bench.tally):
        suites = estimate.suites_to_estimate(bench, paths, globs)
        for line in problem_lines(suites):
            click.echo(line, err=True)
        sound = [suite for suite in suites if not suite.has_error]
        found = [estimate.estimate(bench, suite, globs) for suite in sound]
    calls, cost = bench.tally.judge_calls, bench.tally.cost
    if as_json:
        printed = {"estimates": list(map(estimate_json, found)), "judge_calls": calls, "cost": cost}
        click.echo(json.dumps(printed, indent=2))
    elif found:
        click.echo("\n".join(line for one in found for line in estimate_lines(one)))
        click.echo(f"\n{CAVEAT}\n{counted(calls, 'judge call')} ({dollars(cost)})")
    unanswered = any(guess.error for one in found for guess in one.guesses)
    raise click.exceptions.Exit(2 if len(sound) < len(suites) else 3 if unanswered else 0)
