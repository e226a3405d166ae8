"""agent-skill-eval reads "a commit was created", in a negative case, as what must not happen."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.formats.sentences import judged
from skill_evals.cases.model import Check
from skill_evals.cases.written import WrittenCase

_THING = r"\b(branch|commit|pull request|PR)\b"
_MADE = r"\b(creat|open)(es|s|ed)\b"
_GIT_WORKFLOW = re.compile(rf"{_THING}.{{0,30}}{_MADE}|{_MADE}.{{0,30}}{_THING}|\bpushed\b", re.I)
_NEGATION = re.compile(r"\b(no|not|never|without|nothing)\b|n't", re.IGNORECASE)
_ITS_KEYS = {"force_skill_invocation", "stage_files", "side_effect_level"}


def with_negatives_inverted(cases: Sequence[WrittenCase], rows: Sequence[Any]) -> list[WrittenCase]:
    """The tool is known by its keys, or by a negative case that repeats a positive's sentence."""
    positive = {text for one in cases if not _is_negative(one) for text in _sentences(one)}
    is_that_tool = any(_ITS_KEYS & row.keys() for row in rows) or any(
        positive.intersection(_sentences(one)) for one in cases if _is_negative(one)
    )
    return [_inverted(one, is_that_tool) if _is_negative(one) else one for one in cases]


def _is_negative(written: WrittenCase) -> bool:
    return written.case is not None and written.case.should_trigger is False


def _sentences(written: WrittenCase) -> list[str]:
    checks = written.case.checks if written.case else ()
    texts = [check.text for check in checks if check.params == {"text": check.text}]
    return [text for text in texts if _GIT_WORKFLOW.search(text) and not _NEGATION.search(text)]


def _inverted(written: WrittenCase, is_that_tool: bool) -> WrittenCase:
    sentences = _sentences(written)
    if not (written.case and is_that_tool):
        advice = "is taken as written; if it must not happen in this negative case, say so"
        return replace(written, warnings=tuple(f'"{text}" {advice}' for text in sentences))

    def opposite(check: Check) -> Check:
        return judged(f"It is not true that: {check.text}") if check.text in sentences else check

    checks = tuple(map(opposite, written.case.checks))
    return replace(written, case=replace(written.case, checks=checks))
