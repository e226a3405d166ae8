"""Reads users' files into values, with errors that name the file and the place."""

import csv
import io
import json
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from skill_evals.errors import InputError

MAX_BYTES = 5_000_000
MAX_TOGETHER = 100_000_000

_room: ContextVar[int | None] = ContextVar("room", default=None)


MAX_DEPTH = 50
MAX_VALUES = 200_000
MAX_REPEATED = 1_000_000


T = TypeVar("T")


_YAML_HINTS = {
    "unhashable key": "quote a value that starts with {{",
    "mapping values": 'quote a value that holds ": ", and put a plain space after each key',
    "cannot start any token": "indent with spaces, not tabs; quote a value that starts with ` or @",
}
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class DocumentError(InputError):
    """A file that cannot be read. `cause` is the message without the file's name."""

    def __init__(self, where: object, cause: str, hint: str = "") -> None:
        super().__init__(f"{where}: {cause}" if where else cause, hint)
        self.where = where
        self.cause = cause


@contextmanager
def reading_together() -> Iterator[None]:
    """What is read meanwhile has one limit, since each of 2,000 cases may name a file."""
    before = _room.set(MAX_TOGETHER)
    try:
        yield
    finally:
        _room.reset(before)


def make_room(size: int, where: object) -> None:
    """Call it before reading that many bytes into memory."""
    if (room := _room.get()) is not None:
        if size > room:
            limit = f"{MAX_TOGETHER // 10**6} MB"
            raise DocumentError(where, f"the files that the cases name pass the limit of {limit}")
        _room.set(room - size)


def read_bytes(path: Path) -> bytes:
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise DocumentError(path, "not a regular file")
        if found.st_size > MAX_BYTES:
            raise DocumentError(path, f"larger than the limit of {MAX_BYTES // 10**6} MB")
        make_room(found.st_size, path)
        return path.read_bytes()
    except OSError as error:
        raise DocumentError(path, error.strerror or str(error)) from error


def read_text(path: Path) -> str:
    """UTF-8 text, without its BOM and with every line ending as a newline."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DocumentError(path, f"line {line}: not UTF-8 text", "save it as UTF-8") from error
    if "\0" in text:
        raise DocumentError(path, "not UTF-8 text: it holds NUL bytes", "save it as UTF-8")
    return text


def check_size(document: object, where: object) -> int:
    """Returns the number of its values."""
    level, count, characters = [document], 0, 0
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        count += len(level)
        for value in level:
            if isinstance(value, str):
                characters += len(value.encode())  # also refuses half of a surrogate pair
            elif isinstance(value, dict):
                below += (*value, *value.values())
            elif isinstance(value, list):
                below += value
            if count + len(below) > MAX_VALUES or characters > 4 * MAX_BYTES:
                raise too_many(where)
        if not below:
            return count
        level = below
    raise too_deep(where)


def check_repeated(defaults: object, times: int, where: object) -> None:
    if check_size(defaults, where) * times > MAX_REPEATED:
        limit = f"{MAX_REPEATED:,} values"
        raise DocumentError(where, f"the defaults pass the limit of {limit}, counting each case")


def too_deep(where: object) -> DocumentError:
    return DocumentError(where, f"nested deeper than the limit of {MAX_DEPTH} levels")


def too_many(where: object) -> DocumentError:
    limit = f"{MAX_VALUES:,} values or {4 * MAX_BYTES // 10**6} MB"
    return DocumentError(where, f"larger than the limit of {limit}, counting each use of an alias")


def convert(value: object, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        steps = place.replace("`", "").replace("$.", "").replace("$", "")
        hint = ""
        if unknown := re.fullmatch("Object contains unknown field `(.*)`", cause, re.DOTALL):
            cause, hint = f'unknown key "{unknown[1]}"', suggest(unknown[1], _keys(shape, steps))
        elif missing := re.fullmatch("Object missing required field `(.*)`", cause):
            cause = f'"{missing[1]}" is missing'
        elif re.match("Expected `str( . null)?`, got", cause):
            hint = "put the text in quotes"
        raise DocumentError(where, f"{steps}: {cause}" if steps else cause, hint) from error


def suggest(word: str, known: Iterable[str]) -> str:
    """What to write in place of `word`."""
    choices = sorted(known)
    near = get_close_matches(word.lower(), choices, n=1)
    if near:
        return f'did you mean "{near[0]}"?'
    return f"use one of {', '.join(choices)}" if choices else ""


def _keys(shape: type, steps: str) -> set[str]:
    """The keys of the record that `steps`, such as `cases[2].setup`, leads to."""
    records = list(_records(msgspec.inspect.type_info(shape)))
    for step in re.findall(r"[A-Za-z_][\w-]*", steps):
        fields = [field for one in records for field in one.fields if field.encode_name == step]
        records = [inner for field in fields for inner in _records(field.type)]
    return {field.encode_name for one in records for field in one.fields}


def _records(info: Any) -> Iterator["msgspec.inspect.StructType"]:
    if isinstance(info, msgspec.inspect.StructType):
        yield info
        return
    inner = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
    for child in filter(None, (*inner, *getattr(info, "types", ()))):
        yield from _records(child)


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, where: object, first_line: int = 1) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) != value:
                raise DocumentError(where, f'the key "{key}" is given twice in one object')
        return found

    try:
        value = json.loads(text, object_pairs_hook=unique, strict=False)
        check_size(value, where)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno + first_line - 1}, column {error.colno}"
        hint = "JSON wants double quotes, no comments and no comma after the last item"
        raise DocumentError(where, f"{place}: not valid JSON: {error.msg}", hint) from error
    except RecursionError as error:
        raise too_deep(where) from error
    except ValueError as error:
        raise DocumentError(where, f"not valid JSON: {error}") from error
    return value


def read_json_lines(path: Path) -> list[Any]:
    lines = enumerate(read_text(path).split("\n"), 1)
    filled = ((number, line) for number, line in lines if line.strip())
    values = [parse_json(line, path, number) for number, line in islice(filled, MAX_VALUES)]
    check_size(values, path)
    return values


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, where: object, first_line: int = 1) -> Any:
    try:
        if not _is_plainly_small(text):
            _check_nesting(text, where)
        value = yaml.load(text, _Loader)
        check_size(value, where)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # the parser's look-ahead got there first
            raise too_deep(where) from error
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        cause = ", ".join(filter(None, (error.context, error.problem)))
        hint = next((hint for sign, hint in _YAML_HINTS.items() if sign in cause), "")
        raise DocumentError(where, f"line {line}: not valid YAML: {cause}", hint) from error
    except RecursionError as error:
        raise too_deep(where) from error
    except (yaml.YAMLError, ValueError, KeyError, IndexError, AttributeError) as error:
        raise DocumentError(where, f"not valid YAML: {error}") from error
    return value


class _Loader(_SafeLoader):  # type: ignore[misc]
    """Refuses a repeated key, and keeps dates, `no`, `12:30`, `007` and `3.10` as typed."""

    yaml_implicit_resolvers = {
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    yaml_constructors = {
        tag: construct
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
        if not str(tag).endswith((":binary", ":timestamp", ":set", ":omap", ":pairs"))
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f'the key "{key.value}" is given twice'
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]*",
    "float": r"-?(0|[1-9][0-9]*)\.([0-9]*[1-9]|0)",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), list("tTfF-0123456789")
    )


def _is_plainly_small(text: str) -> bool:
    """With no alias to expand, and too few of the marks that open a level to nest deeply."""
    has_alias = "&" in text and "*" in text
    return len(text) < MAX_VALUES and not has_alias and sum(map(text.count, "[{-:?")) < 1000


def _check_nesting(text: str, where: object) -> None:
    """Before anything is built, since the parser recurses and `<<` expands aliases."""
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, _Loader):
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = count - start
        if len(open_collections) > MAX_DEPTH:
            raise too_deep(where)
        if count > MAX_VALUES:
            raise too_many(where)


def read_table(path: Path, separator: str, first_line: int) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with the line that it starts on."""
    lines = io.StringIO(read_text(path)).readlines()[first_line - 1 :]
    # A quote that is never closed would swallow every later row, this last one too.
    reader = csv.reader([*lines, "\n", "\n"], delimiter=separator, skipinitialspace=True)
    rows, line, count = [], first_line, 0
    try:
        for cells in reader:
            if cells and reader.line_num == len(lines) + 2:
                raise csv.Error("a double quote is never closed")
            if any(cell.strip() for cell in cells):
                rows.append((line, [cell.strip() for cell in cells]))
                if (count := count + len(cells)) > MAX_VALUES:
                    raise too_many(path)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DocumentError(path, f"line {line}: {error}") from error
    return rows
