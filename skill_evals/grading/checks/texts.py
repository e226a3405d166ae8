"""What the agent said at the end, and patterns anywhere in its trace."""

from collections.abc import Iterator
from io import StringIO

from skill_evals.grading import calls, matching
from skill_evals.grading.arm_dependence import names_skill_folder
from skill_evals.grading.base import Evidence, Examining, Finding
from skill_evals.grading.matching import answer_text, check_text, find_text, near_miss, normal_form
from skill_evals.grading.skill_text import with_outputs_of_work
from skill_evals.grading.wording import line_at, quoted, times
from skill_evals.patterns import lazy
from skill_evals.traces.events import Finished, Message, ToolCall, ToolResult

_SKILL_TOOL = lazy(r'"skill\\?"|\bSkill\b|\\bSkill')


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


class AnswerMatches(matching.PatternCheck, frozen=True):
    kind = "answer_matches"
    subject = "the answer"

    def examine(self, evidence: Evidence) -> Finding:
        answer = answer_text(evidence)
        found = list(matching.positions(self.pattern, answer))
        passed = self.holds(len(found))
        if found:
            return Finding(passed, f"matches {times(len(found))}; {line_at(answer, found[0])}")
        hint = matching.flag_hint(self.pattern, answer) or f": {quoted(answer)}"
        return Finding(passed, f"the pattern does not match the answer{hint}")


class TraceMatches(matching.PatternCheck, frozen=True):
    kind = "trace_matches"
    subject = "the trace"

    def mentions(self) -> str:
        return self.pattern

    def depends_on_arm(self, skill: str) -> bool:
        names_tool = bool(_SKILL_TOOL.search(self.pattern))
        return names_tool or names_skill_folder(self.pattern, skill)

    def examine(self, evidence: Evidence) -> Finding:
        count, first = 0, ""
        for where, text in _passages(evidence, evidence.is_about_subject(self.depends_on_arm)):
            for position in matching.positions(self.pattern, text):
                count += 1
                first = first or f"{where}, {line_at(text, position)}"
                if self.count is None:
                    return Finding(not self.negate, first)
        found = f"matches {times(count)}; {first}" if count else "nothing in the trace matches"
        return calls.if_trace_is_whole(evidence, self.holds(count), found)


def _passages(evidence: Evidence, with_loads: bool) -> Iterator[tuple[str, str]]:
    """Without the user's words and the skill's text, which would match whatever the agent did."""
    loads = calls.load_calls(evidence)
    said, questions = "", set()
    for event, is_about_skill in with_outputs_of_work(evidence):
        if isinstance(event, ToolCall):
            questions |= {event.id} if event.kind == "question" else set()
            work = None if is_about_skill else calls.without_load(event, loads)
            if call := event if with_loads else work:
                yield (
                    f"a call in turn {call.turn}",
                    f"{call.name} {call.command or calls.arguments_text(call)}",
                )
        elif isinstance(event, ToolResult) and not (is_about_skill or event.id in questions):
            yield "a tool's output", normal_form(event.output)
        elif isinstance(event, Message) and event.role == "assistant":
            said = event.text
            yield "a message", normal_form(said)
        elif isinstance(event, Finished) and event.answer.strip() not in ("", said.strip()):
            yield "the answer", normal_form(event.answer)
