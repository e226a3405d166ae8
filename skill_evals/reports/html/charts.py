"""Charts as inline SVG, drawn by leather. They hold numbers only, never anyone's text."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, tostring

import leather
from markupsafe import Markup

from skill_evals.cases.nouns import nouns
from skill_evals.records import ARMS
from skill_evals.reports.text import interval, points
from skill_evals.verdicts import scores
from skill_evals.verdicts.evaluation import Evaluation
from skill_evals.verdicts.measurement import TrialResult

# About a phone's width, so that no screen shrinks the labels.
WIDTH, HEIGHT = 380, 250
_LIFT_TICKS = (-100, -50, 0, 50, 100)


class Point(NamedTuple):
    """A circle, or for the arm without the skill a square, with any interval around it."""

    x: float
    y: float
    classes: str
    radius: float = 5.5
    label: str = ""
    x_interval: tuple[float, float] | None = None
    y_interval: tuple[float, float] | None = None


class Points(leather.Shape):  # type: ignore[misc]
    def validate_series(self, series: Any) -> None:
        """Every row is a Point."""

    def legend_to_svg(self, series: Any, palette: Any) -> list[Element]:
        return []

    def to_svg(
        self, width: float, height: float, x_scale: Any, y_scale: Any, series: Any, palette: Any
    ) -> Element:
        def at(x: float, y: float) -> tuple[float, float]:
            return float(x_scale.project(x, 0, width)), float(y_scale.project(y, height, 0))

        def parts(point: Point) -> Iterator[Element]:
            (x, y), r = at(point.x, point.y), point.radius
            ends = [at(end, point.y) for end in point.x_interval or ()]
            ends += [at(point.x, end) for end in point.y_interval or ()]
            if ends:
                (x1, y1), (x2, y2) = ends
                yield _element("line", x1=x1, y1=y1, x2=x2, y2=y2)
            if "without_skill" in point.classes:
                yield _element("rect", x=x - r * 0.9, y=y - r * 0.9, width=r * 1.8, height=r * 1.8)
            else:
                yield _element("circle", cx=x, cy=y, r=r)
            if point.label:
                label = _element("text", x=x + r + 3, y=y - r)
                label.text = point.label
                yield label

        drawn = Element("g")
        for datum in series.data():
            group = Element("g", {"class": f"point {datum.row.classes}"})
            group.extend(parts(datum.row))
            drawn.append(group)
        return drawn


class Link(leather.Line):  # type: ignore[misc]
    """A line whose legend is on the page."""

    def legend_to_svg(self, series: Any, palette: Any) -> list[Element]:
        return []


def _element(tag: str, **numbers: float) -> Element:
    return Element(tag, {name: f"{number:.1f}" for name, number in numbers.items()})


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
    subject = nouns(evaluation.measurement).the
    label = f"Score against {'tokens' if in_tokens else 'cost'}, with and without {subject}"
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
