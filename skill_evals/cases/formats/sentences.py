"""Turns an expectation written as a sentence into a check."""

import re

from skill_evals.cases.model import Check
from skill_evals.errors import InputError

_PREFIX = re.compile(r"(file_exists|contains_text|matches_text)\s*:(.*)", re.DOTALL | re.IGNORECASE)


def sentence_check(sentence: str) -> Check:
    text = sentence.strip()
    prefixed = _PREFIX.fullmatch(text)
    if not prefixed:
        return judged(text)
    prefix, rest = prefixed[1].lower(), prefixed[2].strip()
    if prefix == "file_exists":
        return Check("file_exists", {"path": rest}, text)
    path, _, wanted = (part.strip() for part in rest.partition(":"))
    if not (path and wanted):
        raise InputError(f'"{text}" needs a file and a text', f"write {prefix}: FILE:TEXT")
    if prefix == "contains_text":
        return Check("file_contains", {"path": path, "text": wanted}, text)
    return Check("file_matches", {"path": path, "pattern": wanted}, text)


def judged(statement: str, label: str = "") -> Check:
    return Check("judge", {"text": statement}, label or statement)


def expected_output_check(expected: str) -> Check:
    lead = "The agent's answer and work agree in substance with this expected outcome"
    return judged(f"{lead} (the wording may differ): {expected}", expected)
