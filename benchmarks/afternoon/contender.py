"""What every contender does: write the work in its own format, and take each step."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from pathlib import Path

from benchmarks.afternoon.work import Outcome, Work
from benchmarks.timing import Cost, timed


class Contender(ABC):
    name: str

    def __init__(self, root: Path, env: dict[str, str]) -> None:
        self.root, self.env = root, env
        # Only commands are timed: writing the work and reading the results are not.
        self.costs: list[Cost] = []

    @abstractmethod
    def write(self, work: Work) -> None: ...

    @abstractmethod
    def take(self, step: str, work: Work) -> Iterable[Outcome]:
        """The trials that the step's commands reported on, run in the tool's cheapest way."""

    def command(self, *argv: object, statuses: Collection[int] = (0,)) -> str:
        cost, printed = timed(argv, self.root, self.env, statuses)
        self.costs.append(cost)
        return printed

    def write_file(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
