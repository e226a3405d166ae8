"""Keeps the evals out of the skill, and the held-out cases out of reviewers' notes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from skill_evals.features.improve.split import (
    TELLING_WORDS,
    Split,
    alike_groups,
    holds,
    passages,
    words,
)
from skill_evals.grading import matching
from skill_evals.grading.base import JudgedCheck
from skill_evals.grading.registry import build_check
from skill_evals.grading.wording import quoted
from skill_evals.planning.plan import PlannedCase

# In words. A shorter one, such as "Uses a table", can hardly be put another way.
SHORTEST_STATEMENT = 6
# The parameters in which checks name what is to be said or written. Commands, tools and paths
# are how work is done, which is for a skill to teach.
_VALUES = ("text", "contains", "equals")
_SPECIFIC = re.compile(
    r"""["“`]([^"”`]+)["”`]|(?<!\w)'([^']+)'(?!\w)"""  # a quotation
    r"|(\d[\d.,:/-]*\d)"  # a number
    r"|(?<=[\w,] )([A-Z][a-z]+(?: [A-Z][a-z]+)+)"  # a name
)
_ANCHORS = re.compile(r"(?<![\\\[])(?:[$^]|\\[AZ])(?![*+?{])")
_PATTERN_SYNTAX = re.compile(r"\\[pPN]\{[^}]*\}|\\.|\[[^\]]*\]|\{[\d,]*\}|\(\?[\w<=!-]*[:>)]?")

# This many words in a row are a copy, and so is all of a shorter prompt.
COPIED_WORDS = 7
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")


class Answer(NamedTuple):
    text: str
    is_pattern: bool = False

    def is_in(self, text: str) -> bool:
        if not self.is_pattern:
            return holds(words(text), words(self.text))
        # What /\d+/ matches is no answer: a match must hold something that the pattern spells out.
        spelled = [w for w in words(_PATTERN_SYNTAX.sub(" ", self.text)).split() if len(w) > 1]
        with suppress(TimeoutError, ValueError):
            unanchored = matching.compiled(_ANCHORS.sub("", self.text) or "$")
            for found in unanchored.finditer(text, timeout=matching.SECONDS):
                if any(word in words(found[0]) for word in spelled):
                    return True
        return bool(spelled) and self.text in text


class LeakageGuard:
    """A value that one prompt wants is its answer. One that several want is a rule, and one that
    the author has stated outside the evals is a fact: a skill may be given either."""

    def __init__(self, split: Split) -> None:
        self._split = split
        self._answers = {case.id: _answers_of(case) for case in (*split.shown, *split.held_out)}
        self._wanted = [
            {words(answer.text) for case in group for answer in self._answers[case.id]}
            for group in alike_groups(split.shown)
        ]

    def fault(self, page: str, before: str, stated: str) -> str:
        """What `page` copies, if anything. `stated` is the skill's files and reviewers' notes."""
        new, old = words(page), words(before)
        # The proposer has not seen a held-out case, so a common word or phrase of one is chance.
        for cases, seen in ((self._split.shown, True), (self._split.held_out, False)):
            for case in cases:
                for passage in _passages(case, COPIED_WORDS, shortest=2 if seen else 4):
                    if holds(new, passage) and not holds(old, passage):
                        return f"it copies the prompt of {case.id}"
                for answer in self._taken([case], page, stated):
                    is_common = answer.text.isalpha() and answer.text.islower()
                    if self._wanting(answer) < 2 and (seen or not is_common):
                        return (
                            f"it copies the answer of {case.id}, {quoted(answer.text)}; "
                            "if the skill should hold that, add it yourself"
                        )
        return ""

    def rules_taken(self, page: str, known: str) -> tuple[str, ...]:
        """The values that `page` has from the checks alone."""
        taken = self._taken(self._split.shown, page, known)
        return tuple(dict.fromkeys(answer.text for answer in taken))

    def without_held_out(self, note: str) -> str:
        """A note on one case may speak of another."""
        shown = words(" ".join(p for case in self._split.shown for p in case.plain_prompts))
        held = self._split.held_out
        quotes = {passage for case in held for passage in _passages(case, TELLING_WORDS)}
        telling = [Answer(quote) for quote in quotes if not holds(shown, quote)]
        telling += [a for case in held for a in self._answers[case.id] if not self._wanting(a)]
        sentences = _SENTENCE_END.split(note)
        kept = " ".join(s for s in sentences if not any(one.is_in(s) for one in telling)).strip()
        return "" if any(one.is_in(kept) for one in telling) else kept

    def _taken(self, cases: Sequence[PlannedCase], page: str, known: str) -> Iterator[Answer]:
        answers = (answer for case in cases for answer in self._answers[case.id])
        return (answer for answer in answers if answer.is_in(page) and not answer.is_in(known))

    def _wanting(self, answer: Answer) -> int:
        """How many different shown prompts want it."""
        return sum(words(answer.text) in wanted for wanted in self._wanted)


def _passages(case: PlannedCase, length: int, shortest: int = 1) -> Iterator[str]:
    first, *later = case.plain_prompts
    # Later messages are often just "go on".
    for prompt, least in ((first, shortest), *((message, length) for message in later)):
        yield from (found for found in passages(prompt, length) if len(found.split()) >= least)


def _answers_of(case: PlannedCase) -> list[Answer]:
    found: list[Answer] = []
    for planned in case.checks:
        check = build_check(planned.check)
        if planned.depends_on_arm or getattr(check, "negate", False):
            continue
        if isinstance(check, JudgedCheck):
            statement = check.describe()
            found += [Answer(m[m.lastindex or 0]) for m in _SPECIFIC.finditer(statement)]
            found += [Answer(statement)] if len(statement.split()) >= SHORTEST_STATEMENT else []
            continue
        found += [Answer(text) for name in _VALUES for text in _texts(getattr(check, name, None))]
        if check.kind in ("answer_matches", "file_matches"):
            found += [Answer(text, True) for text in _texts(getattr(check, "pattern", None))]
    return [answer for answer in dict.fromkeys(found) if len(words(answer.text)) > 1]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)
