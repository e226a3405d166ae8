"""What a trial may use up."""

import math

from msgspec.structs import asdict

from skill_evals.grading.base import CheckType, Evidence, Finding
from skill_evals.grading.calls import work


class Budget(CheckType, frozen=True):
    kind = "budget"
    short_form = "tokens"

    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    commands: int | None = None
    tool_calls: int | None = None

    def __post_init__(self) -> None:
        if not self.limits:
            raise ValueError(f"give at least one of {', '.join(asdict(self))}")
        if not all(0 <= limit < math.inf for limit in self.limits.values()):
            raise ValueError("a limit must be a number, 0 or more")

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name, limit in asdict(self).items() if limit is not None}

    def describe(self) -> str:
        return "at most " + ", ".join(_amount(*each) for each in self.limits.items())

    def grade(self, evidence: Evidence) -> Finding:
        used = self._used(evidence)
        over, within, unknown = [], [], []
        for name, limit in self.limits.items():
            if (amount := used[name]) is None:
                unknown.append(name)
            elif amount > limit:
                over.append(f"{_amount(name, amount)}, over the limit of {_amount(name, limit)}")
            else:
                within.append(_amount(name, amount))
        if over:
            return Finding(False, "; ".join(over))
        if unknown:
            return Finding(None, f"this target did not report {' or '.join(unknown)}")
        return Finding(True, ", ".join(within))

    def _used(self, evidence: Evidence) -> dict[str, float | None]:
        commands = tool_calls = 0
        if self.commands is not None or self.tool_calls is not None:
            for _, call, denied, _ in work(evidence):
                tool_calls += not denied
                commands += not denied and call.command is not None
        trace = evidence.trace
        return {
            "tokens": trace.tokens.total if trace.tokens else None,
            "cost": evidence.cost,
            "seconds": trace.seconds,
            "commands": commands,
            "tool_calls": tool_calls,
        }


def _amount(name: str, value: float) -> str:
    number = f"{value:,.{6 if name == 'cost' else 2}f}".rstrip("0").rstrip(".")
    unit = name.replace("_", " ")
    return f"${number}" if name == "cost" else f"{number} {unit[:-1] if value == 1 else unit}"
