"""Swaps secret values for `[secret:NAME]`, and back for the agent or check that needs them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import IO, TypeVar
from urllib.parse import urlsplit

import msgspec

from skill_evals.errors import InputError
from skill_evals.patterns import lazy
from skill_evals.records import digest
from skill_evals.sandbox.view import PROXIES
from skill_evals.traces.trace import SECRET_MARK
from skill_evals.trials.secret_search import Content, Search, Span, spellings, squeezed

# Anything shorter turns up by chance in ordinary text.
SHORTEST = 8
CHUNK = 4 << 20
LONGEST_MARK = 512
_MARK = lazy(SECRET_MARK.pattern + rb"(?:\[as ([a-z0-9-]{1,20})(?: (\d{1,9}):(\d{1,9}))?\])?")
_ESCAPE = lazy(rb"\\(?:u[0-9a-fA-F]{4}|.)")

T = TypeVar("T")


def declared_values(names: Iterable[str]) -> dict[str, str]:
    values = {name: os.environ.get(name, "") for name in names}
    for name, value in values.items():
        if len(value) < SHORTEST:
            raise InputError(
                f"the secret {name} is " + (f"under {SHORTEST} characters" if value else "not set"),
                f"export {name}, or list it under `decoys` to have a value made up",
            )
    return values


def decoy_values(names: Iterable[str]) -> dict[str, str]:
    return {name: f"tok_{digest('decoy', name)[:32]}" for name in names}


def proxy_passwords() -> dict[str, str]:
    addresses = {name: os.environ.get(name, "") for name in PROXIES}
    return {name: urlsplit(url).password or "" for name, url in addresses.items() if "@" in url}


class Secrets:
    """`given` are for the agent to use; `kept` are only to be kept out of sight."""

    def __init__(self, given: Mapping[str, str], kept: Mapping[str, str] | None = None) -> None:
        self.given = dict(given)
        known = (*(kept or {}).items(), *given.items())
        self._values = tuple((name, value) for name, value in known if len(value) >= SHORTEST)

    @property
    def has_any(self) -> bool:
        return bool(self._values)

    @property
    def gives_real_one(self) -> bool:
        return self.given != decoy_values(self.given)

    def spans(self, content: Content) -> list[Span]:
        return _search(self._values).spans(content)

    def redact(self, content: bytes) -> bytes:
        """For reading: one mark for each secret, however many lines it took. JSON stays JSON."""
        parts: list[bytes] = []
        position, last = 0, None
        for span in self.spans(content):
            start, end = (span.start, span.end) if span.offset is None else _whole(content, span)
            between = content[position:start]
            goes_on = last and span.offset and last.offset is not None and last.name == span.name
            if not goes_on or squeezed(between):
                parts += between, f"[secret:{span.name}]".encode()
            position, last = max(position, end), span
        return b"".join([*parts, content[position:]]) if parts else content

    def conceal(self, content: bytes) -> bytes:
        """For what is given back to an agent or a check: `reveal` restores every byte."""
        return b"".join(concealed(content, self.spans(content)))

    def redact_record(self, record: T) -> T:
        return _with_texts(record, self.redact, is_idle=not self.has_any)

    def conceal_record(self, record: T) -> T:
        return _with_texts(record, self.conceal, is_idle=not self.has_any)

    def reveal(self, content: bytes) -> bytes:
        return _MARK.sub(self._revealed, content)

    def reveal_record(self, record: T) -> T:
        return _with_texts(record, self.reveal)

    def reveal_file(self, file: IO[bytes]) -> Iterator[bytes]:
        pending = b""
        while chunk := file.read(CHUNK):
            pending += chunk
            # A mark near the end may go on in the next chunk.
            cut = max(0, len(pending) - LONGEST_MARK)
            begun = pending.rfind(b"[secret:", max(0, cut - LONGEST_MARK), cut + len("[secret:"))
            cut = cut if begun < 0 else begun
            yield self.reveal(pending[:cut])
            pending = pending[cut:]
        yield self.reveal(pending)

    def _revealed(self, mark: re.Match[bytes]) -> bytes:
        name, spelling, start, end = (part.decode() for part in mark.groups(b""))
        text = spellings(self.given[name]).get(spelling or "plain") if name in self.given else None
        if text is None:
            return mark[0]
        return squeezed(text)[int(start) : int(end)] if start else text


def concealed(content: Content, spans: Iterable[Span]) -> Iterator[bytes]:
    """In chunks. A mark says how the secret was spelled, unless it was whole and plain."""
    position = 0
    for span in (*spans, None):
        stop = span.start if span else len(content)
        yield from (content[at : min(stop, at + CHUNK)] for at in range(position, stop, CHUNK))
        if span:
            how = span.spelling
            if span.offset is not None:
                how += f" {span.offset}:{span.offset + span.end - span.start}"
            yield f"[secret:{span.name}]{'' if how == 'plain' else f'[as {how}]'}".encode()
            position = span.end


@lru_cache(maxsize=32)
def _search(values: tuple[tuple[str, str], ...]) -> Search:
    return Search(values)


def _whole(content: bytes, span: Span) -> tuple[int, int]:
    """The span with all of any JSON escape that it starts or ends in."""
    start, end = span.start, span.end
    for edge in (span.start, span.end):
        backslash = content.rfind(b"\\", max(0, edge - 5), edge)
        run = content[max(0, backslash - 64) : backslash + 1]
        if backslash >= 0 and (len(run) - len(run.rstrip(b"\\"))) % 2:
            escape = _ESCAPE.match(content, backslash)
            if escape and escape.end() > edge:
                start, end = min(start, backslash), max(end, escape.end())
    return start, end


def _with_texts(record: T, change: Callable[[bytes], bytes], *, is_idle: bool = False) -> T:
    """Its keys come back sorted and its texts valid, even if `change` `is_idle`."""

    def changed(value: object) -> object:
        match value:
            case bytes():
                return change(value)
            case str():
                return change(value.encode(errors="surrogatepass")).decode(errors="replace")
            case dict():
                return {changed(key): changed(each) for key, each in value.items()}
            case list() | tuple():
                return [changed(each) for each in value]
        return value

    fields = msgspec.to_builtins(record, builtin_types=(bytes,), order="sorted")
    return msgspec.convert(
        fields if is_idle and _is_valid(fields) else changed(fields), type(record)
    )


def _is_valid(fields: object) -> bool:
    try:
        return bool(msgspec.json.encode(fields))
    except (UnicodeError, TypeError):
        return False
