"""What a file says."""

from collections.abc import Callable

from skill_evals.grading import patterns
from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.examining import Examining, UndecidedError
from skill_evals.grading.texts import check_text, find_text, near_miss
from skill_evals.grading.wording import line_at, listed, quoted
from skill_evals.grading.workspace import finished_files, open_text, read_text, selector
from skill_evals.store.trees import Entry


class FileContains(Examining, frozen=True):
    kind = "file_contains"

    path: str
    text: str
    ignore_case: bool = False
    negate: bool = False

    def __post_init__(self) -> None:
        selector(self.path)
        check_text(self.text)

    def describe(self) -> str:
        return (
            f"{self.path} {'does not contain' if self.negate else 'contains'} {quoted(self.text)}"
        )

    def examine(self, evidence: Evidence) -> Finding:
        def find(path: str, entry: Entry) -> str | None:
            with open_text(evidence, path, entry) as stream:
                return find_text(self.text, stream, self.ignore_case)

        files = finished_files(evidence, self.path)
        if place := _first_place(files, find):
            return Finding(not self.negate, place)
        with open_text(evidence, *next(iter(files.items()))) as stream:
            hint = "" if self.negate else near_miss(self.text, stream)
        return Finding(self.negate, f"{quoted(self.text)} is not in {listed(list(files))}{hint}")


class FileMatches(Examining, frozen=True):
    kind = "file_matches"

    path: str
    pattern: str
    negate: bool = False

    def __post_init__(self) -> None:
        selector(self.path)
        patterns.compiled(self.pattern)

    def describe(self) -> str:
        return f"{self.path} {patterns.expectation(self.pattern, self.negate)}"

    def examine(self, evidence: Evidence) -> Finding:
        def find(path: str, entry: Entry) -> str | None:
            text = read_text(evidence, path, entry)
            position = patterns.first_position(self.pattern, text)
            return None if position is None else line_at(text, position)

        files = finished_files(evidence, self.path)
        if place := _first_place(files, find):
            return Finding(not self.negate, place)
        hint = patterns.flag_hint(self.pattern, read_text(evidence, *next(iter(files.items()))))
        return Finding(self.negate, f"the pattern does not match {listed(list(files))}{hint}")


def _first_place(files: dict[str, Entry], find: Callable[[str, Entry], str | None]) -> str | None:
    """A file that cannot be searched matters only where no other settles the check."""
    doubts = []
    for path, entry in files.items():
        try:
            if line := find(path, entry):
                return f"{path}, {line}"
        except UndecidedError as doubt:
            if isinstance(doubt.__cause__, TimeoutError):
                raise
            doubts.append(doubt)
    if doubts:
        raise doubts[0]
    return None
