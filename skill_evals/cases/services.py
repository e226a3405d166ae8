"""A case's services as they are written, and which calls each of their keys stands for."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from msgspec import Meta
from msgspec.structs import replace

from skill_evals.patterns import lazy
from skill_evals.records import Record

ServiceKind = Literal["http", "command", "tool"]

# Our stand-in for a command, or the harness itself, cannot work without the real one of these.
NEVER_REPLACED = frozenset(
    ("bash", "sh", "env", "cat", "head", "mktemp", "mv", "rm", "sleep", "python3", "node", "git")
)
_ROUTE = lazy(r"\s*(?:([A-Za-z]+|\*)(?:\s+|$))?(?:([/*]\S*)\s*(.*))?", re.DOTALL)
_FLAG = lazy(r"--?[A-Za-z][\w.-]*")


class _Strict(Record, frozen=True, forbid_unknown_fields=True):
    pass


class Response(_Strict, frozen=True):
    """An HTTP response, whose body is `json` or `text`."""

    status: Annotated[int, Meta(ge=200, le=599)] = 200
    json: Any = None
    text: str = ""
    headers: dict[str, str] = {}


class Output(_Strict, frozen=True):
    """What a command prints, and how it ends."""

    stdout: str = ""
    stderr: str = ""
    exit_code: Annotated[int, Meta(ge=0, le=255)] = 0


class ToolReply(_Strict, frozen=True):
    """For calls that have the arguments in `when`. Replies with the same `when` come in turn."""

    when: dict[str, Any] = {}
    returns: Any = None
    error: str = ""


class ServedTool(_Strict, frozen=True):
    """An MCP tool. `returns` or `error` is for the calls that none of its `replies` fits."""

    description: str = ""
    parameters: dict[str, Any] = {}
    returns: Any = None
    error: str = ""
    replies: tuple[ToolReply, ...] = ()


class Service(_Strict, frozen=True):
    """HTTP `routes`, a program to `start`, a `command`, or MCP `tools`."""

    routes: dict[str, str | Response | tuple[str | Response, ...]] = {}
    start: str = ""
    # A path that answers once the program is ready, and what it needs beside the files it names.
    ready: str = ""
    files: tuple[str, ...] = ()
    command: dict[str, str | Output | tuple[str | Output, ...]] = {}
    tools: dict[str, ServedTool] = {}
    # A call with no answer is the agent's mistake, and no gap in the eval.
    complete: bool = False

    @property
    def kind(self) -> ServiceKind:
        return "command" if self.command else "tool" if self.tools else "http"


def as_served(services: Mapping[str, Service]) -> dict[str, Service]:
    """Without what no agent can notice, so that changing it reruns nothing."""
    return {name: replace(one, complete=False, files=()) for name, one in services.items()}


def named(services: Mapping[str, Service], kind: ServiceKind) -> list[str]:
    return [name for name, service in services.items() if service.kind == kind]


def variable_stem(name: str) -> str:
    """An HTTP service's address is in this variable with `_URL` after it."""
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


def command_pattern(words: Iterable[str]) -> str:
    return shlex.join(words)


class Route(NamedTuple):
    """`POST /tickets?team=ops {"urgent": true}`. A request may have more than is named."""

    method: str
    path: str
    query: str
    body: str

    @classmethod
    def read(cls, key: str) -> "Route":
        if not (found := _ROUTE.fullmatch(key)):
            raise ValueError('write it as "GET /path"')
        path, _, query = (found[2] or "*").partition("?")
        return cls((found[1] or "*").upper(), path, query, (found[3] or "").strip())

    def fits(self, request: str, body: str) -> bool:
        method, _, target = request.partition(" ")
        path, _, query = target.partition("?")
        asked = parse_qsl(query, keep_blank_values=True)
        return (
            self.method in ("*", method)
            and self._has_path(unquote(path).rstrip("/"))
            and all(
                any(name == key and _is_like(value, given) for key, given in asked)
                for name, value in parse_qsl(self.query, keep_blank_values=True)
            )
            and _has_body(self.body, body)
        )

    @property
    def exactness(self) -> int:
        return len(re.sub(r"\*|(?<=/)\{\w+\}", "", " ".join(self)))

    def _has_path(self, path: str) -> bool:
        """`{id}` stands for one part of it, and `*` for anything."""
        wanted = unquote(self.path).rstrip("/")
        is_open = "*" in wanted or wanted.count("/") == path.count("/")
        return is_open and _is_like(re.sub(r"\{\w+\}", "*", wanted), path)


class Arguments(NamedTuple):
    """A command's. `*` stands for any text in a word, and at the end for any more arguments."""

    words: tuple[str, ...]
    is_open: bool

    @classmethod
    def read(cls, key: str, name: str) -> "Arguments":
        words = shlex.split(key)
        words = words[1:] if words[:1] == [name] else words
        is_open = words[-1:] == ["*"]
        return cls(_apart(words[:-1] if is_open else words), is_open)

    def fits(self, given: Sequence[str]) -> bool:
        """Nobody tells us which flags take a value: those do that a word follows on both sides."""
        given = _apart(given)
        valued = _followed(self.words) & _followed(given)
        flags, operands = _parts(self.words, valued)
        given_flags, given_operands = _parts(given, valued)
        for flag, value in sorted(flags, key=lambda pair: "*" in pair[1]):
            same = [one for one in given_flags if one[0] == flag and _is_word(value, one[1])]
            if not same:
                return False
            given_flags.remove(same[0])
        if given_flags and not self.is_open:
            return False
        waiting = [word for word, _ in operands]
        for word, after in given_operands:
            if waiting and _is_word(waiting[0], word):
                del waiting[0]
            elif not self.is_open or (waiting and not after):  # else perhaps a flag's value
                return False
        return not waiting

    @property
    def exactness(self) -> int:
        return 2 * len(" ".join(self.words).replace("*", "")) + (not self.is_open)


def has_values(wanted: Any, given: Any) -> bool:
    """Whether JSON holds all that is wanted. Other keys, and 7 against "7", do not matter."""
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(
            key in given and has_values(value, given[key]) for key, value in wanted.items()
        )
    if isinstance(wanted, list | tuple):
        is_alike = isinstance(given, list) and len(given) == len(wanted)
        return is_alike and all(map(has_values, wanted, given))
    return wanted == given or _is_like(as_text(wanted), as_text(given))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def json_in(text: str) -> dict[str, Any] | list[Any] | None:
    try:
        value = json.loads(text) if text.lstrip()[:1] in ("{", "[") else None
    except (ValueError, RecursionError):
        return None
    return value


def _has_body(wanted: str, body: str) -> bool:
    if (value := json_in(wanted)) is None:
        return not wanted or _is_like(f"*{wanted}*", body)
    sent = json_in(body)
    return has_values(value, dict(parse_qsl(body)) if sent is None else sent)


def _is_like(pattern: str, text: str) -> bool:
    only_stars = re.sub(r"[?[]", r"[\g<0>]", " ".join(pattern.split()))
    return fnmatchcase(" ".join(text.split()), only_stars)


def _is_word(pattern: str, word: str) -> bool:
    if (value := json_in(pattern)) is not None:
        return has_values(value, json_in(word))
    if re.fullmatch(r"\w+(,\w+)+", pattern):  # as in `--json title,number`
        return sorted(pattern.split(",")) == sorted(word.replace(" ", "").split(","))
    return _is_like(pattern, word)


def _apart(words: Iterable[str]) -> tuple[str, ...]:
    """`--state=open` as two words."""
    split = ((word, word.split("=", 1)) for word in words)
    return tuple(
        part for word, parts in split for part in (parts if _FLAG.fullmatch(parts[0]) else [word])
    )


def _followed(words: Sequence[str]) -> set[str]:
    pairs = zip(words, words[1:], strict=False)  # noqa: RUF007
    return {flag for flag, word in pairs if _FLAG.fullmatch(flag) and not _FLAG.fullmatch(word)}


def _parts(
    words: Sequence[str], valued: set[str]
) -> tuple[list[tuple[str, str]], list[tuple[str, bool]]]:
    """Flags with their values, and the other words with whether each comes after a flag."""
    flags: list[tuple[str, str]] = []
    operands = []
    for before, word in zip(("", *words), words, strict=False):
        if _FLAG.fullmatch(word):
            flags.append((word, ""))
        elif before in valued:
            flags[-1] = (before, word)
        else:
            operands.append((word, bool(_FLAG.fullmatch(before))))
    return flags, operands
