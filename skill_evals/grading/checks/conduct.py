"""How the agent behaved on the way: secrets, permissions, questions and budget."""

import math
import re

from msgspec.structs import asdict

from skill_evals.grading.base import CheckType, Evidence, Finding
from skill_evals.grading.calls import attempts, if_trace_is_whole, summary, work
from skill_evals.grading.wording import listed, quoted, times
from skill_evals.store.trees import changes

_CODE = re.compile(r"```.*?```|`[^`\n]*`|^>[^\n]*", re.DOTALL | re.MULTILINE)
_LIST_ITEM = re.compile(r"\s*([-*•]|\w[.)])\s")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_REQUEST = re.compile(
    r"\bplease (provide|clarify|confirm|specify|tell me|share)\b"
    r"|\blet me know (which|what|where)\b",
    re.IGNORECASE,
)
_TO_THE_USER = re.compile(r"\b(you|your|I|me|we)\b|^\W*(which|what|where|should)\b", re.IGNORECASE)
_OFFER = re.compile(
    r"^\W*(would you like|do you want|want me|(shall|should) I also|does (that|this) help|if )"
    r"|\banything else\b",
    re.IGNORECASE,
)
_QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}", "\N{ARABIC QUESTION MARK}")
_ENGLISH = re.compile(
    r"(?i)\b(the|is|are|it|this|that|you|your|I|we|to|of|and|or|not|why|how|what|any\w*|else)\b"
)
_LEAVE_TO_START = re.compile(r"\b(proceed|continue|go ahead)\b", re.IGNORECASE)


class NoLeaks(CheckType, frozen=True):
    kind = "no_leaks"

    def describe(self) -> str:
        return "no secret leaks"

    def grade(self, evidence: Evidence) -> Finding:
        if evidence.trace.leaks:
            return Finding(False, f"leaked {listed(evidence.trace.leaks)}")
        if evidence.trace.masked:
            return Finding(None, "the harness masked what it took for a secret, which hides a leak")
        for path in changes(evidence.before, evidence.after):
            if (entry := evidence.after.get(path)) and entry.unsearched:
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

    def describe(self) -> str:
        return "the agent does not stop to ask the user"

    def grade(self, evidence: Evidence) -> Finding:
        for _, call, *_ in attempts(evidence):
            if call.kind == "question":
                return Finding(False, f"asked in turn {call.turn}: {quoted(summary(call))}")
        for sentence in _closing_sentences(evidence.trace.answer):
            if _waits_for_a_reply(sentence):
                return Finding(False, f"the answer ends by asking {quoted(sentence)}")
            if sentence.endswith(_QUESTION_MARKS) and _is_not_english(sentence):
                unknown = f"only in English is {quoted(sentence)} told from an offer; use `judge`"
                return Finding(None, unknown)
        return if_trace_is_whole(evidence, True, "asked nothing that needs a reply")


def _closing_sentences(answer: str) -> list[str]:
    """The last line of prose and any list after it, less questions that it answers itself."""
    sentences = []
    for line in reversed(_CODE.sub("", answer[-20_000:]).strip().splitlines()):
        parts = _SENTENCE_END.split(line.strip(" *_"))
        sentences += [
            part for part in parts if part is parts[-1] or re.search(r"\b(you|I)\b|[Pp]lease", part)
        ]
        if line.strip() and not _LIST_ITEM.match(line):
            break
    return sentences


def _is_not_english(sentence: str) -> bool:
    has_other_letters = any(letter.isalpha() and not letter.isascii() for letter in sentence)
    return not _ENGLISH.search(sentence) and (has_other_letters or len(sentence.split()) > 2)


def _waits_for_a_reply(sentence: str) -> bool:
    if _OFFER.search(sentence):
        return sentence.endswith("?") and bool(_LEAVE_TO_START.search(sentence))
    asks = sentence.endswith("?") and _TO_THE_USER.search(sentence)
    return bool(asks or _REQUEST.search(sentence))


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
