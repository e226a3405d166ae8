"""JSON that the agent wrote or answered with, held to a JSON Schema."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from skill_evals.documents import read_json, read_yaml
from skill_evals.errors import InputError
from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.examining import Examining
from skill_evals.grading.json_documents import read_document
from skill_evals.grading.named_files import named_file
from skill_evals.grading.programs import program_path
from skill_evals.grading.wording import brief, ending, listed, quoted
from skill_evals.grading.workspace import selector

SECONDS = 30.0


class JsonSchema(Examining, frozen=True):
    kind = "json_schema"
    short_form = "schema"

    schema: dict[str, Any] | str
    path: str = ""

    def __post_init__(self) -> None:
        if self.path:
            selector(self.path)
        if not self.schema:
            raise ValueError("the schema is empty")
        if isinstance(self.schema, dict):
            _check_schema(self.schema)

    def describe(self) -> str:
        return f"{self.path or 'the answer'} fits the schema"

    def with_files(self, folder: Path, root: Path) -> Self:
        if isinstance(self.schema, dict):
            return self
        file = named_file(self.schema, folder, root)
        schema = read_yaml(file) if file.suffix.lower() in (".yaml", ".yml") else read_json(file)
        if not isinstance(schema, dict):
            raise InputError(f"{file}: a schema must be an object")
        try:
            _check_schema(schema)
            return replace(self, schema=schema)
        except ValueError as error:
            raise InputError(f"{file}: {error}") from error

    def examine(self, evidence: Evidence) -> Finding:
        given = msgspec.json.encode([self.schema, read_document(evidence, self.path)])
        # In a process of its own, since only that can stop a schema's runaway pattern.
        argv = [sys.executable, "-P", str(program_path("schema_errors"))]
        try:
            done = subprocess.run(
                argv, input=given, capture_output=True, timeout=SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            return Finding(None, f"the schema did not finish in {SECONDS:g} s; simplify it")
        if done.returncode:
            cause = ending(done.stderr.decode(errors="replace"), 200)
            return Finding(None, f"the schema could not be applied: {cause}")
        errors = msgspec.json.decode(done.stdout, type=list[str])
        return Finding(not errors, listed(errors, 3) or self.describe())


def _check_schema(schema: dict[str, Any]) -> None:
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
