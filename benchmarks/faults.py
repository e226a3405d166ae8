"""Whether anything is lost to kills, a full disk, damaged files or failing requests:
python -m benchmarks.faults --rounds 200

Each round starts with an empty store, meets one fault and runs again. The suite has six trials on
`api`, each with a verifying command and a judged check; rounds that kill an agent run Claude Code
on two. The disk is a 64 MiB tmpfs in a mount namespace of its own. A file to cut is drawn from the
whole state folder, half of the time after a kill. Pauses before retries start at 5 ms. The seed
fixes the choices but not the timing of threads. The figures are in docs/evidence.md.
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
