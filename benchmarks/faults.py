"""Whether anything is lost to kills, a full disk, damaged files or failing requests:
python -m benchmarks.faults --rounds 200

The method is in docs/faults.md.
"""

import sys

import click

from skill_evals_tests.runner.faults.rounds import run_rounds


@click.command()
@click.option("--rounds", default=200, type=click.IntRange(min=1), show_default=True)
@click.option("--first", default=0, help="The first round's number, to play one again.")
@click.option("--seed", default=0)
def main(rounds: int, first: int, seed: int) -> None:
    sys.exit(run_rounds(rounds, first=first, seed=seed).returncode)


if __name__ == "__main__":
    main()
