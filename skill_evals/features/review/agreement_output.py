"""A judge's agreement with the truth, for the terminal and as JSON."""

from collections.abc import Mapping
from typing import Any

import msgspec

from skill_evals.features.review.agreement import Agreement
from skill_evals.reports.terminal_text import UNKNOWN, columns, one_line, percent


def agreement_lines(rows: Mapping[str, Agreement]) -> list[str]:
    header = ["", "agree", "95% interval", "kappa", "false passes", "false fails", "unanswered"]
    cells = [[one_line(name), *_cells(found)] for name, found in rows.items()]
    return columns([header, *cells], right=range(1, len(header)))


def agreement_json(found: Agreement) -> dict[str, Any]:
    figures = {"agreement": msgspec.to_builtins(found.share), "kappa": found.kappa}
    return figures | msgspec.structs.asdict(found)


def _cells(found: Agreement) -> list[str]:
    share = found.share
    return [
        f"{found.agreed}/{found.answered}, {percent(share.estimate)}" if share else UNKNOWN,
        f"{percent(share.low)} to {percent(share.high)}" if share else UNKNOWN,
        "undefined" if found.kappa is None else f"{found.kappa:.2f}",
        f"{found.false_passes}/{found.should_fail}",
        f"{found.false_fails}/{found.should_pass}",
        str(found.unanswered),
    ]
