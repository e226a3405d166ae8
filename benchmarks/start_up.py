"""How long the commands that run nothing take on one skill: python -m benchmarks.start_up"""

import tempfile
from pathlib import Path

import click

from benchmarks.timing import (
    SKILL_EVALS,
    clean_environment,
    median,
    print_machine,
    print_table,
    timed,
)
from skill_evals_tests.author import JUDGED, NEGATIVE, POSITIVE, TASK, Author
from skill_evals_tests.scripted import ScriptedModel

COMMANDS = ("--help", "list", "lint")


@click.command()
@click.option("--rounds", default=11, type=click.IntRange(min=1), show_default=True)
def main(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as model:
        env = clean_environment(Path(scratch), model)
        author = Author(Path(scratch, "project"), model)
        author.skill([TASK, JUDGED, POSITIVE, NEGATIVE])
        costs = [
            median(timed([SKILL_EVALS, command], author.root, env)[0] for _ in range(rounds))
            for command in COMMANDS
        ]
    print_table([f"`{c}`" for c in COMMANDS], [[f"{cost.seconds:.2f} s" for cost in costs]])
    print_machine()


if __name__ == "__main__":
    main()
