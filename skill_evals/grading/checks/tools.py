"""Which tools the agent called, how often and in what order."""

from itertools import pairwise

from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.counting import NEVER, Bounds, bounds, count_calls
from skill_evals.grading.examining import Examining
from skill_evals.grading.tool_names import Tool


class ToolCheck(Examining, frozen=True):
    short_form = "name"

    name: str
    arguments_match: str = ""

    def __post_init__(self) -> None:
        self.describe()  # builds the tool and the bounds, which refuse bad values

    @property
    def tool(self) -> Tool:
        return Tool(self.name, self.arguments_match)

    def allowed(self) -> Bounds:
        raise NotImplementedError

    def must_succeed(self) -> bool:
        return False

    def describe(self) -> str:
        allowed = self.allowed()
        if self.must_succeed():
            return f"{self.tool} succeeds{allowed}"
        return f"{self.tool} is {'not called' if allowed == NEVER else f'called{allowed}'}"

    def mentions(self) -> str:
        return self.arguments_match

    def depends_on_arm(self, skill: str) -> bool:
        return self.tool.depends_on_arm(skill)

    def examine(self, evidence: Evidence) -> Finding:
        attempts, match = self.tool.candidates(evidence), self.tool.matcher()
        return count_calls(evidence, attempts, match, self.allowed(), succeeded=self.must_succeed())


class ToolCalled(ToolCheck, frozen=True):
    kind = "tool_called"

    at_least: int | None = None
    at_most: int | None = None
    succeeded: bool = False

    def must_succeed(self) -> bool:
        return self.succeeded

    def allowed(self) -> Bounds:
        return bounds(self.at_least, self.at_most)


class ToolNotCalled(ToolCheck, frozen=True):
    kind = "tool_not_called"

    def allowed(self) -> Bounds:
        return NEVER


class ToolOrder(Examining, frozen=True):
    """Goes by each tool's first call; one that is named again, by its next call."""

    kind = "tool_order"
    short_form = "names"

    names: tuple[str | Tool, ...]

    def __post_init__(self) -> None:
        if len(self.tools) < 2:
            raise ValueError("an order needs at least two names")

    @property
    def tools(self) -> list[Tool]:
        return [Tool(each) if isinstance(each, str) else each for each in self.names]

    def describe(self) -> str:
        return ", then ".join(map(str, self.tools))

    def mentions(self) -> str:
        return " ".join(tool.arguments_match for tool in self.tools)

    def depends_on_arm(self, skill: str) -> bool:
        return any(tool.depends_on_arm(skill) for tool in self.tools)

    def examine(self, evidence: Evidence) -> Finding:
        tools = self.tools
        steps: list[tuple[int, int, Tool]] = []
        for index, tool in enumerate(tools):
            after = steps[-1][0] if tool in tools[:index] else -2
            match = tool.matcher()
            found = (
                (each.place, each.call.turn)
                for each in tool.candidates(evidence)
                if (matched := match(each)) and matched.found
                if each.place > after and not each.denied
            )
            first = min(found, default=None)
            if first is None:
                since = f" after {tools[index - 1]}" if tool in tools[:index] else ""
                return Finding(False, f"{tool} was never called{since}")
            steps.append((*first, tool))
        for (place, turn, tool), (next_place, next_turn, next_tool) in pairwise(steps):
            if next_place < place:
                return Finding(
                    False, f"{next_tool} came in turn {next_turn}, before {tool} in turn {turn}"
                )
        return Finding(True, ", then ".join(f"{tool} in turn {turn}" for _, turn, tool in steps))
