"""Keeps a fixture whose secret cannot be redacted, such as a zip, unreadable in the store.

The agent needs the file as it is, so it is encrypted with the secrets that it holds: only who
knows them already can read it. The same file always seals the same, so trial keys are stable.
"""

import hashlib
import hmac
import os
from collections.abc import Mapping

from skill_evals.harnesses.base import ProviderError
from skill_evals.records import encode
from skill_evals.trials.archives import ArchiveSearch
from skill_evals.trials.secrets import Secrets

START = b"\0[sealed with the secret "
_TAG_BYTES = 32
_BLOCK = 1 << 20


def without_secrets(content: bytes, secrets: Secrets) -> bytes:
    """An input file as it may be stored."""
    names = sorted(ArchiveSearch(secrets).search(content).names)
    if not names:
        return secrets.conceal(content)
    key = _key({name: secrets.given[name] for name in names})
    tag = hmac.digest(key, content, "sha256")
    return START + " ".join(names).encode() + b"]\n" + tag + _ciphered(key + tag, content)


def unsealed(path: str, sealed: bytes, secrets: Secrets) -> bytes:
    header, _, body = sealed.removeprefix(START).partition(b"]\n")
    names = header.decode(errors="replace").split()
    # Another case of the suite may be the one that declares it.
    key = _key({name: secrets.given.get(name) or os.environ.get(name, "") for name in names})
    content = _ciphered(key + body[:_TAG_BYTES], body[_TAG_BYTES:])
    if hmac.digest(key, content, "sha256") != body[:_TAG_BYTES]:
        why = f"{path} holds the secret {', '.join(names)}, which is not set to that value here"
        raise ProviderError("setup", why)
    return content


def _key(values: Mapping[str, str]) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", encode(values), START, 200_000)


def _ciphered(key: bytes, content: bytes) -> bytes:
    """XOR with a SHAKE-256 key stream, which undoes itself."""
    blocks = []
    for start in range(0, len(content), _BLOCK):
        block = content[start : start + _BLOCK]
        stream = hashlib.shake_256(key + start.to_bytes(8)).digest(len(block))
        blocks.append((int.from_bytes(block) ^ int.from_bytes(stream)).to_bytes(len(block)))
    return b"".join(blocks)
