"""Holds a value to a record's shape, and says in plain words where it does not fit."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec

from skill_evals.documents.files import DocumentError

T = TypeVar("T")


def convert(value: object, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        steps = place.replace("`", "").replace("$.", "").replace("$", "")
        hint = ""
        if unknown := re.fullmatch("Object contains unknown field `(.*)`", cause, re.DOTALL):
            cause, hint = f'unknown key "{unknown[1]}"', suggest(unknown[1], _keys(shape, steps))
        elif missing := re.fullmatch("Object missing required field `(.*)`", cause):
            cause = f'"{missing[1]}" is missing'
        elif re.match("Expected `str( . null)?`, got", cause):
            hint = "put the text in quotes"
        raise DocumentError(where, f"{steps}: {cause}" if steps else cause, hint) from error


def suggest(word: str, known: Iterable[str]) -> str:
    """What to write in place of `word`."""
    choices = sorted(known)
    near = get_close_matches(word.lower(), choices, n=1)
    if near:
        return f'did you mean "{near[0]}"?'
    return f"use one of {', '.join(choices)}" if choices else ""


def _keys(shape: type, steps: str) -> set[str]:
    """The keys of the record that `steps`, such as `cases[2].setup`, leads to."""
    records = list(_records(msgspec.inspect.type_info(shape)))
    for step in re.findall(r"[A-Za-z_][\w-]*", steps):
        fields = [field for one in records for field in one.fields if field.encode_name == step]
        records = [inner for field in fields for inner in _records(field.type)]
    return {field.encode_name for one in records for field in one.fields}


def _records(info: Any) -> Iterator["msgspec.inspect.StructType"]:
    if isinstance(info, msgspec.inspect.StructType):
        yield info
        return
    inner = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
    for child in filter(None, (*inner, *getattr(info, "types", ()))):
        yield from _records(child)
