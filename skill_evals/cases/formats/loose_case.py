"""Reads one case of the evals.json family, in any of its spellings."""

import json
import math
import re
from pathlib import Path
from typing import Any

from skill_evals.cases.folders import real
from skill_evals.cases.formats import aliases
from skill_evals.cases.formats.aliases import Fields, as_list, is_truth, read, snake, truth
from skill_evals.cases.formats.assertions import assertion_checks
from skill_evals.cases.formats.sentences import expected_output_check, says_skill_loads
from skill_evals.cases.model import Case, Check
from skill_evals.cases.written import WrittenCase, quoted
from skill_evals.documents import convert, read_text
from skill_evals.errors import InputError
from skill_evals.patterns import lazy

_NAME_OF_SOMETHING = lazy(r"[a-z0-9]+(_[a-z0-9]+)+")
_LABEL = lazy(r"[a-z][a-z0-9]*([_-][a-z0-9]+)+|[A-Z]{1,3}-?\d+( \(\w+\))?")


def has_prompt(row: dict[Any, Any]) -> bool:
    fields = Fields(row)
    return bool(fields.take((*aliases.PROMPT, *aliases.PROMPT_FILE), str)) or bool(
        fields.take(aliases.TURNS, list)
        or (
            fields.take(aliases.SHOULD_TRIGGER, bool) is not None
            and fields.take(("text",), str) is not None
        )
    )


def skill_names(fields: Fields) -> tuple[str, ...]:
    return tuple(name for name in fields.take_all(aliases.SKILL) if isinstance(name, str))


def labels_in(row: dict[Any, Any], written: WrittenCase) -> list[str]:
    """The values that go to the judge though they only name something, as "A4" does."""
    checks = written.case.checks if written.case else ()
    judged = [check.text for check in checks if check.kind == "judge"]
    return [
        value
        for key, values in Fields(row).left.items()
        if (wording := _wording(key)) and not re.search("contain|include|mention|script", wording)
        for value in as_list(values)
        if isinstance(value, str) and wording.replace("{}", value) in judged
        if _LABEL.fullmatch(value) or _is_class(key, value)
    ]


def _is_class(key: str, value: object) -> bool:
    is_short = isinstance(value, str) and len(value.split()) <= 6 and value[-1] not in ".。"
    return is_short and aliases.CLASS.fullmatch(key) is not None


def read_case(row: dict[Any, Any], path: Path, root: Path) -> tuple[WrittenCase, list[str]]:
    """The case, and the keys that were not read."""
    fields = Fields(row)
    names = [fields.take([key], (str, int, float)) for key in aliases.ID]
    name = next((str(one).strip() for one in names if one is not None), "")
    skills = skill_names(fields)
    expected_skill = fields.take(("expected_skill",), str) or ""
    errors: list[InputError] = []
    try:
        prompt, *follow_ups = _turns(fields, path, root)
        should_trigger = _should_trigger(fields)
        fixtures, setup, env = read(fields, errors)
        checks = _checks(fields, should_trigger, bool(expected_skill), errors)
        case = Case(
            id=name,
            kind="task",
            prompt=prompt,
            source=path,
            should_trigger=should_trigger,
            checks=tuple(checks),
            follow_ups=tuple(follow_ups),
            setup=setup,
            env=env,
            invoke_skill=truth(fields.take(aliases.INVOKE) or False, "force_skill_invocation"),
            timeout=_limit(fields.take(aliases.TIMEOUT), "timeout"),
            max_turns=int(_limit(fields.take(("max_turns",)), "max_turns") or 0) or None,
            tags=tuple(map(str, fields.take_all(aliases.TAGS))),
            known_issue=fields.take(("known_issue",), str) or "",
        )
    except InputError as error:
        return WrittenCase(name, None, skills=skills, errors=(error,)), []
    written = WrittenCase(name, case, fixtures, skills, expected_skill, tuple(errors))
    return written, [key for key in fields.left if not aliases.NOTES.fullmatch(key)]


def _limit(written: object, key: str) -> float | None:
    limit = convert(written or 0, float, key)
    if not 0 <= limit < math.inf:
        raise InputError(f"{key} is {written}", "give a number above 0")
    return limit or None


def _turns(fields: Fields, path: Path, root: Path) -> list[str]:
    for key in aliases.PROMPT[1:]:
        if _NAME_OF_SOMETHING.fullmatch(str(fields.left.get(key))):
            fields.left[f"{key} (a name)"] = fields.left.pop(key)
    prompt = fields.take((*aliases.PROMPT, "text"), str)
    named = fields.take(aliases.PROMPT_FILE, str)
    if named or re.fullmatch(r"[\w./-]+/[\w.-]+\.(md|txt)", prompt or ""):
        prompt = _prompt_file(named or prompt, path, root)
    turns = [prompt] if prompt else []
    turns += map(_user_turn, fields.take_all((*aliases.TURNS, *aliases.FOLLOW_UPS)))
    if not turns and any(aliases.is_blank(fields.all.get(key, key)) for key in aliases.PROMPT):
        raise InputError("the prompt is empty")
    if not turns:
        keys = quoted(fields.all, most=12)
        raise InputError(f"no prompt: it has only {keys}", 'put what the user says under "prompt"')
    return [turn.strip() for turn in turns]


def _prompt_file(name: str, path: Path, root: Path) -> str:
    for base in (path.parent, path.parent.parent):
        found = real(base / name.replace("\0", ""))
        if found.is_relative_to(root) and found.suffix in (".md", ".txt") and found.exists():
            return read_text(found)
    raise InputError(f'no .md or .txt file "{name}" in the repository holds the prompt')


def _user_turn(turn: object) -> str:
    if isinstance(turn, str):
        return turn
    fields = Fields(turn if isinstance(turn, dict) else {})
    text = fields.take(("content", "user", "text", *aliases.PROMPT), str)
    if not text or (fields.take(("role",)) or "user") != "user":
        raise InputError("a turn is not the user's text, and a conversation cannot be replayed")
    if unread := [key for key in fields.left if key not in ("id", "turn")]:
        raise InputError(f"a turn has {quoted(unread)}", "checks belong to the whole case")
    return str(text)


def _should_trigger(fields: Fields) -> bool | None:
    if not is_truth(fields.left.get("trigger", True)) or "triggers" in fields.left:
        usable = [key for key in aliases.SHOULD_TRIGGER if not key.startswith("trigger")]
    else:
        usable = list(aliases.SHOULD_TRIGGER)
    said = [truth(fields.left.pop(key), key) for key in usable if key in fields.left]
    if said:
        return said[-1]
    if (opposite := fields.take(aliases.SHOULD_NOT_TRIGGER)) is not None:
        return not truth(opposite, "should_not_trigger")
    for key in ("expected", "expect", "type", "label"):
        word = snake(fields.left.get(key))
        if "trigger" in word and is_truth(word) and (key, word) != ("type", "trigger"):
            return truth(fields.left.pop(key), key)
    if fields.all.get("expected_skill", "") is None:
        return False
    return True if snake(fields.all.get("type")) == "activation" else None


def _checks(
    fields: Fields, should_trigger: bool | None, is_routed: bool, errors: list[InputError]
) -> list[Check]:
    outcomes = [fields.take([key], (str, dict, int, float)) for key in aliases.EXPECTED_OUTPUT]
    checks = [Check("reference_read", {"path": one}) for one in fields.take_all(aliases.REFERENCES)]
    says_what_is_good = False
    keys = [key for key in fields.left if _wording(key) and not aliases.SKILL_LIST.fullmatch(key)]
    is_trigger = is_routed or should_trigger is not None
    if is_trigger and all(_is_class(key, fields.left[key]) for key in keys):
        keys = []  # a class that it is sorted into does not make it a task
    for key in keys:
        listed: list[Check] = []
        for item in _items(fields.left.pop(key)):
            try:
                listed += assertion_checks(item, _wording(key))
            except InputError as error:
                errors.append(error)
        checks = _merged(checks, listed)
        if not re.search("avoids|does not|rules out|script", _wording(key)):
            says_what_is_good |= any(says_skill_loads(one.text, None) is None for one in listed)
    expected = next((one for one in outcomes if one is not None), None)
    described = str(fields.left.get("description", ""))
    if expected is None and should_trigger is None and re.search(r"\b(should|must) ", described):
        expected = described
    only_activation = snake(fields.all.get("type")) == "activation"
    if expected is not None and not (says_what_is_good or errors or only_activation):
        text = expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)
        checks.append(expected_output_check(text.strip()))
    return checks


def _merged(earlier: list[Check], later: list[Check]) -> list[Check]:
    """A sentence in two lists counts once, and as its typed form if it has one."""
    typed = {check.text for check in later if check.kind != "judge"}
    kept = [check for check in earlier if check.kind != "judge" or check.text not in typed]
    said = {check.text for check in kept}
    return kept + [check for check in later if check.kind != "judge" or check.text not in said]


def _wording(key: str) -> str:
    if key in aliases.EXPECTED_OUTPUT:
        return "{}"
    for pattern, wording in aliases.CHECK_LISTS.items():
        if re.fullmatch(pattern, key):
            if wording == "{}" and aliases.NEGATIVE_CHECK_LIST.fullmatch(key):
                return "What this negative assertion rules out is absent: {}"
            words = key.split("_")
            return wording.replace("{verb}", words[-1]).replace("{noun}", " ".join(words))
    return ""


def _items(value: object) -> list[Any]:
    """A mapping in place of a list is one assertion, or groups of them by name."""
    if isinstance(value, bool):
        return [json.dumps(value)]
    if not isinstance(value, dict) or {"type", "text", "description", "check"} & value.keys():
        return as_list(value)
    items: list[Any] = []
    for key, inner in value.items():
        wording = _wording(snake(key)) or f"{snake(key).replace('_', ' ')}: {{}}"
        for item in as_list(inner):
            shown = item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
            items.append(item if isinstance(item, dict) else wording.replace("{}", shown))
    return items
