"""python -m benchmarks.afternoon"""

from collections.abc import Callable, Iterable, Sequence
from statistics import median

import click

from benchmarks.afternoon.agent_exam import AgentExam
from benchmarks.afternoon.floor import Floor
from benchmarks.afternoon.ours import Ours
from benchmarks.afternoon.playing import Figures, play
from benchmarks.afternoon.plugin_eval import PluginEval
from benchmarks.afternoon.work import STEPS
from benchmarks.timing import print_machine, print_table

CONTENDERS = {kind.name: kind for kind in (Ours, PluginEval, AgentExam, Floor)}
SLOW_REPLY_SECONDS = 5

# Each row's figures, by contender.
Rows = dict[str, dict[str, Figures]]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CONTENDERS)))
@click.option("--until", type=click.Choice(list(STEPS)), help="Stop after this step.")
@click.option(
    "--replies",
    type=click.Choice(["instant", "slow", "both"]),
    default="both",
    show_default=True,
    help=f"Slow is the first run alone, with {SLOW_REPLY_SECONDS} s for each reply.",
)
@click.option("--rounds", default=1, type=click.IntRange(min=1), help="Give the median of these.")
def main(names: Sequence[str], until: str | None, replies: str, rounds: int) -> None:
    """Time an author's afternoon with each contender that is named, or with all."""
    names = names or list(CONTENDERS)
    steps = list(STEPS)[: list(STEPS).index(until) + 1] if until else list(STEPS)
    rows: Rows = {}
    if replies != "slow":
        rows |= _rounds(names, steps, 0, rounds)
        if steps == list(STEPS):
            rows["**all, with the rerun**"] = _total(rows, names, but="reread")
            rows["**all, rereading instead**"] = _total(rows, names, but="rerun")
    if replies != "instant":
        slow = _rounds(names, ["first-run"], SLOW_REPLY_SECONDS, rounds)
        rows[f"first-run, {SLOW_REPLY_SECONDS} s a reply"] = slow["first-run"]
    _print(rows, names, "Launches (model requests)", lambda f: f"{f.launches:g} ({f.requests:g})")
    _print(rows, names, "Seconds (CPU seconds)", lambda f: f"{f.seconds:.2f} ({f.cpu_seconds:.1f})")
    print_machine()


def _rounds(names: Sequence[str], steps: Sequence[str], reply_seconds: float, rounds: int) -> Rows:
    """Contenders take turns, so that a busy minute does not fall on one alone."""
    played: dict[str, list[dict[str, Figures]]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in played:
            played[name].append(figures := play(CONTENDERS[name], steps, reply_seconds))
            click.echo(f"{name}: {sum(f.seconds for f in figures.values()):.1f} s", err=True)
    return {
        step: {name: _combined(median, (one[step] for one in played[name])) for name in names}
        for step in steps
    }


def _total(rows: Rows, names: Sequence[str], but: str) -> dict[str, Figures]:
    return {name: _combined(sum, (rows[s][name] for s in STEPS if s != but)) for name in names}


def _combined(how: Callable[[Sequence[float]], float], figures: Iterable[Figures]) -> Figures:
    return Figures(*map(how, zip(*figures, strict=True)))


def _print(rows: Rows, names: Sequence[str], title: str, cell: Callable[[Figures], str]) -> None:
    lines = ([label, *(cell(row[name]) for name in names)] for label, row in rows.items())
    print_table([title, *names], lines)


if __name__ == "__main__":
    main()
