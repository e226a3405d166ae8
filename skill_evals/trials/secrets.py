"""Swaps secret values for `[secret:NAME]`, and back for the agent that needs them."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from skill_evals.errors import InputError
from skill_evals.records import digest, encode
from skill_evals.traces.summary import SECRET_MARK
from skill_evals.trials.view import PROXIES

# Anything shorter turns up by chance in ordinary text.
SHORTEST = 8
WINDOW = 4 << 20
LONGEST_MARK = 512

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
        self._marks = {
            spelling: f"[secret:{name}]".encode()
            for name, value in (*(kept or {}).items(), *given.items())
            if len(value) >= SHORTEST
            for spelling in _spellings(value)
        }
        longest_first = sorted(self._marks, key=len, reverse=True)
        self.pattern = re.compile(b"|".join(map(re.escape, longest_first)) or b"(?!)")

    def mark(self, found: re.Match[bytes]) -> bytes:
        return self._marks[found[0]]

    def redact(self, content: bytes) -> bytes:
        present = any(spelling in content for spelling in self._marks)
        return self.pattern.sub(self.mark, content) if present else content

    def redact_record(self, record: T) -> T:
        return msgspec.json.decode(self.redact(encode(record)), type=type(record))

    def reveal(self, content: bytes) -> bytes:
        return self._reveal(content, {name: value.encode() for name, value in self.given.items()})

    def reveal_file(self, file: IO[bytes]) -> Iterator[bytes]:
        pending = b""
        while chunk := file.read(WINDOW):
            pending += chunk
            # A mark near the end may go on in the next chunk.
            cut = max(0, len(pending) - LONGEST_MARK)
            begun = pending.rfind(b"[secret:", max(0, cut - LONGEST_MARK), cut + len("[secret:"))
            cut = cut if begun < 0 else begun
            yield self.reveal(pending[:cut])
            pending = pending[cut:]
        yield self.reveal(pending)

    def reveal_record(self, record: T) -> T:
        escaped = {name: encode(value)[1:-1] for name, value in self.given.items()}
        return msgspec.json.decode(self._reveal(encode(record), escaped), type=type(record))

    @staticmethod
    def _reveal(content: bytes, values: Mapping[str, bytes]) -> bytes:
        return SECRET_MARK.sub(lambda found: values.get(found[1].decode(), found[0]), content)


def _spellings(value: str) -> set[bytes]:
    """As it is, in JSON (twice, for JSON within JSON), in a URL, and anywhere in base64."""
    in_json = {json.dumps(value, ensure_ascii=only)[1:-1] for only in (True, False)}
    texts = {value, quote(value, safe=""), *in_json, *(json.dumps(once)[1:-1] for once in in_json)}
    tails = (value.encode()[skip:] for skip in range(3))
    in_base64 = {base64.b64encode(tail[: len(tail) // 3 * 3]) for tail in tails}
    return {text.encode() for text in texts} | in_base64
