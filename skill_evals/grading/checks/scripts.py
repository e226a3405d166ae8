"""Checks that run something on a copy of the finished workspace."""

import ast
import os
import tempfile
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlsplit

import msgspec
from msgspec.structs import asdict, replace

from skill_evals.documents import read_text, suggest
from skill_evals.errors import InputError
from skill_evals.grading.arm_dependence import names_skill_folder
from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.needs import Demand
from skill_evals.grading.programs import run_in_box
from skill_evals.grading.running import Attempt, Running, require_not_killed, run
from skill_evals.grading.schemas import named_file
from skill_evals.grading.skill_text import with_outputs_of_work
from skill_evals.grading.wording import quoted
from skill_evals.harnesses.base import Box
from skill_evals.patterns import lazy
from skill_evals.shortening import ending

_SKILL_FIELDS = lazy(r"\.(skills_loaded|references)\b|skillload")

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SECONDS_TO_SPARE = 15


class Verify(Running, frozen=True):
    kind = "verify"
    short_form = "command"

    command: str
    exit_code: int = 0
    timeout: float = 120

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.command.strip():
            raise ValueError("the command is empty")
        if not 0 <= self.exit_code <= 255:
            raise ValueError("exit_code must be from 0 to 255")
        if not 0 < self.timeout <= 86_400:
            raise ValueError("timeout must be above 0 seconds, and at most a day")

    def describe(self) -> str:
        return f"{quoted(self.command)} exits {self.exit_code}"

    def demand(self) -> Demand:
        return Demand(self.command)

    def attempt(self, evidence: Evidence, box: Box) -> Attempt:
        result = run(box, self.with_own_files(self.command, evidence, box), self.timeout)
        passed, timed_out = result.exit_code == self.exit_code, result.exit_code is None
        if not passed:
            require_not_killed(result.exit_code, self.command)
        outcome = f"did not end in {self.timeout:g} s" if timed_out else f"exit {result.exit_code}"
        found = f"{outcome}: {output}" if (output := ending(result.output)) else outcome
        return Attempt(Finding(passed, found, timed_out=timed_out), result.output)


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


class SmokeTest(Running, frozen=True):
    kind = "smoke_test"
    private_network = True

    start: str
    url: str
    status: int = 200
    contains: str = ""
    wait: float = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.start.strip():
            raise ValueError("start is empty")
        url = urlsplit(self.url)
        if url.scheme != "http" or url.hostname not in _LOOPBACK or not url.port:
            raise ValueError("url must be on this machine, with a port: http://localhost:8000/")
        if not 200 <= self.status <= 599:
            raise ValueError("status must be from 200 to 599")
        if not 0 < self.wait <= 3600:
            raise ValueError("wait must be above 0 seconds, and at most an hour")

    def describe(self) -> str:
        with_text = f" with {quoted(self.contains)}" if self.contains else ""
        return f"after {quoted(self.start)}, {self.url} answers {self.status}{with_text}"

    def demand(self) -> Demand:
        return Demand(self.start)

    def grade(self, evidence: Evidence) -> Finding:
        from filelock import FileLock

        # Not every sandbox has a private network, so trials also take turns on a port.
        port = urlsplit(self.url).port
        with FileLock(Path(tempfile.gettempdir(), f"skill-evals-{os.getuid()}-{port}.lock")):
            return super().grade(evidence)

    def attempt(self, evidence: Evidence, box: Box) -> Attempt:
        url = urlsplit(self.url)
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        job = {
            "start": self.with_own_files(self.start, evidence, box),
            "host": url.hostname,
            "port": url.port,
            "target": quote(target, safe="%/?&=:@+,;$!*'()[]"),
            "status": self.status,
            "contains": self.contains,
            "wait": self.wait,
        }
        too_slow = f"the reply did not end in {self.wait:g} s"
        finding, output = run_in_box(
            box, "smoke_request", job, self.wait + _SECONDS_TO_SPARE, too_slow
        )
        require_not_killed(finding.details.get("exit_code"), self.start)
        # A server that answers as it should had all that it needs.
        return Attempt(finding, "" if finding.passed else output)
