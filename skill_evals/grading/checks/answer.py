"""What the agent said at the end."""

from io import StringIO

from skill_evals.grading import patterns
from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.examining import Examining
from skill_evals.grading.texts import answer_text, check_text, find_text, near_miss
from skill_evals.grading.wording import line_at, quoted, times


class AnswerContains(Examining, frozen=True):
    kind = "answer_contains"
    short_form = "text"

    text: str
    ignore_case: bool = False
    negate: bool = False

    def __post_init__(self) -> None:
        check_text(self.text)

    def describe(self) -> str:
        return f"the answer {'does not contain' if self.negate else 'contains'} {quoted(self.text)}"

    def examine(self, evidence: Evidence) -> Finding:
        answer = answer_text(evidence)
        if line := find_text(self.text, StringIO(answer), self.ignore_case):
            return Finding(not self.negate, f"the answer, {line}")
        hint = near_miss(self.text, StringIO(answer)) or f": {quoted(answer)}"
        return Finding(self.negate, f"{quoted(self.text)} is not in the answer{hint}")


class AnswerMatches(patterns.PatternCheck, frozen=True):
    kind = "answer_matches"
    subject = "the answer"

    def examine(self, evidence: Evidence) -> Finding:
        answer = answer_text(evidence)
        found = list(patterns.positions(self.pattern, answer))
        passed = self.holds(len(found))
        if found:
            return Finding(passed, f"matches {times(len(found))}; {line_at(answer, found[0])}")
        hint = patterns.flag_hint(self.pattern, answer) or f": {quoted(answer)}"
        return Finding(passed, f"the pattern does not match the answer{hint}")
