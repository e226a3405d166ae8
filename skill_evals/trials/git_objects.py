"""What an agent commits is compressed, which would carry a secret past redaction."""

import re
import zlib
from collections.abc import Callable

LARGEST = 16 << 20
_LOOSE = re.compile(r"(.*/)?[^/]*\.git/(modules/.+/)?objects/[0-9a-f]{2}/[0-9a-f]{38,}")


def is_loose(path: str) -> bool:
    return _LOOSE.fullmatch(path) is not None


def rewritten(compressed: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Its header keeps the first size, so undoing the change makes a valid object again."""
    reader = zlib.decompressobj()
    try:
        content = reader.decompress(compressed, LARGEST)
    except zlib.error:
        return compressed
    changed = change(content)
    return zlib.compress(changed) if reader.eof and changed != content else compressed
