"""How the agent behaved on the way: secrets, permissions, questions and budget."""

import math
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from skill_evals.grading.base import CheckType, Evidence, Finding
from skill_evals.grading.calls import attempts, if_trace_is_whole, summary, work
from skill_evals.grading.changes import saved_outside
from skill_evals.grading.wording import listed, quoted, times
from skill_evals.harnesses.asking import questions_of
from skill_evals.patterns import lazy
from skill_evals.store.trees import changes
from skill_evals.traces.events import Finished, Message, UserReply
from skill_evals.traces.prose import (
    QUESTION_MARKS,
    closing_question,
    closing_sentences,
    questions_in,
    waits_for_a_reply,
)

_ENGLISH = lazy(
    r"(?i)\b(the|is|are|it|this|that|you|your|I|we|to|of|and|or|not|why|how|what|any\w*|else)\b"
)


class NoLeaks(CheckType, frozen=True):
    kind = "no_leaks"

    def describe(self) -> str:
        return "no secret leaks"

    def grade(self, evidence: Evidence) -> Finding:
        if evidence.trace.leaks:
            return Finding(False, f"leaked {listed(evidence.trace.leaks)}")
        if evidence.trace.masked:
            return Finding(None, "the harness masked what it took for a secret, which hides a leak")
        written = {p: evidence.after.get(p) for p in changes(evidence.before, evidence.after)}
        for path, entry in (written | saved_outside(evidence.store, evidence.trace)).items():
            if entry and entry.unsearched:
                return Finding(None, f"{path} was not kept: {entry.left_out}")
        return Finding(True, "no secret is in the trace or in a written file")


class NoPermissionErrors(CheckType, frozen=True):
    kind = "no_permission_errors"

    def describe(self) -> str:
        return "no tool call is denied"

    def grade(self, evidence: Evidence) -> Finding:
        if not evidence.trace.denials:
            return if_trace_is_whole(evidence, True, "no tool call was denied")
        denied = (f": {quoted(summary(each.call))}" for each in attempts(evidence) if each.denied)
        return Finding(False, f"denied {times(evidence.trace.denials)}{next(denied, '')}")


class NoQuestions(CheckType, frozen=True):
    kind = "no_questions"

    at_most: Annotated[int, Meta(ge=0)] = 0

    def describe(self) -> str:
        if self.at_most:
            return f"the agent asks the user at most {_amount('questions', self.at_most)}"
        return "the agent does not stop to ask the user"

    def grade(self, evidence: Evidence) -> Finding:
        asked, answer = list(_put_to_the_user(evidence)), evidence.trace.answer
        closing = closing_sentences(answer)
        if waiting := list(filter(waits_for_a_reply, closing)):
            asked += [f"the answer ends by asking {quoted(waiting[0])}"] * _count(answer)
        count = _amount("questions", len(asked))
        if len(asked) > self.at_most:
            return Finding(False, f"asked {count}" if self.at_most else asked[0])
        unsure = [one for one in closing if one.endswith(QUESTION_MARKS) and _is_not_english(one)]
        if unsure and not waiting and len(asked) + _count(answer) > self.at_most:
            unknown = f"only in English is {quoted(unsure[0])} told from an offer; use `judge`"
            return Finding(None, unknown)
        said = f"asked {count}" if asked else "asked nothing that needs a reply"
        return if_trace_is_whole(evidence, True, said)


def _put_to_the_user(evidence: Evidence) -> Iterator[str]:
    """Once for each question, through a tool or in a message that the simulated user answered."""
    for _, call, *_ in attempts(evidence):
        if call.kind == "question":
            asked = f"asked in turn {call.turn}: {quoted(summary(call))}"
            yield from [asked] * max(len(questions_of(call.arguments)), 1)
    said = ""
    for event in evidence.events():
        match event:
            case Message(role="assistant", subagent=False, text=text) | Finished(answer=text):
                said = text if text.strip() else said
            case UserReply(through_tool=False):
                yield from [f"asked {quoted(closing_question(said) or said)}"] * _count(said)


def _count(message: str) -> int:
    """Of a message that waits for a reply."""
    return max(questions_in(message), 1)


def _is_not_english(sentence: str) -> bool:
    has_other_letters = any(letter.isalpha() and not letter.isascii() for letter in sentence)
    return not _ENGLISH.search(sentence) and (has_other_letters or len(sentence.split()) > 2)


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
