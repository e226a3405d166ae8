"""Turns an expectation written as a sentence into a check."""

import re

from skill_evals.cases.model import Check
from skill_evals.cases.written import plain
from skill_evals.errors import InputError
from skill_evals.patterns import lazy

_PREFIX = lazy(r"(file_exists|contains_text|matches_text)\s*:(.*)", re.DOTALL | re.IGNORECASE)

_STEMS = "load|us|invok|trigger|activat"
_NAME = r"(?:(?:the|this) )?(?:[`'\"]?(?P<name>[\w:-]+)[`'\"]? )?skill"
_NOT = r"(?P<negated>not |n't |never )?"
_VERB = rf"(?:{_STEMS}|fir)(?:e|es|ed|s)?"
_WHY = r"(?: for this (?:prompt|request|query|task))?(?:,? (?:because|since) [^.;]+)?"
_ONLY_ABOUT_LOADING = [
    re.compile(rf"{form}{_WHY}[.!]?", re.IGNORECASE)
    for form in (
        rf"{_NAME} (?:(?:is|was|does|did|should|must|gets) ?)?{_NOT}(?:be )?{_VERB}",
        rf"(?:(?:the )?(?:agent|model|assistant) )?(?:(?:do|does|did|should|must) ?)?{_NOT}{_VERB} "
        + _NAME,
    )
]
_SKILL_FILE = r"(?:(?:the )?(?:skill's )?\S*(?:SKILL\.md|references/[\w./-]+)\W?(?: file)?)"
_LOOSER_STEM = rf"(?:{_STEMS}|consult|open|call)"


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


def says_skill_loads(sentence: str, names: set[str] | None) -> bool | None:
    """True or False for a sentence that says only that a skill does or does not load.
    With `names`, it must be one of those."""
    for form in _ONLY_ABOUT_LOADING:
        found = form.fullmatch(sentence)
        if found and (names is None or not found["name"] or plain(found["name"]) in names):
            return not found["negated"]
    return None


def mentions_a_load(sentence: str, skill: str) -> bool:
    """Whether any part of the sentence asks about loading this skill, or reading its files."""
    words = sentence.lower()
    if not ("skill" in words or "references/" in words or skill.lower() in words):
        return False  # saves compiling a pattern for each skill
    name = rf"\W?{re.escape(skill)}\W?"
    the_skill = rf"(?:(?:the|this|its) (?:{name} )?skill(?: {name})?|{name} skill|[$/]{name})"
    thing = rf"(?:{the_skill}(?!['’]s|[\w-])|{_SKILL_FILE})"
    done_to = rf"\b(?:{_LOOSER_STEM}(?:e|es|s|ed)?|reads?) {thing}"
    subject = rf"(?:^skill|{thing}) (?:(?:does|did|should|must|not|never|\w+ly) )*"
    passive = rf"(?:is|was|gets|be) (?:not |never |\w+ly )*(?:{_LOOSER_STEM}ed|read)\b"
    by_itself = r"(?:triggers?|activates?|fires?)\b(?! (?:an?|the)\b)"
    found = re.search(rf"{done_to}|{subject}(?:{passive}|{by_itself})", sentence, re.IGNORECASE)
    return bool(found) and not re.match(r"(?i)if\b", sentence)
