"""`each`: one written case becomes a case for every file of a glob, or every row of a table."""

import csv
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from glob import iglob
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from skill_evals.cases.folders import is_file, is_litter, real
from skill_evals.cases.formats.sentences import sentence_check
from skill_evals.documents import (
    DocumentError,
    check_repeated,
    make_room,
    read_table,
    read_text,
    suggest,
)
from skill_evals.errors import InputError
from skill_evals.patterns import lazy
from skill_evals.records import digest

MAX_CASES = 2000

# Not a service's {{input.NAME}}, nor a template's {{.Name}} or {{#if}}.
PLACEHOLDER = lazy(r"\{\{(\{\{[^{}]*\}\})\}\}|\{\{ *(?!input\.)(\w[^{}\n|]{0,100}?) *\}\}")
_LOOKED = "looked from the eval file's folder, the one above it and the repository's root"
_OF_A_FILE = ("file", "stem", "folder", "text")
_NOT_FOR_THE_AGENT = (
    *("checks", "expectations", "validators", "solution", "should_trigger", "may_edit"),
    *("id", "name", "description", "tags", "known_issue", "draft"),
)

# Places in a case, as keys joined by slashes.
_SHELL = lazy(
    r"/((setup|solution)(/commands)?|stand_ins/[^/]+|services/[^/]+/start|validators/cmd"
    r"|checks/(verify(/command)?|smoke_test/start))"
)
_PATTERN = lazy(r"/checks/(\w+_matches|(?!json_value/).*/(pattern|arguments_match))")
_GLOB = lazy(
    r"/(fixture|files(/source)?|may_edit|checks/(\w+/(path|allow|matches)|file_\w+|clean_tree))"
)
_SHELL_MARK = lazy(r"(?s)\\.|\$\(\(?|\$\{|\$'|<<<?|(?<!\S)#|['\"`()}\s]")
_RUNS_CODE = lazy(
    r"\b(?:(?:\w{0,2}sh|python[\d.]*|node|perl|ruby)(?: +-\S+)* +-\w*[ce]|awk|sed|jq)(?: +-\S+)* +$"
    r"|\beval [^;&|\n]*$"
)


class Item(NamedTuple):
    """One case, as it could have been written. `place` names its row or file."""

    row: dict[str, Any]
    place: str
    warning: str = ""


class Expansion(NamedTuple):
    items: list[Item]
    # It holds the expected values, so it is part of the answer key.
    table: Path | None = None


def expand(written: dict[str, Any], path: Path, root: Path, room: int) -> Expansion:
    """The cases for one that has `each`, of which there may be `room`. Raises InputError."""
    source = written["each"]
    if not isinstance(source, str) or not source.strip() or "\0" in source:
        raise InputError("`each` takes one glob or CSV file", "such as evals/pages/*.html")
    source = source.strip().replace("\\", "/")
    template = _with_typed_checks({key: one for key, one in written.items() if key != "each"})
    if not _inputs(template):
        hint = "put {{file}}, or a {{column}} of the table, in the prompt"
        raise InputError("`each` would give the agent the same case every time", hint)
    if "*" in source or "?" in source:
        return Expansion(list(_of_files(template, source, path, root, room)))
    if not source.lower().endswith((".csv", ".tsv")):
        hint = "save a spreadsheet as CSV; for a folder's files, write FOLDER/*"
        raise InputError(f'each: "{source}" is neither a glob nor a CSV file', hint)
    table = next(filter(is_file, (base / source for base in _bases(source, path, root))), None)
    if table is None or not real(table).is_relative_to(root):
        raise InputError(f'each: no file "{source}" in the repository', _LOOKED)
    return Expansion(_of_rows(template, table, source, room), real(table))


def _bases(source: str, path: Path, root: Path) -> list[Path]:
    """In the order in which fixtures are looked for."""
    here = path.parent
    near = (here.parent, here) if here.name.lower() in ("evals", "eval") else (here, here.parent)
    bases = (*near, here / "files", here / "fixtures", root)
    inside = [base for base in bases if real(base / source).is_relative_to(root)]
    return [base for base in inside if base.is_relative_to(root) and not source.startswith("/")]


def _require_room(template: dict[str, Any], source: str, count: int, room: int) -> None:
    if count > room:
        message = f'each: "{source}" takes this file past the limit of {MAX_CASES:,} cases'
        raise InputError(message, "take a sample")
    check_repeated(template, count, "each")


def _of_files(
    template: dict[str, Any], glob: str, path: Path, root: Path, room: int
) -> Iterator[Item]:
    used = _names(template)
    if unknown := sorted(used - set(_OF_A_FILE)):
        raise InputError(f"a glob has no {{{{{unknown[0]}}}}}", suggest(unknown[0], _OF_A_FILE))
    base, names = _matches(glob, path, root, room + 1)
    _require_room(template, glob, len(names), room)
    is_given = "file" in _inputs(template) and "file" not in _names(template.get("files"))
    fixed = len(PurePosixPath(re.split(r"[*?]", glob)[0] + "x").parts) - 1
    for name in names:
        file = PurePosixPath(name)
        if not real(base / name).is_relative_to(root):
            raise InputError(f'each: "{name}" is outside the repository', "copy it into the evals")
        values = {"file": file.name, "stem": file.stem, "folder": (base / name).parent.name}
        values["text"] = read_text(base / name) if "text" in used else ""
        row = _named(_filled(template, values, name), template, "/".join(file.parts[fixed:]))
        if is_given:
            # Without its folder, whose name may be the answer.
            row["files"] = [*row.get("files", ()), {"path": file.name, "source": name}]
        yield Item(row, name)


def _matches(glob: str, path: Path, root: Path, most: int) -> tuple[Path, list[str]]:
    for base in _bases(glob, path, root):
        found = iglob(glob.replace("[", "[[]"), root_dir=base, recursive=True)  # noqa: PTH207
        clean = (name for name in found if not any(map(is_litter, name.split("/"))))
        files = (name for name in clean if is_file(base / name) and base / name != path)
        if names := sorted(islice(files, most)):
            if odd := next((name for name in names if re.search("[\ud800-\udfff]", name)), None):
                raise InputError(f"each: the name {odd!a} is not UTF-8", "rename the file")
            return base, names
    raise InputError(f'each: no file in the repository matches "{glob}"', _LOOKED)


def _of_rows(template: dict[str, Any], table: Path, source: str, room: int) -> list[Item]:
    used, inputs = _names(template), sorted(_inputs(template))
    try:
        header, rows = _table(table, used)
    except DocumentError as error:
        raise DocumentError(source, error.cause, error.hint) from error
    _require_room(template, source, len(rows), room)
    line, last = rows[-1]
    if not all(last) and re.fullmatch(
        r"(?i)(grand |sub)?(totals?|sum):?", next(filter(None, last))
    ):
        raise InputError(f"{source}, line {line}: a row of totals is no case", "delete it")
    items: dict[str, Item] = {}
    for line, cells in rows:
        place, values = f"{source}, line {line}", dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]):
            hint = "put double quotes around a cell that holds the separator"
            raise InputError(f"{place}: more cells than columns", hint)
        if absent := sorted(used - values.keys()):
            raise InputError(f'{place}: no cell for the column "{absent[0]}"')
        if not any(values[name] for name in inputs):
            raise InputError(f'{place}: "{inputs[0]}" is empty', "fill it in, or delete the row")
        # From what the agent gets, so that moving a row or correcting its answer renames nothing.
        own = values.get("id") or digest([values[name] for name in inputs])[:8]
        row = _named(_filled(template, values, place), template, own)
        first = items.setdefault(row["id"], Item(row, place))
        if first.row != row:
            hint = 'give each row a value of its own in a column "id"'
            raise InputError(f"{place} is the same case as {first.place}, but differs", hint)
        if first.place != place:
            items[row["id"]] = first._replace(warning=f"{place} repeats it, and is left out")
    return list(items.values())


def _table(table: Path, used: set[str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the first line that has the columns, since a title may stand above it."""
    lines = enumerate(read_text(table).split("\n", 50)[:50], 1)
    tries = [(n, mark, _columns(line, mark)) for n, line in lines for mark in ",;\t|"]
    line, separator, header = max(
        tries, key=lambda one: (len(used.intersection(one[2])), -one[0], len(one[2]))
    )
    if absent := sorted(used - set(header)):
        known = header if used & set(header) else max((one[2] for one in tries), key=len)
        raise DocumentError(table, f'no column "{absent[0]}"', suggest(absent[0], known))
    if twice := sorted(name for name in used if header.count(name) > 1):
        raise DocumentError(table, f'line {line}: two columns are called "{twice[0]}"')
    (_, first), *rows = read_table(table, separator, line)
    if not (rows := [row for row in rows if row[1] != first]):
        raise DocumentError(table, "it has no rows")
    return header, rows


def _columns(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    names = list(map(_plain, cells))
    while names and not names[-1]:
        names.pop()
    return names


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def _named(row: dict[str, Any], template: dict[str, Any], own: str) -> dict[str, Any]:
    key = "id" if "id" in template else "name"
    given = str(row.get(key, ""))
    return row | {"id": given if _names(template.get(key)) else f"{given}-{own}" if given else own}


def _with_typed_checks(row: dict[str, Any]) -> dict[str, Any]:
    """The author's words decide what kind of check a sentence is, and a cell's never do."""
    sentences = row.get("expectations", ())
    typed = [sentence_check(one) for one in sentences if isinstance(one, str)]
    checks = [{one.kind: one.params, "label": one.text} for one in typed]
    for check in row.get("checks", ()):
        value = check.get("json_value") if isinstance(check, dict) else None
        is_cell = isinstance(value, dict) and _names(value.get("equals"))
        checks.append(
            check | {"json_value": {"loosely": True} | (value or {})} if is_cell else check
        )
    unread = [one for one in sentences if not isinstance(one, str)]
    return row | {"expectations": unread, "checks": checks}


def _inputs(template: dict[str, Any]) -> set[str]:
    return _names({key: one for key, one in template.items() if key not in _NOT_FOR_THE_AGENT})


def _names(value: object) -> set[str]:
    names: set[str] = set()

    def note(text: str, place: str) -> str:
        names.update(_plain(found[2]) for found in PLACEHOLDER.finditer(text) if found[2])
        return text

    _mapped(value, note)
    return names


def _mapped(value: Any, change: Callable[[str, str], str], place: str = "") -> Any:
    if isinstance(value, dict):
        return {
            _mapped(key, change): _mapped(one, change, f"{place}/{key}")
            for key, one in value.items()
        }
    if isinstance(value, list):
        return [_mapped(one, change, place) for one in value]
    return change(value, place) if isinstance(value, str) else value


def _filled(template: dict[str, Any], values: Mapping[str, str], where: str) -> dict[str, Any]:
    def fill(text: str, place: str) -> str:
        def written(found: re.Match[str]) -> str:
            if found[1]:
                return found[1]
            value = values[_plain(found[2])]
            make_room(len(value) + 100, where)
            if _SHELL.fullmatch(place):
                safe = _for_shell(value, text[: found.start()])
                hint = "pass it as an argument of its own"
            elif _PATTERN.fullmatch(place):
                safe = re.escape(value)
            else:
                safe = None if _GLOB.fullmatch(place) and re.search(r"[*?]", value) else value
                hint = "* and ? are wildcards there"
            if safe is None:
                raise InputError(f"{where}: {found[0]} would not stay text in {text[:60]!r}", hint)
            return safe

        return PLACEHOLDER.sub(written, text)

    return dict(_mapped(template, fill))


def _for_shell(value: str, before: str) -> str | None:
    """Quoted for where it stands. None where it would be read as code, whatever the quotes."""
    if re.fullmatch(r"[\w.-]+", value):
        return value
    opened: list[str] = []
    word = 0
    for found in _SHELL_MARK.finditer(before):
        mark, inside = found[0], opened[-1] if opened else ""
        if inside in ("'", "#"):
            if mark[-1] == ("'" if inside == "'" else "\n"):
                opened.pop()
        elif mark in ("`", "$((") or (mark in ("<<", "$'") and inside != '"'):
            return None
        elif (inside, mark) in (('"', '"'), ("(", ")"), ("$(", ")"), ("${", "}")):
            opened.pop()
        elif mark in ("$(", "${") or (mark in "'\"(#" and inside != '"'):
            opened.append(mark)
        elif mark.isspace() and inside != '"':
            word = found.end()
    inside = opened[-1] if opened else ""
    if inside == "#" or "${" in opened or _RUNS_CODE.search(before[:word]):
        return None
    if inside != "'" and before.endswith(("\\", "$")):
        return None
    around = inside if inside in ("'", '"') else ""
    return around + shlex.quote(value) + around
