"""Keeps a fixture whose secret cannot be redacted, such as a zip, unreadable in the store.

The agent needs the file as it is, so it is encrypted with the secrets that it holds: only who
knows them already can read it. The same file always seals the same, so trial keys are stable.
"""

import hashlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from skill_evals.harnesses.base import ProviderError
from skill_evals.records import encode
from skill_evals.trials.archives import ArchiveSearch
from skill_evals.trials.secrets import Secrets

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

START = b"\0[sealed with the secret "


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
