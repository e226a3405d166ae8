"""Reads the fixed mocks of `claude plugin eval`, mocks/<server>/<tool>.md, as services."""

import re
from collections.abc import Iterator
from glob import escape
from pathlib import Path
from typing import Any

from skill_evals.cases.folders import is_file, is_folder, matching, real
from skill_evals.cases.frontmatter import read_page
from skill_evals.cases.model import Check
from skill_evals.cases.services import ServedTool, Service, ToolReply, as_text
from skill_evals.documents import convert, read_json, read_text
from skill_evals.errors import InputError
from skill_evals.patterns import lazy
from skill_evals.records import Record

_FILE = lazy(r"\{\{file:((?:[^{}]|\{[^{}]*\})+)\}\}")
_INPUT = lazy(r"\{input\.([\w.-]+)\}")
_TYPES = ("string", "number", "boolean", "array", "object")


class _Mock(Record, frozen=True):
    type: str = "fixed"
    expect: dict[str, Any] = {}
    error: bool = False


class _Listed(Record, frozen=True, rename="camel"):
    name: str
    description: str = ""
    input_schema: dict[str, Any] = {}


def mock_folders(case: Path, root: Path) -> list[Path]:
    """The outermost first, since a nearer file replaces one of the same name."""
    above = [folder for folder in (case, *case.parents) if folder.is_relative_to(root)]
    top = next((n for n, folder in enumerate(above) if folder.name == "evals"), 1)
    return [one / "mocks" for one in reversed(above[: top + 1]) if is_folder(one / "mocks")]


def read_mocks(folders: list[Path], root: Path) -> tuple[dict[str, Service], tuple[Check, ...]]:
    """Also one required check for all their `expect`s, since breaking any scores 0 there."""
    pages: dict[tuple[str, str], Path] = {}
    listed: dict[tuple[str, str], _Listed] = {}
    for folder in folders:
        pages |= {(p.parent.name, p.stem): p for p in sorted(folder.glob("[!.]*/*.md"))}
        for path in sorted(folder.glob("*/_tools.json")):
            saved = read_json(_inside(path, root))
            tools = saved.get("result", saved).get("tools") if isinstance(saved, dict) else saved
            found = convert(tools, list[_Listed], str(path))
            listed |= {(path.parent.name, tool.name): tool for tool in found}
    servers: dict[str, dict[str, ServedTool]] = {}
    expected = {}
    for (server, tool), path in pages.items():
        page, place = read_page(_inside(path, root)), f"mocks/{server}/{path.name}"
        if page.fault:
            raise InputError(f"{place}: {page.fault}")
        mock = convert(page.fields, _Mock, place)
        if mock.type != "fixed" or tool == "_server":
            raise InputError(f"{place} is played by a model", "only fixed mocks are read")
        replies = tuple(
            ToolReply(when, error=text or "Error") if mock.error else ToolReply(when, text)
            for when, text in _answers(page.body.strip(), path.parent, root, {})
        )
        if not replies:
            raise InputError(f"{place} answers from a file that is not there")
        known = listed.get((server, tool), _Listed(tool))
        served = ServedTool(known.description, known.input_schema, replies=replies)
        servers.setdefault(server, {})[tool] = served
        if mock.expect:
            rules = [_rule(key.split("."), value) for key, value in mock.expect.items()]
            expected[f"{server}.{tool}"] = {"allOf": rules}
    params = {"breaks": expected, "at_most": 0}
    guard = Check("service_called", params, "every call is as its mock expects", required=True)
    services = {server: Service(tools=tools) for server, tools in servers.items()}
    return services, (guard,) if expected else ()


def _inside(path: Path, root: Path) -> Path:
    if not real(path).is_relative_to(root):
        raise InputError(f'the mock "{path.name}" lies outside the repository')
    return path


def _answers(
    body: str, folder: Path, root: Path, given: dict[str, str], start: int = 0
) -> Iterator[tuple[dict[str, Any], str]]:
    """The body with its files read in: once for each file that the input may choose."""
    if not (found := _FILE.search(body, start)):
        when: dict[str, Any] = {}
        for path, value in given.items():
            *above, last = path.split(".")
            inner = when
            for key in above:
                inner = inner.setdefault(key, {})
            inner[last] = value
        yield when, body
        return
    parts = _INPUT.split(_INPUT.sub(lambda one: given.get(one[1], one[0]), found[1].strip()))
    texts, keys = parts[::2], parts[1::2]
    for name in matching("*".join(map(escape, texts)), folder):
        chosen = re.fullmatch("([^/]*)".join(map(re.escape, texts)), name)
        if chosen and is_file(folder / name):
            before = body[: found.start()] + read_text(_inside(folder / name, root)).rstrip("\n")
            more = given | dict(zip(keys, chosen.groups(), strict=True))
            yield from _answers(before + body[found.end() :], folder, root, more, len(before))


def _rule(path: list[str], value: Any) -> dict[str, Any]:
    """One line of `expect`, as JSON Schema."""
    if path:
        inner = {path[0]: _rule(path[1:], value)}
        return {"type": "object", "required": path[:1], "properties": inner}
    if value in _TYPES:
        return {"type": value}
    if isinstance(value, str) and (found := re.fullmatch(r"/(.*)/([is]*)", value)):
        return {"pattern": f"(?{found[2]}){found[1]}" if found[2] else found[1]}
    allowed = value if isinstance(value, list) else [value]
    return {"enum": [*allowed, *(as_text(one) for one in allowed if not isinstance(one, str))]}
