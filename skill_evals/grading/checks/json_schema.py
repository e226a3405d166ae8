"""JSON that the agent wrote or answered with, held to a JSON Schema."""

import subprocess
import sys
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.examining import Examining
from skill_evals.grading.json_documents import read_document
from skill_evals.grading.programs import program_path
from skill_evals.grading.schemas import check_schema, read_schema
from skill_evals.grading.wording import ending, listed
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
            check_schema(self.schema)

    def describe(self) -> str:
        return f"{self.path or 'the answer'} fits the schema"

    def with_files(self, folder: Path, root: Path) -> Self:
        return replace(self, schema=read_schema(self.schema, folder, root))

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
