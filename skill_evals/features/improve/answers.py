"""The particular values that a case's checks want, as far as they can be told from the checks."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from skill_evals.features.improve.wording import holds, words
from skill_evals.grading import patterns
from skill_evals.grading.base import JudgedCheck
from skill_evals.grading.registry import build_check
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


class Answer(NamedTuple):
    text: str
    is_pattern: bool = False

    def is_in(self, text: str) -> bool:
        if not self.is_pattern:
            return holds(words(text), words(self.text))
        # What /\d+/ matches is no answer: a match must hold something that the pattern spells out.
        spelled = [w for w in words(_PATTERN_SYNTAX.sub(" ", self.text)).split() if len(w) > 1]
        with suppress(TimeoutError, ValueError):
            unanchored = patterns.compiled(_ANCHORS.sub("", self.text) or "$")
            for found in unanchored.finditer(text, timeout=patterns.SECONDS):
                if any(word in words(found[0]) for word in spelled):
                    return True
        return bool(spelled) and self.text in text


def answers_of(case: PlannedCase) -> list[Answer]:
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
