"""Authors' JSON Schemas, read and found sound before anything is spent."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skill_evals.documents import read_json, read_yaml
from skill_evals.errors import InputError
from skill_evals.grading.wording import quoted
from skill_evals.shortening import brief


def read_schema(given: dict[str, Any] | str, folder: Path, root: Path) -> dict[str, Any]:
    """The schema that is given inline, or in the file of that name."""
    schema: object = given
    if isinstance(given, str):
        file = named_file(given, folder, root)
        schema = read_yaml(file) if file.suffix.lower() in (".yaml", ".yml") else read_json(file)
    where = given if isinstance(given, str) else "schema"
    if not isinstance(schema, dict):
        raise InputError(f"{where}: a schema must be an object")
    try:
        check_schema(schema)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from error
    return schema


def check_schema(schema: dict[str, Any]) -> None:
    import jsonschema

    default = jsonschema.Draft202012Validator
    validator = (
        jsonschema.validators.validator_for(schema, default)
        if isinstance(schema.get("$schema"), str)
        else default
    )
    try:
        validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(
            f"not a JSON Schema at {error.json_path}: {brief(error.message)}"
        ) from error
    if not schema.keys() & validator.VALIDATORS.keys():
        raise ValueError("the schema has no keyword such as type or required, so anything fits")
    for reference in _references(schema):
        if not reference.startswith("#"):
            raise ValueError(f"$ref {quoted(reference)} is never fetched; put it under $defs")


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from _references(child)


def named_file(name: str, folder: Path, root: Path) -> Path:
    path = (folder / name).resolve()
    if not path.is_relative_to(root.resolve()):
        raise InputError(f'"{name}" is outside {root}', "keep it beside the eval file")
    if not path.is_file():
        raise InputError(f'no file "{name}"', f"looked in {folder}")
    return path
