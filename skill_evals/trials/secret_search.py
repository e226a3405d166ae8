"""Finds secret values in bytes: whole or in part, in common encodings, and across line breaks.

White space is taken out of the text, and each aligned eight bytes of the rest are looked up among
those of every spelling. So the time does not grow with the number or length of the secrets.
"""

import base64
import html
import json
import mmap
import re
import string
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from skill_evals.patterns import lazy

Content = bytes | mmap.mmap

# A part of a secret counts from this many random characters.
SHORTEST_PART = 16
WINDOW = 4 << 20
_OVERLAP = 16 << 10
_SEED = 8
# What may stand between two lines of one secret: a line number, or a hex dump's other columns.
_LONGEST_BREAK = 100
_SHORTEST_LINE = 4
_GAPS = b" \t\r\n\\"
_TO_SPACES = bytes.maketrans(_GAPS, b" " * len(_GAPS))
# Quotes and the punctuation around them stay, so that JSON stays JSON.
_PIECE = lazy(rb'[\w+/-](?:[^ "]*[\w+/-])?')

_WORD_WEIGHT = 0.4
_WORDS = lazy(rb"[A-Z]?[a-z]{2,}(?:[A-Z][a-z]{2,})*\d{0,4}|[A-Z]{2,15}\d{0,4}|\d{1,6}")
_SEQUENCES = f"{string.digits}0{string.ascii_letters}".encode()
_HAS_FIELDS = lazy(rb"://|[{;\n]")
_PUBLIC = lazy(
    rb"(?<![\w-])eyJ[\w-]+\.[\w-]*\."  # a JWT, up to its signature
    rb"|://[\w.-]+|(?<=@)[\w-]+\.[\w.-]+"  # a user and a host
    rb"|MII\S{0,7}ADANBgkqhkiG9w0BAQEFAASC\S{0,16}|b3BlbnNzaC1rZXktdjE\S{0,51}"  # keys' headers
    rb"|(.{1,3}?)\1{3,}"  # padding
)
_PASSWORD = lazy(r"""(?i)://[^/:@\s]*:([^/\s]+)@|(?:password|pwd)"?\s*[=:]\s*"?([^\s;&"]+)""")


class Span(NamedTuple):
    """With no `offset`, all of a spelling. Else a piece of it, counted without white space."""

    start: int
    end: int
    name: str
    spelling: str
    offset: int | None = None


def text_spellings(value: str) -> dict[str, bytes]:
    once, as_utf8 = (json.dumps(value, ensure_ascii=only)[1:-1] for only in (True, False))
    texts = {
        "plain": value,
        "json": once,
        "json-utf8": as_utf8,
        "json-twice": json.dumps(once)[1:-1],
        "json-utf8-twice": json.dumps(as_utf8)[1:-1],
        "url": quote(value, safe=""),
        "url-path": quote(value),
        "url-form": quote_plus(value),
        "url-js": quote(value, safe="!*'()"),
    }
    quoted = {
        "html": html.escape(value),
        "xml": html.escape(value, quote=False),
        "csv": value.replace('"', '""'),
        "sql": value.replace("'", "''"),
    }
    for name, text in quoted.items():
        texts[name] = text
        texts[f"{name}-json"] = json.dumps(text)[1:-1]
        texts[f"{name}-utf8"] = json.dumps(text, ensure_ascii=False)[1:-1]
    return {spelling: text.encode() for spelling, text in texts.items()}


def _with_password(value: str) -> Iterator[tuple[str, str]]:
    """The value, and any password within it that is random but too short to count as a part.
    Each comes with the ending of its spellings' names."""
    yield "", value
    if found := _PASSWORD.search(value):
        password = unquote(found[1]) if found[1] else found[2]
        if _SEED <= sum(_weights(password.encode())) < SHORTEST_PART:
            yield "-pw", password


@lru_cache(maxsize=256)
def spellings(value: str) -> dict[str, bytes]:
    """By the names that marks give them."""
    parts = _with_password(value)
    return {how + end: text for end, part in parts for how, text in _spellings(part).items()}


def _in_base64(raw: bytes, skip: int) -> bytes:
    return base64.b64encode(raw[skip : skip + (len(raw) - skip) // 3 * 3])


def _spellings(value: str) -> dict[str, bytes]:
    """Base64, and hex in 16-bit words, depend on where in the data the value starts."""
    found, raw = text_spellings(value), value.encode()
    for skip in range(3):
        once = found[f"base64-{skip}"] = _in_base64(raw, skip)
        found[f"base64-url-{skip}"] = once.replace(b"+", b"-").replace(b"/", b"_")
        if len(raw) >= SHORTEST_PART:  # as a registry's login is in a Kubernetes secret
            found |= {f"base64-{skip}-{again}": _in_base64(once, again) for again in range(3)}
    found |= {"hex": raw.hex().encode(), "hex-upper": raw.hex().upper().encode()}
    for skip in range(2):
        words = (raw[at : at + 2][::-1] for at in range(skip, len(raw) - 1, 2))
        found[f"hex-words-{skip}"] = b"".join(words).hex().encode()
    wide = value.encode("utf-16-le").rstrip(b"\0")
    return found | {"utf16": wide, "utf16-json": wide.replace(b"\0", rb"\u0000")}


def is_blank(window: bytes) -> bool:
    """Large files are often sparse, and zeros are quick to tell."""
    return window[:1] == b"\0" and window == bytes(len(window))


def squeezed(content: bytes) -> bytes:
    return _without_escapes(content).translate(None, _GAPS)


def _without_escapes(content: bytes) -> bytes:
    """Of the same length, so that positions hold."""
    if b"\\" not in content:
        return content
    return content.replace(b"\\n", b"  ").replace(b"\\r", b"  ").replace(b"\\t", b"  ")


def _weights(value: bytes) -> list[float]:
    """How much each byte says that a text holds this secret, and not just something like it."""
    weights = [0.0] * len(value)
    familiar = 0.0 if _HAS_FIELDS.search(value) else _WORD_WEIGHT
    for word in re.finditer(rb"[A-Za-z0-9]+", value):
        weight = familiar if _WORDS.fullmatch(word[0]) else 1.0
        weights[word.start() : word.end()] = [weight] * len(word[0])
    for at in range(len(value) - 3):
        if value[at : at + 4] in _SEQUENCES:
            weights[at : at + 4] = [familiar / 2] * 4
    for public in _PUBLIC.finditer(value):
        weights[public.start() : public.end()] = [0.0] * len(public[0])
    return weights


class _Run(NamedTuple):
    """`length` bytes that are at `at` in the squeezed text, and at `offset` in a spelling."""

    at: int
    offset: int
    length: int


class _Spelled:
    def __init__(self, name: str, spelling: str, text: bytes, sums: list[float]) -> None:
        self.name, self.spelling, self.text, self._sums = name, spelling, text, sums
        self.has_parts = sums[-1] >= SHORTEST_PART
        self.is_encoded = spelling.startswith(("base64", "hex", "utf16"))

    def weight(self, offset: int, length: int) -> float:
        scale = (len(self._sums) - 1) / len(self.text)
        return self._sums[round((offset + length) * scale)] - self._sums[round(offset * scale)]

    def seeds(self) -> Iterator[tuple[bytes, int]]:
        """Not those that ordinary text is full of."""
        for offset in range(len(self.text) - _SEED + 1):
            seed = self.text[offset : offset + _SEED]
            if self.weight(offset, _SEED) if self.has_parts else len(set(seed)) > 2:
                yield seed, offset

    def is_found_in(self, runs: list[_Run]) -> bool:
        if sum(self.weight(run.offset, run.length) for run in runs) >= SHORTEST_PART:
            return True
        missing = len(self.text) - sum(run.length for run in runs)
        if len(runs) > 1:
            return self.is_encoded and missing < 2 * _SHORTEST_LINE
        return not missing and (self.is_encoded or self._sums[-1] > SHORTEST_PART / 4)

    def follow(self, text: bytes, at: int, offset: int, floor: int = 0) -> list[_Run]:
        """The run through this place, and those on the lines before and after it."""
        runs = [self._run(text, at, offset, floor)]
        while runs[0].offset >= _SHORTEST_LINE:
            first = runs[0]
            line = self.text[first.offset - _SHORTEST_LINE : first.offset]
            found = text.rfind(line, max(floor, first.at - _LONGEST_BREAK), first.at)
            if found < 0:
                break
            run = self._run(text, found, first.offset - _SHORTEST_LINE, floor)
            runs.insert(0, run._replace(length=first.offset - run.offset))
        while (end := runs[-1].offset + runs[-1].length) <= len(self.text) - _SHORTEST_LINE:
            after = runs[-1].at + runs[-1].length
            found = text.find(self.text[end : end + _SHORTEST_LINE], after, after + _LONGEST_BREAK)
            if found < 0:
                break
            runs.append(self._run(text, found, end, found))
        return runs

    def _run(self, text: bytes, at: int, offset: int, floor: int) -> _Run:
        back = _shared(text[max(floor, at - offset) : at][::-1], self.text[:offset][::-1])
        forward = _shared(text[at : at + len(self.text) - offset], self.text[offset:])
        return _Run(at - back, offset - back, back + forward)


class Search:
    def __init__(self, values: Iterable[tuple[str, str]]) -> None:
        """Where two names have one value, the later is reported."""
        self._exact: dict[bytes, tuple[str, str]] = {}
        self._seeds: dict[int, list[tuple[_Spelled, int]]] = {}
        # Too short to be sure of holding an aligned seed.
        self._short: list[_Spelled] = []
        self._plain: dict[str, _Spelled] = {}
        for value, name in {value: name for name, value in values}.items():
            for ending, part in _with_password(value):
                for spelling, text in reversed(text_spellings(part).items()):
                    # A password that is also a secret of its own goes by that name.
                    if not (ending and text in self._exact and self._exact[text][0] != name):
                        self._exact[text] = name, spelling + ending
                self._add(name, part, ending)
        longest_first = sorted(self._exact, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, longest_first)))

    def _add(self, name: str, value: str, ending: str) -> None:
        sums = [0.0, *accumulate(_weights(value.encode()))]
        texts = {squeezed(text): how + ending for how, text in reversed(_spellings(value).items())}
        for text, spelling in texts.items():
            if len(text) < _SEED:
                continue
            spelled = _Spelled(name, spelling, text, sums)
            if spelling == "plain":
                self._plain[name] = spelled
            if len(text) < 2 * _SEED - 1 or (spelling.startswith("base64") and not sums[-1]):
                self._short.append(spelled)
                continue
            for seed, offset in spelled.seeds():
                places = self._seeds.setdefault(memoryview(seed).cast("Q")[0], [])
                if len(places) < 16:
                    places.append((spelled, offset))

    def spans(self, content: Content) -> list[Span]:
        """In order, and none overlapping."""
        if not self._exact:
            return []
        exact = []
        if any(content.find(text, 0) >= 0 for text in self._exact):
            exact = [Span(*m.span(), *self._exact[m[0]]) for m in self._pattern.finditer(content)]
        pieces: list[Span] = []
        for start in range(0, len(content), WINDOW):
            window = content[start : start + WINDOW + _OVERLAP]
            if is_blank(window):
                continue
            if exact:
                window = _blotted(window, start, exact)
            found = self._pieces(window)
            pieces += (s._replace(start=s.start + start, end=s.end + start) for s in found)
        return sorted([*exact, *_apart(pieces)]) if pieces else exact

    def _pieces(self, window: bytes) -> Iterator[Span]:
        found = list(self._found(squeezed(window)))
        if not found:
            return
        spaced = _without_escapes(window).translate(_TO_SPACES)
        position = passed = 0
        runs = ((run, spelled) for spelled, runs in found for run in runs)
        for run, spelled in sorted(runs, key=lambda pair: pair[0]):
            position, passed = _advance(spaced, position, run.at - passed), run.at
            end = _advance(spaced, position, run.length)
            text = window[position:end].lstrip()
            is_phrase = not (spelled.has_parts or spelled.is_encoded) and b" " in text
            if is_phrase and not re.search(rb"[\n\\]", text):
                continue  # "open sesame" is not the secret "opensesame"
            for piece in _PIECE.finditer(spaced, position, end):
                before = piece.start() - position - spaced.count(b" ", position, piece.start())
                yield Span(*piece.span(), spelled.name, spelled.spelling, run.offset + before)

    def _found(self, text: bytes) -> Iterator[tuple[_Spelled, list[_Run]]]:
        for spelled in self._short:
            if spelled.text in text and spelled.is_found_in([_Run(0, 0, len(spelled.text))]):
                whole = re.finditer(re.escape(spelled.text), text)
                yield spelled, [_Run(one.start(), 0, len(spelled.text)) for one in whole]
        words = memoryview(text)[: len(text) // _SEED * _SEED].cast("Q")
        if self._seeds.keys().isdisjoint(words):
            return
        covered: dict[_Spelled, int] = {}
        for at in (index * _SEED for index, word in enumerate(words) if word in self._seeds):
            followed = [
                (spelled, spelled.follow(text, at, offset, covered.get(spelled, 0)))
                for spelled, offset in self._seeds[words[at // _SEED]]
                if at >= covered.get(spelled, 0)
            ]
            followed.sort(key=lambda one: sum(run.length for run in one[1]), reverse=True)
            for spelled, runs in followed:
                if at >= covered.get(spelled, 0) and spelled.is_found_in(runs):
                    covered[spelled] = runs[-1].at + runs[-1].length
                    yield spelled, runs
                    if spelled.spelling in ("hex", "hex-upper"):
                        yield from self._text_column(text, spelled.name, runs)

    def _text_column(
        self, text: bytes, name: str, dump: list[_Run]
    ) -> Iterator[tuple[_Spelled, list[_Run]]]:
        """A hex dump has the same bytes as text beside it, on lines that may be too short."""
        if plain := self._plain.get(name):
            run = max(dump, key=lambda run: run.length)
            offset = (run.offset + 1) // 2 + 1
            line, end = plain.text[offset : offset + _SHORTEST_LINE], run.at + run.length
            if len(line) == _SHORTEST_LINE and (at := text.find(line, end, end + 64)) >= 0:
                yield plain, plain.follow(text, at, offset)


def _shared(one: bytes, other: bytes) -> int:
    """The length of their common prefix."""
    size = min(len(one), len(other))
    differing = int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])
    return size - (differing.bit_length() + 7) // 8


def _advance(spaced: bytes, position: int, count: int) -> int:
    """The position after `count` more bytes that are not spaces."""
    while count:
        position, count = position + count, spaced.count(b" ", position, position + count)
    return position


def _blotted(window: bytes, start: int, spans: list[Span]) -> bytes:
    blotted = bytearray(window)
    first = max(0, bisect_left(spans, (start,)) - 1)
    for span in spans[first : bisect_left(spans, (start + len(window),))]:
        low, high = max(0, span.start - start), min(len(window), max(0, span.end - start))
        blotted[low:high] = b"\1" * (high - low)
    return bytes(blotted)


def _apart(pieces: list[Span]) -> Iterator[Span]:
    end = 0
    for piece in sorted(pieces, key=lambda piece: (piece.start, -piece.end)):
        if piece.end > end:
            taken = max(0, end - piece.start)
            yield piece._replace(start=piece.start + taken, offset=(piece.offset or 0) + taken)
            end = piece.end
