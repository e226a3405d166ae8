"""A trace's events as the steps of a timeline, within a size."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from skill_evals.grading.exhibit import excerpt
from skill_evals.records import encode
from skill_evals.reports.text import printable
from skill_evals.traces import events as ev

LONGEST_STEP = 8000


@dataclass
class Step:
    kind: Literal["user", "assistant", "tool", "skill", "trouble", "gap"]
    label: str
    text: str = ""
    output: str = ""
    failure: str = ""

    @property
    def size(self) -> int:
        return 40 + len(self.label) + len(self.text) + len(self.output)


def shortened(text: str, size: int) -> str:
    return printable(excerpt(text, size))


def timeline(events: Iterable[ev.Event], size: int) -> list[Step]:
    """The first and the last steps that fit in about `size` characters, and what is left out."""
    each = min(LONGEST_STEP, max(400, size // 16))
    first: list[Step] = []
    last: deque[Step] = deque()
    waiting: dict[str, Step] = {}
    room, left_out = size // 2, 0
    for event in events:
        if isinstance(event, ev.ToolResult):
            if called := waiting.pop(event.id, None):
                called.output, called.failure = shortened(event.output, each), _failure(event)
                room -= len(called.output)
        elif step := _step(event, each):
            if isinstance(event, ev.ToolCall):
                waiting[event.id] = step
            (first if room > 0 else last).append(step)
            room -= step.size
        while len(last) > 1 and sum(step.size for step in last) > size // 2:
            last.popleft()
            left_out += 1
    gap = [Step("gap", f"{left_out:,} steps left out")] if left_out else []
    return [*first, *gap, *last]


def _step(event: ev.Event, size: int) -> Step | None:
    match event:
        case ev.Message() if event.text.strip():
            who = "Sub-agent" if event.subagent else "User" if event.role == "user" else "Agent"
            return Step(event.role, who, shortened(event.text, size))
        case ev.ToolCall():
            name = f"{event.name} (sub-agent)" if event.subagent else event.name
            arguments = (
                f"{key}: {value if isinstance(value, str) else encode(value).decode()}"
                for key, value in event.arguments.items()
            )
            text = event.command or "\n".join(sorted(arguments, key=len))
            return Step("tool", shortened(name, 200), shortened(text, size))
        case ev.SkillLoad(loaded=True):
            how = "Invoked" if event.explicit else "Loaded"
            return Step("skill", shortened(f"{how} the skill {event.name}", 200))
        case ev.SkillLoad():
            label = shortened(f"Could not load the skill {event.name}", 200)
            return Step("trouble", label, shortened(event.reason, size))
        case ev.Retry():
            return Step("trouble", "Waited to retry", event.cause)
    return None


def _failure(result: ev.ToolResult) -> str:
    if result.denied:
        return "denied"
    return f"exit {result.exit_code}" if result.exit_code else "failed" if result.failed else ""
