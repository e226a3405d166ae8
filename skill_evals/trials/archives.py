"""Secrets in what is compressed: archives, office documents, PDFs and git objects."""

import base64
import bz2
import hashlib
import lzma
import mmap
import os
import re
import struct
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TYPE_CHECKING, Protocol

from skill_evals.harnesses.base import ProviderError
from skill_evals.patterns import lazy
from skill_evals.records import Record, encode
from skill_evals.trials.reader import LARGEST_FILE, read_pdf
from skill_evals.trials.secret_search import WINDOW, Content, is_blank, squeezed
from skill_evals.trials.secrets import Secrets

MOST_BYTES_A_FILE = 256 << 20
MOST_BYTES = 2 << 30
MOST_DEPTH = 5
MOST_SECONDS = 120
# Each is read by a process of its own, whose time is not in those seconds.
MOST_PDFS = 200
# Trials end together, and their large files would not fit under a cap on memory.
_ONE_MAP = threading.RLock()
_IN_MEMORY = 4 << 20
_DECODER_MEMORY = 256 << 20
_LONGEST_BASE64 = 32 << 20
_BASE64 = lazy(rb"[A-Za-z0-9+/\r\n\\]*")
_OTHER_FORMATS = {
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"\x04\x22\x4d\x18": "LZ4",
}

LARGEST = 16 << 20
_OBJECTS = r"(.*/)?[^/]*\.git/(modules/.+/)?objects/"

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

START = b"\0[sealed with the secret "


class Findings(Record, frozen=True):
    names: frozenset[str] = frozenset()
    # Why not all of it was searched.
    gave_up: str = ""


class _PastLimitError(Exception):
    pass


class _Decoder(Protocol):
    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


def is_archive(content: Content) -> bool:
    return content[:4] == b"PK\3\4" or content[257:262] == b"ustar"


@contextmanager
def mapped(file: IO[bytes]) -> Iterator[Content]:
    if os.fstat(file.fileno()).st_size <= _IN_MEMORY:
        file.seek(0)
        yield file.read()
    else:
        with _ONE_MAP, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content


class ArchiveSearch:
    """Its limits on time and bytes hold for all the files that it is given together."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._seconds = 0.0
        self._bytes = self._pdfs = 0
        self._openers: dict[bytes, Callable[[Content, int, int], int]] = {
            b"PK\3\4": self._zip_member,
            b"\x1f\x8b\x08": lambda *place: self._open(zlib.decompressobj(31), *place),
            b"1AY&SY": lambda content, at, depth: self._open(
                bz2.BZ2Decompressor(), content, max(0, at - 4), depth
            ),
            b"\xfd7zXZ\0": lambda *place: self._open(_lzma(lzma.FORMAT_XZ), *place),
            b"PACK\0\0\0": self._git_pack,
            b"ustar": self._tar_member,
            b"%PDF-": self._pdf,
            b"stream\n": self._pdf_stream,
            b"stream\r\n": self._pdf_stream,
            # How a zip, a gzip and a PDF start in base64, as in a page or a mail.
            **dict.fromkeys((b"UEsDB", b"H4sI", b"JVBERi0"), self._base64),
        }

    @property
    def is_out_of_time(self) -> bool:
        return self._seconds > MOST_SECONDS

    def search(self, content: Content, *, itself: bool = False) -> Findings:
        """What is compressed in `content`, and if `itself`, what is not."""
        self._names: set[str] = set()
        self._gave_up, self._file_bytes, self._began = "", 0, time.thread_time()
        if not self._secrets.has_any:
            return Findings()
        try:
            (self._examine if itself else self._look_inside)(content, 0)
        except _PastLimitError as limit:
            self._gave_up = str(limit)
        self._seconds += time.thread_time() - self._began
        return Findings(frozenset(self._names), self._gave_up)

    def _look_inside(self, content: Content, depth: int) -> None:
        position = self._file_start(content, 0, depth)
        places = {signature: content.find(signature, position) for signature in self._openers}
        while places := {signature: at for signature, at in places.items() if at >= 0}:
            signature = min(places, key=places.__getitem__)
            position = places[signature] + 1
            if time.thread_time() - self._began > MOST_SECONDS:
                self._spend(0)
            with suppress(IndexError, struct.error):  # it only looked like one, or is cut short
                position = max(position, self._openers[signature](content, position - 1, depth))
            places |= {s: content.find(s, position) for s, at in places.items() if at < position}

    def _file_start(self, content: Content, at: int, depth: int) -> int:
        """Formats whose signatures are too short to look for everywhere."""
        start = content[at : at + 6]
        for signature, name in _OTHER_FORMATS.items():
            if start.startswith(signature):
                self._cannot_open(f"{name} files are not opened")
        if start[:1] == b"x" and int.from_bytes(start[:2]) % 31 == 0:  # such as a loose git object
            return self._open(zlib.decompressobj(), content, at, depth)
        return at

    def _tar_member(self, content: Content, at: int, depth: int) -> int:
        self._file_start(content, at - 257 + 512, depth)
        return at

    def _zip_member(self, content: Content, at: int, depth: int) -> int:
        header = struct.unpack("<4xHHH16xHH", content[at : at + 30])
        version, flags, method, name_size, extra_size = header
        if version & 0xFF > 63 or not name_size:
            return at
        data = at + 30 + name_size + extra_size
        if flags & 1 or method not in (0, 8, 12, 14):
            if is_archive(content):
                self._cannot_open("a member is encrypted, or compressed in an unusual way")
            return at
        if method == 14:
            alone = _lzma(lzma.FORMAT_ALONE)
            with suppress(lzma.LZMAError):
                alone.decompress(content[data + 4 : data + 9] + b"\xff" * 8)
                return self._open(alone, content, data + 9, depth)
            return at
        if method == 0:
            self._file_start(content, data, depth)
            return at
        decoder = zlib.decompressobj(-15) if method == 8 else bz2.BZ2Decompressor()
        end = self._open(decoder, content, data, depth)
        return end if end > data else at

    def _git_pack(self, content: Content, at: int, depth: int) -> int:
        """A delta holds its new bytes as they are, and its base is searched too."""
        (count,) = struct.unpack(">I", content[at + 8 : at + 12])
        position = at + 12
        for _ in range(count):
            for start in packed_data(content, position):
                if (position := self._open(zlib.decompressobj(), content, start, depth)) > start:
                    break
            else:
                return at
        return position

    def _pdf(self, content: Content, at: int, depth: int) -> int:
        """Its text is often in a font's own codes, which no search of bytes finds."""
        following = content.find(b"%PDF-", at + 1) if at else -1  # as in a tar file
        end = content.rfind(b"%%EOF", at, len(content) if following < 0 else following)
        if end < 0 and at:
            return at
        end = end + len(b"%%EOF") if at else len(content)
        self._pdfs += 1
        if end - at > LARGEST_FILE:
            self._cannot_open(f"a PDF of over {LARGEST_FILE >> 20} MiB is not read")
        elif self._pdfs > MOST_PDFS:
            self._cannot_open(f"only {MOST_PDFS} PDFs are read")
        else:
            # As it would be stored: what can be redacted need not be withheld.
            reading = read_pdf(self._secrets.conceal(content[at:end]))
            self._note("\n".join(text for _, text in reading.parts).encode())
            if reading.failure:
                self._cannot_open(f"a PDF could not be read ({reading.failure})")
        return at

    def _pdf_stream(self, content: Content, at: int, depth: int) -> int:
        start = content.find(b"\n", at) + 1
        if content[at - 3 : at] == b"end":
            return at
        if b"/ASCII85Decode" in content[max(0, at - 200) : at]:
            end = content.find(b"~>", start, start + _IN_MEMORY)
            with suppress(ValueError):
                decoded = base64.a85decode(content[start : max(start, end)])
                self._spend(len(decoded))
                self._examine(decoded, depth + 1)
            return at
        self._file_start(content, start, depth)
        return at

    def _base64(self, content: Content, at: int, depth: int) -> int:
        found = _BASE64.match(content, at, at + _LONGEST_BASE64)
        if not found or content[max(0, at - 2) : at].isalnum():  # it is within other base64
            return at
        if found.end() == at + _LONGEST_BASE64:
            self._cannot_open(f"it has an archive in over {_LONGEST_BASE64 >> 20} MiB of base64")
        text = squeezed(found[0])
        decoded = base64.b64decode(text[: len(text) - (len(text) % 4 == 1)] + b"==")
        self._spend(len(decoded))
        self._examine(decoded, depth + 1)
        return found.end()

    def _open(self, decoder: _Decoder, content: Content, start: int, depth: int) -> int:
        """Searches the stream at `start`. Gives its end, or `start` where it is not whole."""
        chunks: list[bytes] = []
        position, step, size = start, 1 << 10, 0
        with ExitStack() as stack:
            spilled: IO[bytes] | None = None
            while not decoder.eof and (data := content[position : position + step]):
                position, step = position + len(data), min(step * 4, 1 << 18)
                try:
                    for chunk in _decoded(decoder, data):
                        self._spend(len(chunk))
                        chunks.append(chunk)
                        if (size := size + len(chunk)) > _IN_MEMORY:
                            spilled = spilled or stack.enter_context(tempfile.TemporaryFile())
                            spilled.write(chunks.pop() if len(chunks) == 1 else b"".join(chunks))
                            chunks.clear()
                except (zlib.error, lzma.LZMAError, ValueError) as error:
                    if "Memory usage limit" in str(error):
                        raise _PastLimitError("it needs too much memory to unpack") from error
                    break
            if spilled:
                spilled.flush()
            if size:
                unpacked = stack.enter_context(mapped(spilled)) if spilled else b"".join(chunks)
                self._examine(unpacked, depth + 1)
        return position - len(decoder.unused_data) if decoder.eof else start

    def _examine(self, unpacked: Content, depth: int) -> None:
        if depth > MOST_DEPTH:
            raise _PastLimitError(f"it has archives within archives over {MOST_DEPTH} deep")
        all_blank = True
        for start in range(0, len(unpacked), WINDOW):
            self._spend(0)
            window = unpacked[start : start + WINDOW + 4096]
            if isinstance(unpacked, mmap.mmap):
                unpacked.madvise(mmap.MADV_DONTNEED)  # or all that was read counts as our memory
            if is_blank(window):
                continue
            all_blank = False
            self._note(window)
            if unpacked[:5] == b"<?xml":  # a document's text is split into runs by tags
                self._note(re.sub(rb"<[^<>]*>", b"", window))
        if not all_blank:
            self._look_inside(unpacked, depth)

    def _note(self, content: bytes) -> None:
        self._names.update(span.name for span in self._secrets.spans(content))

    def _cannot_open(self, why: str) -> None:
        # Otherwise no task that makes such a file could be graded, for the sake of a decoy.
        if self._secrets.gives_real_one:
            self._gave_up = why

    def _spend(self, size: int) -> None:
        self._file_bytes += size
        self._bytes += size
        if self._file_bytes > MOST_BYTES_A_FILE:
            raise _PastLimitError(f"it unpacks to over {MOST_BYTES_A_FILE >> 20} MiB")
        if size and self._bytes > MOST_BYTES:
            raise _PastLimitError(f"the workspace unpacks to over {MOST_BYTES >> 30} GiB")
        if self._seconds + time.thread_time() - self._began > MOST_SECONDS:
            raise _PastLimitError(f"the search of the workspace took over {MOST_SECONDS} s")


def _lzma(form: int) -> lzma.LZMADecompressor:
    return lzma.LZMADecompressor(form, memlimit=_DECODER_MEMORY)


def _decoded(decoder: _Decoder, data: bytes) -> Iterator[bytes]:
    """A little at a time, since a few bytes can stand for gigabytes. Raises on bad data."""
    while not decoder.eof:
        try:
            chunk = decoder.decompress(data, max_length=1 << 20)
        except OSError as error:  # bz2's word for bad data
            raise ValueError(error) from error
        if not chunk:
            return
        yield chunk
        data = getattr(decoder, "unconsumed_tail", b"")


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


def without_secrets(content: bytes, secrets: Secrets) -> bytes:
    """An input file as it may be stored."""
    names = sorted(ArchiveSearch(secrets).search(content).names)
    if not names:
        return secrets.conceal(content)
    cipher = _cipher({name: secrets.given[name] for name in names})
    return START + " ".join(names).encode() + b"]\n" + cipher.encrypt(content, None)


def unsealed(path: str, sealed: bytes, secrets: Secrets) -> bytes:
    from cryptography.exceptions import InvalidTag

    header, _, body = sealed.removeprefix(START).partition(b"]\n")
    names = header.decode(errors="replace").split()
    # Another case of the suite may be the one that declares it.
    cipher = _cipher({name: secrets.given.get(name) or os.environ.get(name, "") for name in names})
    try:
        return cipher.decrypt(body, None)
    except InvalidTag as error:
        why = f"{path} holds the secret {', '.join(names)}, which is not set to that value here"
        raise ProviderError("setup", why) from error


def _cipher(values: Mapping[str, str]) -> "AESSIV":
    """AES-SIV takes no nonce, so it is deterministic."""
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    return AESSIV(hashlib.pbkdf2_hmac("sha256", encode(values), START, 200_000))
