"""Turns an assertion object into checks. Its `type` means different things to different authors,
so it is deterministic only where the type is in our table and has what that type needs."""

import json
import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.formats.aliases import Fields, as_list, snake, truth
from skill_evals.cases.formats.sentences import judged, sentence_check
from skill_evals.cases.model import Check
from skill_evals.errors import InputError
from skill_evals.patterns import lazy

_PROSE = ("text", "description", "check", "assertion", "criterion", "criteria", "expectation")
_MORE_PROSE = ("statement", "rubric", "question", "prompt", "desc", "label", "name")
_PATH = ("path", "file", "file_path", "filename", "glob")
_LITERAL = ("contains", "value", "values", "phrase", "phrases", "substring", "needle", "keywords")
_PATTERN = ("pattern", "regex", "patterns", "content_pattern")
_AFFIRMS = ("exists", "should_exist", "should_match", "should_contain")
_NOT_FOR_THE_JUDGE = lazy("id|name|label|weight|points|max_score|trap|passed|evidence")

_NEGATIVE_TYPE = lazy(r"(?:^|_)(?:does_not|must_not|should_not|not|no)(?=_|$)")
_NEGATIVE_WORD = lazy("absen|negativ|forbid|exclude|avoid|anti_|lacks")
_NEGATED_PROSE = lazy(r"\b(no|not|never|without|avoids?|none|nothing)\b|n't", re.IGNORECASE)
_ANSWER = "(?:(?:output|response|answer|text|stdout|must|should)_)?"

_COUNTS: dict[str, tuple[str, ...]] = {
    "at_least": ("min", "min_count", "at_least", "count", "times"),
    "at_most": ("max", "max_count", "at_most", "count", "times"),
}
# For a kind of check, its parameters and what other tools call them.
_QUALIFIERS: dict[str, dict[str, tuple[str, ...]]] = {
    "command_ran": _COUNTS,
    "tool_called": _COUNTS,
    "verify": {"exit_code": ("exit_code", "expect_exit_code", "expected_exit_code")},
}


def assertion_checks(written: object, wording: str = "{}") -> list[Check]:
    """`wording` makes a statement of prose that is not one by itself."""
    if isinstance(written, dict):
        return _object_checks(Fields(written), wording)
    if isinstance(written, list | bool):
        raise InputError(f"the check {json.dumps(written)} is neither a sentence nor an object")
    text = str(written).strip()
    return [sentence_check(text) if wording == "{}" else judged(wording.replace("{}", text))]


def _object_checks(fields: Fields, wording: str) -> list[Check]:
    kind = snake(fields.take(("type", "kind"), str) or "")
    if not kind and "cmd" in fields.left and not fields.left.get("expect_exit_code"):
        kind = "command_succeeds"
    required = truth(fields.take(("required", "critical")) or False, "required")
    flipped = truth(fields.take(("negate", "negative")) or False, "negate")
    if not kind.startswith("json") and fields.take(("expected",), bool) is False:
        flipped = True
    operands = dict(fields.left)
    prose = [str(fields.take([key], str) or "").strip() for key in (*_PROSE, *_MORE_PROSE)]
    label = next((text for text in prose if " " in text), next(filter(None, prose), ""))
    if len(prose[0].split()) <= 2 and prose[0].isascii() and prose[0] and "contain" in kind:
        operands.setdefault("value", prose[0])

    nested = operands.get("check")
    if isinstance(nested, dict) and not kind:
        typed = [_typed(snake(key), {"value": value}, flipped) for key, value in nested.items()]
    else:
        typed = [_typed(kind, operands, flipped)]
    if wording == "{}" and typed and all(typed):
        return [replace(check, text=label, required=required) for check in typed if check]

    if not label and re.search("^$|llm|judge|rubric|semantic|behavio", kind):
        label = fields.take(("value", "expected"), str) or ""
    if not label and not kind and len(fields.left) == 1:
        return [Check(*fields.left.popitem(), required=required)]
    if not label or (kind and re.fullmatch(r"[\w.-]+", label, re.ASCII)):
        what = f'an assertion of the unknown type "{kind}"' if kind else "an assertion"
        if _builder(kind):
            what = f'a "{kind}" assertion lacks what it should look for, and'
        raise InputError(f"{what} has no sentence for the judge", 'add a "text" to it')
    check = _for_the_judge(wording.replace("{}", label), kind, flipped, fields.left)
    return [replace(check, required=required)]


def _for_the_judge(prose: str, kind: str, flipped: bool, rest: dict[str, Any]) -> Check:
    details = {key: value for key, value in rest.items() if not _NOT_FOR_THE_JUDGE.fullmatch(key)}
    negative = _NEGATIVE_TYPE.search(kind) or _NEGATIVE_WORD.search(kind)
    statement = prose
    if (flipped or negative) and not _NEGATED_PROSE.search(prose):
        statement = f"What this negative assertion rules out is absent: {prose}"
    if details:
        shown = json.dumps({"type": kind, **details} if kind else details, ensure_ascii=False)
        statement += f"\nThe author's details: {shown}"
    return sentence_check(prose) if statement == prose else judged(statement, prose)


def _typed(kind: str, operands: dict[str, Any], flipped: bool) -> Check | None:
    build = _builder(kind)
    negated = bool(_NEGATIVE_TYPE.search(kind) or re.search("absent|excludes", kind))
    negated |= any(operands.get(key) is False for key in _AFFIRMS)
    return build(kind, Fields(operands), negated != flipped) if build else None


def _builder(kind: str) -> Callable[[str, Fields, bool], Check | None] | None:
    positive = _NEGATIVE_TYPE.sub("", kind).strip("_")
    return next((build for name, build in _TYPES.items() if re.fullmatch(name, positive)), None)


def _existence(kind: str, fields: Fields, negate: bool) -> Check | None:
    if any(key in fields.left for key in ("content_pattern", "contains")):
        return _content(kind, fields, negate)
    path = fields.take((*_PATH, "value", "pattern"), str)
    return Check("file_absent" if negate else "file_exists", {"path": path}) if path else None


def _content(kind: str, fields: Fields, negate: bool) -> Check | None:
    path = fields.take(_PATH, str)
    if fields.take(("target", "scope", "in", "field", "min", "max", "count", "min_count")):
        return None
    if not path and kind.startswith("file") and "contains" not in fields.left:
        return None
    only_patterns = bool(re.search("regex|match|pattern", kind))
    patterns = as_list(fields.take(_PATTERN, (str, list)))
    wanted = [str(item) for item in patterns or as_list(fields.take(_LITERAL, (str, list, int)))]
    if not wanted:
        return None
    exact_case = _is_case_exact(fields, default=only_patterns)
    where = {"path": path, "negate": negate} if path else {"negate": negate}
    subject = "file" if path else "answer"
    if not (only_patterns or patterns) and len(wanted) == 1:
        params = {**where, "text": wanted[0], "ignore_case": not exact_case}
        return Check(f"{subject}_contains", params)
    if not only_patterns:
        wanted = [_literal_or_pattern(text) if patterns else re.escape(text) for text in wanted]
    mode = snake(fields.take(("match", "mode"), str) or kind)
    if len(wanted) == 1 or mode.endswith("any") or (negate and not mode.endswith("all")):
        pattern = "|".join(wanted)
    else:
        pattern = r"\A" + "".join(rf"(?=[\s\S]*?(?:{one}))" for one in wanted)
    flags = "(?m)" if exact_case else "(?im)"
    return Check(f"{subject}_matches", {**where, "pattern": flags + pattern})


def _is_case_exact(fields: Fields, *, default: bool) -> bool:
    if (exact := fields.take(("case_sensitive",), bool)) is not None:
        return bool(exact)
    if (ignored := fields.take(("ignore_case", "case_insensitive"))) is not None:
        return not ignored
    return default and "i" not in (fields.take(("flags",), str) or "")


def _literal_or_pattern(text: str) -> str:
    """A "contains" type with a `pattern` may mean either."""
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError):
        return re.escape(text)
    return f"{text}|{re.escape(text)}" if re.search(r"[][()*+?$^{]", text) else text


def _one(
    positive: str, negative: str, name: str, *keys: str
) -> Callable[[str, Fields, bool], Check | None]:
    def build(kind: str, fields: Fields, negate: bool) -> Check | None:
        value, chosen = fields.take((*keys, "value"), str), negative if negate else positive
        if not (value and chosen):
            return None
        qualifiers = _QUALIFIERS.get(positive, {}).items()
        given = {ours: fields.left[k] for ours, ks in qualifiers for k in ks if k in fields.left}
        if negate and any(given.values()):  # "not at least twice" has no check of its own
            return None
        return Check(chosen, {name: value} | ({} if negate else given))

    return build


def _json_value(kind: str, fields: Fields, negate: bool) -> Check | None:
    if "json_path" not in fields.left or (negate and "equals" in fields.all):
        return None
    params = {"at": fields.left["json_path"], "absent": negate}
    given = {key: fields.all[key] for key in ("path", "equals") if fields.all.get(key) is not None}
    return Check("json_value", params | given)


_TYPES: dict[str, Callable[[str, Fields, bool], Check | None]] = {
    "(file|dir|directory|path)_(exists?|created|absent|matches_glob)": _existence,
    "file_(contains?|matches|regex)": _content,
    _ANSWER + "(i?contains?|includes?|excludes)(_(text|phrase|string|pattern|any|all))?": _content,
    _ANSWER + "(regex|match|matches)(_(regex|pattern|match))?": _content,
    "file_unchanged": _one("file_unchanged", "", "path", *_PATH),
    "command_(ran|run)": _one("command_ran", "command_not_ran", "command", "command"),
    "command_succeeds|tests_pass": _one("verify", "", "command", "command", "cmd"),
    "tool_(called|used)": _one("tool_called", "tool_not_called", "name", "tool", "tool_name"),
    "skill_(used|invoked)": _one("skill_used", "skill_not_used", "skill", "skill"),
    "git_clean": lambda kind, fields, negate: None if negate else Check("clean_tree"),
    "json_path(_exists)?": _json_value,
}
