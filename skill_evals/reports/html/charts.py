"""Charts as inline SVG, drawn by leather. They hold numbers only, never anyone's text."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

import leather
from markupsafe import Markup

from skill_evals.records import ARMS
from skill_evals.reports.html.shapes import Link, Point, Points
from skill_evals.reports.terminal_text import interval, points
from skill_evals.verdicts import scores
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.measurement import TrialResult

# About a phone's width, so that no screen shrinks the labels.
WIDTH, HEIGHT = 380, 250
_LIFT_TICKS = (-100, -50, 0, 50, 100)


class CostChart(NamedTuple):
    """`targets` are numbered in the chart from 1, where there are several."""

    svg: Markup
    in_tokens: bool
    targets: list[str]


def lift_chart(evaluation: Evaluation) -> Markup | None:
    """On the same scale for every evaluation."""
    lift = evaluation.lift
    if lift is None:
        return None
    chart = leather.Chart()
    chart.add_x_scale(-100, 100)
    chart.set_x_axis(_axis(lambda value: points(value / 100), _LIFT_TICKS))
    chart.set_y_scale(leather.Ordinal([1]))
    chart.set_y_axis(_axis(lambda _: ""))
    ends = lift.low * 100, lift.high * 100
    _add(chart, [Point(lift.estimate * 100, 1, str(evaluation.verdict), 7, x_interval=ends)])
    return _svg(chart, f"Lift: {interval(lift, ' points')}", height=92)


def history_chart(versions: Sequence[Evaluation]) -> Markup | None:
    """Numbered from 1, the oldest first. A run of only some cases would look like a change."""
    drawn = [
        Point(
            n, lift.estimate * 100, str(one.verdict), y_interval=(lift.low * 100, lift.high * 100)
        )
        for n, one in enumerate(versions, 1)
        if (lift := one.lift) and not one.measurement.partial
    ]
    if len(drawn) < 2:
        return None
    chart = leather.Chart()
    chart.set_x_scale(leather.Ordinal(range(1, len(versions) + 1)))
    chart.set_x_axis(_axis(lambda value: f"{value:.0f}"))
    chart.add_y_scale(-100, 100)
    chart.set_y_axis(_axis(lambda value: points(value / 100), _LIFT_TICKS))
    chart.add_series(leather.Series(drawn), Link())
    _add(chart, drawn)
    return _svg(chart, "The lift of each version, with its interval. The table has the figures.")


def cost_chart(evaluation: Evaluation, on_all_targets: Sequence[Evaluation]) -> CostChart | None:
    """In tokens where this target is free, or its price unknown."""
    in_tokens = not all(evaluation.arm(arm).cost for arm in ARMS)
    means = {one.target: pair for one in on_all_targets if (pair := _means(one, in_tokens))}
    if evaluation.target not in means:
        return None
    chart = leather.Chart()
    drawn = _cases(evaluation, in_tokens) if len(means) == 1 else []
    for number, (target, pair) in enumerate(means.items(), 1):
        chart.add_series(leather.Series(pair), Link())
        faint = "" if target == evaluation.target else " faint"
        label = str(number) if len(means) > 1 else ""
        drawn += [point._replace(classes=point.classes + faint, label=label) for point in pair]
    scale = leather.Linear(0, max(point.x for point in drawn) * 1.02)
    ticks = scale.ticks()
    chart.set_x_scale(scale)
    chart.set_x_axis(_axis(_tokens if in_tokens else _dollars, ticks[:: 1 + len(ticks) // 7]))
    chart.add_y_scale(0, 100)
    chart.set_y_axis(_axis("{:.0f}%".format, (0, 25, 50, 75, 100)))
    _add(chart, drawn)
    label = f"Score against {'tokens' if in_tokens else 'cost'}, with and without the skill"
    return CostChart(_svg(chart, label), in_tokens, list(means))


def _means(evaluation: Evaluation, in_tokens: bool) -> list[Point]:
    pair = []
    for arm in ARMS:
        summary = evaluation.arm(arm)
        spent = summary.tokens if in_tokens else summary.cost
        if spent is None or summary.score is None:
            return []
        pair.append(Point(spent, summary.score * 100, arm, 7))
    return pair


def _cases(evaluation: Evaluation, in_tokens: bool) -> list[Point]:
    def spent(trial: TrialResult) -> float | None:
        return (trial.tokens.total if trial.tokens else None) if in_tokens else trial.cost

    return [
        Point(fmean(known), fmean(scores.case_scores(case, arm)) * 100, f"{arm} faint", 3.5)
        for case in scores.paired_tasks(evaluation.measurement)
        for arm in ARMS
        if (known := scores.known(spent(t) for t in case.arm(arm) if t.status == "done"))
    ]


def _dollars(amount: float) -> str:
    return f"${amount:.9f}".rstrip("0").rstrip(".")


def _tokens(count: float) -> str:
    size, unit = (1e6, "M") if count >= 1e6 else (1e3, "k") if count >= 1e3 else (1, "")
    return f"{count / size:g}{unit}"


def _axis(words: Callable[[float], str], ticks: Sequence[float] | None = None) -> leather.Axis:
    return leather.Axis(ticks, lambda value, index, count: words(float(value)))


def _add(chart: leather.Chart, drawn: Sequence[Point]) -> None:
    chart.add_series(leather.Series(drawn), Points())


def _svg(chart: leather.Chart, label: str, height: int = HEIGHT) -> Markup:
    # The view leaves out most of leather's margin above and below.
    view = f"0 12 {WIDTH} {height - 24}"
    root = Element("svg", {"class": "chart", "viewBox": view, "role": "img", "aria-label": label})
    root.append(chart.to_svg_group(WIDTH, height))
    return Markup(tostring(root, encoding="unicode"))
