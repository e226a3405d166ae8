"""A Python function of the author's own, confined like a verifying command."""

import ast
import re
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import asdict, replace

from skill_evals.documents import read_text, suggest
from skill_evals.errors import InputError
from skill_evals.grading.arm_dependence import names_skill_folder
from skill_evals.grading.base import Evidence
from skill_evals.grading.named_files import named_file
from skill_evals.grading.needs import Demand
from skill_evals.grading.programs import run_in_box
from skill_evals.grading.running import Attempt, Running
from skill_evals.grading.skill_text import with_outputs_of_work
from skill_evals.harnesses.base import Box

_SKILL_FIELDS = re.compile(r"\.(skills_loaded|references)\b|skillload")


class PythonFunction(Running, frozen=True):
    kind = "python"
    short_form = "function"

    function: str
    timeout: float = 120
    # Filled in from the file.
    source: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.file.endswith(".py") or not self.name.isidentifier():
            raise ValueError('function must be written "file.py:name"')
        if not 0 < self.timeout <= 86_400:
            raise ValueError("timeout must be above 0 seconds, and at most a day")

    @property
    def file(self) -> str:
        return self.function.rpartition(":")[0].rstrip(":")

    @property
    def name(self) -> str:
        return self.function.rpartition(":")[2]

    def describe(self) -> str:
        return f"{self.function} passes"

    def with_files(self, folder: Path, root: Path) -> Self:
        check = replace(self, source=read_text(named_file(self.file, folder, root)))
        check._definitions()
        return check

    def depends_on_arm(self, skill: str) -> bool:
        code = "\n".join(map(ast.unparse, self._definitions())) if self.source else ""
        return bool(_SKILL_FIELDS.search(code)) or names_skill_folder(code, skill)

    def demand(self) -> Demand:
        return Demand(source=self.source)

    def attempt(self, evidence: Evidence, box: Box) -> Attempt:
        nodes = (node for each in self._definitions() for node in ast.walk(each))
        scripts = {path: held for path, held in self.supplied.items() if path != self.file}
        replace(self, supplied=scripts).with_own_files("", evidence, box)
        events = box.home / "events.jsonl"
        with events.open("wb") as lines:
            for event, _ in with_outputs_of_work(evidence):
                whole = {"type": type(event).__name__.lower(), **asdict(event)}
                lines.write(msgspec.json.encode(whole) + b"\n")
        job = {
            "file": self.file,
            "path": self.own_path(box, self.file) if self.file in self.supplied else "",
            "name": self.name,
            "source": self.source,
            "asserts": any(isinstance(node, ast.Assert | ast.Raise) for node in nodes),
            "trace": _summary(evidence),
            "events": box.inside(events),
        }
        too_slow = f"{self.name} did not end in {self.timeout:g} s"
        return run_in_box(box, "call_function", job, self.timeout, too_slow)

    def _definitions(self) -> list[ast.FunctionDef]:
        """The function, and those of its file that it uses. Nothing is run."""
        try:
            body = ast.parse(self.source).body
        except SyntaxError as error:
            raise InputError(f"{self.file}, line {error.lineno}: {error.msg}") from error
        except (MemoryError, RecursionError) as error:
            raise InputError(f"{self.file} is nested too deeply for Python") from error
        unused = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
        if self.name not in unused:
            raise InputError(
                f'{self.file} has no function "{self.name}"', suggest(self.name, unused)
            )
        used = [unused.pop(self.name)]
        arguments = used[0].args
        taken = len(arguments.posonlyargs + arguments.args)
        if (taken < 2 and not arguments.vararg) or taken - len(arguments.defaults) > 2:
            raise InputError(f"{self.function} must take (trace, workspace)")
        for definition in used:
            names = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
            used.extend(unused.pop(name) for name in sorted(names & unused.keys()))
        return used


def _summary(evidence: Evidence) -> dict[str, Any]:
    trace = evidence.trace
    return {
        "answer": trace.answer,
        "tokens": trace.tokens.total if trace.tokens else None,
        "cost": evidence.cost,
        "seconds": trace.seconds,
        "skills_loaded": trace.skills_loaded,
        "references": trace.references,
        "files_changed": {each.path: each.change for each in trace.files_changed},
        "leaks": trace.leaks,
    }
