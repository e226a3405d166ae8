"""The comparison across targets in words. The terminal and the report share them."""

from collections.abc import Iterator, Sequence

from skill_evals.reports.text import case_names, columns, dollars, one_line, percent, points
from skill_evals.verdicts.across_targets import AcrossTargets, Cell, Contrast, least_costly
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.statistics import Interval

# All the pairs of two targets.
_MOST_PAIRS = 6


def across_lines(found: AcrossTargets) -> list[str]:
    shown = sorted(found.contrasts, key=lambda one: (one.first > 0, not one.differs))
    shown = shown[: max(_MOST_PAIRS, len(found.cells) - 1)]
    pairs = columns(pair_rows(found, shown))
    if more := len(found.contrasts) - len(shown):
        pairs.append(f"and {more} more; `report` and --json have all")
    body = [*conclusions(found), "", *columns(cell_rows(found), right=(1, 2, 3)), "", *pairs]
    return [title(found), *(line and f"  {line}" for line in body)]


def title(found: AcrossTargets) -> str:
    return f"{one_line(found.skill)} across targets, on {counted(len(found.tasks), 'task')}"


def conclusions(found: AcrossTargets) -> Iterator[str]:
    if any(cell.score for cell in found.cells):
        yield from _choices(found)
    else:
        yield "every set-up scores 0: read a trial before paying for more repeats"
    if found.targets_left_out:
        names = one_line(", ".join(found.targets_left_out))
        yield f"left out, since incomplete or on another version of the harness: {names}"
    if found.tasks_left_out:
        yield f"left out, since not graded alike everywhere: {case_names(found.tasks_left_out)}"


def _choices(found: AcrossTargets) -> Iterator[str]:
    unpriced = [_name(cell) for cell in found.cells if cell.is_good_enough and cell.cost is None]
    if found.cheapest is not None:
        cell = found.cells[found.cheapest]
        yield f"cheapest within 10 points of the best: {_name(cell)}, {dollars(cell.cost)} a trial"
    elif level := least_costly(found.cells, found.contrasts):
        names = ", ".join(_name(found.cells[place]) for place in level)
        yield f"within 10 points of the best, and none shown to be the cheapest: {names}"
    elif not unpriced:
        yield "no set-up is shown to be within 10 points of the best: add tasks, or raise --runs"
    if unpriced:
        yield f"within 10 points of the best, at an unknown cost: {', '.join(unpriced)}"


def cell_rows(found: AcrossTargets) -> list[list[str]]:
    rows = (
        [_name(cell), percent(cell.score), dollars(cell.cost), _loss(cell)] for cell in found.cells
    )
    return [["", "score", "cost a trial", "below the best by at most"], *rows]


def pair_rows(found: AcrossTargets, contrasts: Sequence[Contrast] = ()) -> list[list[str]]:
    rows = (
        [
            _name(found.cells[one.first]),
            _name(found.cells[one.second]),
            _range(one.score, ""),
            _range(one.cost, "%") if one.cost else "-",
        ]
        for one in contrasts or found.contrasts
    )
    return [["", "against", "points (95% for all pairs)", "cost"], *rows]


def _name(cell: Cell) -> str:
    return f"{one_line(cell.target, 60)} {cell.arm.removesuffix('_skill')}"


def _loss(cell: Cell) -> str:
    """Rounded away from the 10 points that decide, so that the figure and the sentence agree."""
    size = round(cell.largest_loss * 100)
    return counted(min(size, 9) if cell.is_good_enough else size, "point")


def _range(found: Interval, unit: str) -> str:
    return f"{points(found.estimate)}{unit} ({points(found.low)} to {points(found.high)})"
