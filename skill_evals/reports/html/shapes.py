"""The marks that leather lacks. They carry classes, and the style sheet colours them."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import leather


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
