"""The base of every value that is stored or hashed."""

import hashlib
from typing import Literal

import msgspec

Arm = Literal["with_skill", "without_skill"]
ARMS: tuple[Arm, Arm] = ("with_skill", "without_skill")


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """Defaults are not written, so a new field with a default changes no existing key."""


def encode(value: object) -> bytes:
    return msgspec.json.encode(value, order="sorted")


def digest(*values: object) -> str:
    return hashlib.sha256(encode(values)).hexdigest()
