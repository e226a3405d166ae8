"""Reads the evals.json family, trigger sets and tables of prompts, in any layout."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from skill_evals.cases.formats import aliases
from skill_evals.cases.formats.aliases import Fields, as_list, snake
from skill_evals.cases.formats.labels import Names, spelled_out
from skill_evals.cases.formats.loose_case import has_prompt, labels_in, read_case, skill_names
from skill_evals.cases.formats.sentences import judged
from skill_evals.cases.model import Check
from skill_evals.cases.written import EvalFile, WrittenCase, quoted, unread_warnings
from skill_evals.documents import DocumentError, read_table, read_text
from skill_evals.errors import InputError

_FOR_EVERY_CASE = re.compile(r".*(assertions|expectations|criteria|checks|setup|fixtures?|files)")
_MAY_LIST = re.compile(r".*(prompts|queries|cases|triggers?|ambiguous|borderline|boundary)")

_SEPARATORS = ",;\t|"
_LIST_COLUMN = re.compile(r".*(assertions|expectations|checks|files|tags)")

_THING = r"\b(branch|commit|pull request|PR)\b"
_MADE = r"\b(creat|open)(es|s|ed)\b"
_GIT_WORKFLOW = re.compile(rf"{_THING}.{{0,30}}{_MADE}|{_MADE}.{{0,30}}{_THING}|\bpushed\b", re.I)
_NEGATION = re.compile(r"\b(no|not|never|without|nothing)\b|n't", re.IGNORECASE)
_ITS_KEYS = {"force_skill_invocation", "stage_files", "side_effect_level"}


def read(path: Path, document: object, root: Path, near: Names, anywhere: Names) -> EvalFile | None:
    """None where the document holds no cases."""
    rows = [row for row in _rows(document, {}, path.stem) if not aliases.is_blank(row)]
    if not rows or not (any(map(has_prompt, rows)) or "eval" in path.stem.lower()):
        return None
    if all(aliases.RESULT_KEYS & row.keys() for row in rows):
        return EvalFile(path)
    top = Fields(document if isinstance(document, dict) and not has_prompt(document) else {})
    shared = [key for key in top.left if _FOR_EVERY_CASE.fullmatch(key)]
    shared += [key for key, value in top.left.items() if _is_passed_over(key, value)]
    return read_rows(path, spelled_out(rows, path, near, anywhere), root, skill_names(top), shared)


def _is_passed_over(key: str, value: object) -> bool:
    """A list of what may be prompts, under a key that does not say what should come of them."""
    if not isinstance(value, list) or any(_rows({key: value}, {}, "")):
        return False
    has_texts = all(isinstance(one, dict) and "text" in one for one in value)
    is_about_else = aliases.NOTES.fullmatch(key) or aliases.WORD_LIST.fullmatch(key)
    return bool(has_texts or _is_case_list(key) or _MAY_LIST.fullmatch(key)) and not is_about_else


def read_rows(
    path: Path, rows: list[Any], root: Path, skills: tuple[str, ...], unread: list[str]
) -> EvalFile:
    cases: list[WrittenCase] = []
    labels: list[str] = []
    for row in rows:
        case, left = read_case(row, path, root)
        cases.append(case)
        unread = [*unread, *left]
        labels += labels_in(row, case)
    warnings = unread_warnings(unread)
    if named := quoted(dict.fromkeys(labels)):
        warnings += (f"the judge has to guess what these labels mean, so write them out: {named}",)
    return EvalFile(path, tuple(with_negatives_inverted(cases, rows)), skills, warnings=warnings)


def _rows(value: object, implied: dict[str, Any], name: str, listed: bool = False) -> Iterator[Any]:
    """Each case, with what its place implies: an id, or whether it should trigger."""
    if isinstance(value, dict) and has_prompt(value):
        named = Fields(value).take(aliases.ID) is not None
        yield (implied if named else {"id": name, **implied}) | value
    elif isinstance(value, dict):
        for key, inner in value.items():
            if not _is_word_list(key, inner):
                yield from _rows(inner, _implied(key, implied), str(key), _is_case_list(key))
    elif isinstance(value, list):
        items = as_list(value)
        holds_cases = listed or any(isinstance(one, dict) and has_prompt(one) for one in items)
        for item in items:
            inner = [] if not isinstance(item, dict) or has_prompt(item) else _group(item, implied)
            if inner:
                yield from inner
            elif holds_cases and isinstance(item, dict):
                yield implied | item
            elif holds_cases:
                yield {**implied, "prompt": item}


def _group(group: dict[Any, Any], implied: dict[str, Any]) -> list[Any]:
    skills = skill_names(Fields(group))
    inherited = {**implied, "skills": list(skills)} if skills else implied
    return list(_rows({k: v for k, v in group.items() if _is_case_list(k)}, inherited, ""))


def _is_word_list(key: object, value: object) -> bool:
    """By its key, or else by its items, unless the key says that they should or should not load."""
    if not (isinstance(value, list) and all(isinstance(one, str) for one in value)):
        return False
    if aliases.WORD_LIST.fullmatch(snake(key)):
        return True
    is_explicit = snake(key).startswith(("should", "must"))
    if (
        is_explicit
        or len(value) < 3
        or any(re.search(r"^[/$]|[?!.。\uff1f]", one) for one in value)
    ):
        return False
    # Chinese and Japanese have no spaces.
    lengths = [len(one.split()) + len(re.findall("[\u3040-\u9fff]", one)) // 4 for one in value]
    return max(lengths) <= 3 and sum(lengths) < 2 * len(lengths)


def _is_case_list(key: object) -> bool:
    return snake(key) in aliases.CASE_LISTS or bool(_implied(key, {}))


def _implied(key: object, implied: dict[str, Any]) -> dict[str, Any]:
    if aliases.NEGATIVE_LIST.fullmatch(snake(key)):
        return {**implied, "should_trigger": False}
    if aliases.POSITIVE_LIST.fullmatch(snake(key)):
        return {**implied, "should_trigger": True}
    return implied


def read_prompts(path: Path, root: Path, near: Names, anywhere: Names) -> EvalFile | None:
    """None where no row is a header with a prompt."""
    found = _header(path)
    if found is None and "prompts" in path.stem.lower():
        raise DocumentError(path, "no prompt column", "start with id,should_trigger,prompt")
    if found is None:
        return None
    header_line, separator = found
    (_, header), *rows = read_table(path, separator, header_line)
    names = [aliases.snake(cell) for cell in header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise DocumentError(path, f'line {header_line}: two columns are called "{twice[0]}"')
    rows = [(line, cells) for line, cells in rows if cells != header and not _is_comment(cells)]
    written = spelled_out([_row(names, cells) for _, cells in rows], path, near, anywhere)
    read_prompts = read_rows(path, written, root, (), [])
    cases = (_placed(case, *row, names) for case, row in zip(read_prompts.cases, rows, strict=True))
    return replace(read_prompts, cases=tuple(cases))


def _header(path: Path) -> tuple[int, str] | None:
    for number, line in enumerate(read_text(path).split("\n", 50)[:50], 1):
        for separator in _SEPARATORS:
            cells = [aliases.snake(cell.strip().strip('"')) for cell in line.split(separator)]
            if len(list(filter(None, cells))) > 1 and set(cells) & set(aliases.PROMPT):
                return number, separator
    return None


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(map(aliases.is_truth, cells[1:]))


def _row(names: list[str], cells: list[str]) -> dict[str, Any]:
    return {
        name: [part.strip() for part in re.split("[;\n]", cell)]
        if _LIST_COLUMN.fullmatch(name)
        else cell
        for name, cell in zip(names, cells, strict=False)
        if name
    }


def _placed(case: WrittenCase, line: int, cells: list[str], names: list[str]) -> WrittenCase:
    width = max(number for number, name in enumerate(names, 1) if name)
    if any(cells[width:]):
        hint = "put double quotes around a prompt that holds the separator"
        case = replace(case, case=None, errors=(InputError("more cells than columns", hint),))
    errors = (InputError(f"line {line}: {error.message}", error.hint) for error in case.errors)
    return replace(case, errors=tuple(errors))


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
