"""Reads users' files into values, with errors that name the file and the place."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from skill_evals.errors import InputError

T = TypeVar("T")


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {error}") from error


def convert(value: object, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {error}") from error
