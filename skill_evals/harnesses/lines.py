"""Raw output is lines of JSON: the program's own, and ours for what it tells elsewhere."""

from collections.abc import Mapping
from typing import Any

import msgspec


def own_line(kind: str, /, **fields: object) -> bytes:
    return msgspec.json.encode({"type": kind, **fields})


def as_line(record: Mapping[str, Any]) -> bytes:
    return own_line(record["type"], **record)


def parse(text: bytes | str) -> dict[str, Any]:
    """The JSON object in `text`; empty where there is none."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}
