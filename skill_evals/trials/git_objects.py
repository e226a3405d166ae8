"""What an agent commits is compressed, which would carry a secret past redaction."""

import re
import zlib

from skill_evals.trials.secret_search import Content

LARGEST = 16 << 20
_OBJECTS = r"(.*/)?[^/]*\.git/(modules/.+/)?objects/"


def holds(path: str) -> bool:
    return re.match(_OBJECTS, path) is not None


def is_loose(path: str) -> bool:
    return re.fullmatch(_OBJECTS + "[0-9a-f]{2}/[0-9a-f]{38,}", path) is not None


def inflated(loose: Content) -> bytes:
    """Empty where it is damaged, or too large to rewrite."""
    reader = zlib.decompressobj()
    try:
        content = reader.decompress(loose[:LARGEST], LARGEST)
    except zlib.error:
        return b""
    return content if reader.eof and not reader.unused_data else b""


def packed_data(pack: Content, at: int) -> list[int]:
    """Where the compressed data of the pack's entry at `at` may start. See gitformat-pack(5)."""
    kind = pack[at] >> 4 & 7
    for _ in range(2 if kind == 6 else 1):  # its size, and the distance to a delta's base
        limit = at + 10
        while pack[at] & 0x80 and at < limit:
            at += 1
        at += 1
    # The base may be named by SHA-1 or SHA-256, and a pack does not say which.
    return [at + 20, at + 32] if kind == 7 else [at]
