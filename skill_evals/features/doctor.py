"""`doctor`: whether the sandbox confines and each harness can run. It asks no model."""

import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Harness
from skill_evals.harnesses.claude import ClaudeCode
from skill_evals.harnesses.program_harness import ProgramHarness
from skill_evals.harnesses.registry import harness_types, open_harness
from skill_evals.records import Record
from skill_evals.reports.text import columns, one_line, paid_by
from skill_evals.runner.bench import Targets
from skill_evals.sandbox.sandbox import Sandbox, open_box, required_sandbox
from skill_evals.settings import Project


class Diagnostic(Record, frozen=True):
    subject: str
    ok: bool
    detail: str


class Health(Record, frozen=True):
    """`ready`: the sandbox holds, and every target asked for works (else any one)."""

    ready: bool
    checks: tuple[Diagnostic, ...]


def examine(project: Project) -> Health:
    asked = Targets(project.settings).names if project.settings.targets else []
    names = asked or sorted(harness_types())
    harnesses = [_harness(open_harness(name), project) for name in names]
    sandbox = _sandbox(project)
    working = (all if asked else any)(harness.ok for harness in harnesses)
    return Health(sandbox.ok and working, (sandbox, *harnesses))


def _harness(harness: Harness, project: Project) -> Diagnostic:
    found: list[str] = []
    try:
        found.append(_version(harness))
        harness.identity()
        if project.settings.sandbox == "docker" and isinstance(harness, ProgramHarness):
            _require_start_in_image(harness, project)
        if isinstance(harness, ClaudeCode):
            _require_own_sandbox(harness, project)
        found.append(paid_by(harness.login().description))
    except SetupError as error:
        found += filter(None, (error.message, error.hint))
        return Diagnostic(harness.name, False, "; ".join(found))
    if harness.confines_commands:
        found.append("runs under bubblewrap, docker or native")
        return Diagnostic(harness.name, True, "; ".join(found))
    found.append("has no sandbox of its own, so needs bubblewrap or docker, with the network on")
    return Diagnostic(harness.name, _kind(project) != "native", "; ".join(found))


def _version(harness: Harness) -> str:
    if not isinstance(harness, ProgramHarness):
        return f"version {harness.identity().version}"
    version, tested = harness.maker.version(harness.target.version), harness.maker.tested
    if version in tested:
        return f"{version} (tested)"
    return f"{version} (tested: {', '.join(tested)})" if tested else version


def _require_start_in_image(harness: ProgramHarness, project: Project) -> None:
    sandbox, program = Targets(project.settings).sandbox(str(harness.target)), harness.program
    with (
        open_box(sandbox) as box,
        box.start_agent([*program.argv, "--version"], {}, b"", program.needs) as process,
    ):
        if program.version.encode() not in b"".join(process.lines()):
            raise SetupError(
                f"it does not start in the image: {process.stderr.strip()[:300]}",
                "the image needs the libraries that it is linked to",
            )


def _require_own_sandbox(harness: ClaudeCode, project: Project) -> None:
    settings = project.settings
    if _kind(project) == "native" or not settings.network:
        sandbox = Targets(settings).sandbox(str(harness.target))
        with open_box(sandbox, network=settings.network) as box:
            if box.own_sandbox:
                harness.try_own_sandbox(box)


def _kind(project: Project) -> str:
    return project.settings.sandbox or ("native" if sys.platform == "darwin" else "bubblewrap")


def _sandbox(project: Project) -> Diagnostic:
    try:
        kind = required_sandbox(project.settings.sandbox)
        docker = Targets(project.settings).docker
        escapes = list(_escapes(Sandbox(kind, (project.root, project.state), (), docker), project))
    except SetupError as error:
        return Diagnostic("sandbox", False, f"{error.message}; {error.hint}")
    proof = "a command could neither read nor change a file planted in the project or at home"
    name = f"docker, image {docker.image[:19]}" if docker else kind
    return Diagnostic("sandbox", not escapes, f"{name}: {'; '.join(escapes) or proof}")


def _escapes(sandbox: Sandbox, project: Project) -> Iterator[str]:
    with open_box(sandbox) as box:
        inside = box.run_command("echo works > proof && cat proof", 30)
        if inside.output.strip() != "works":
            yield f"a command failed in its own workspace: {inside.output.strip()}"
        for folder in dict.fromkeys((project.root, Path.home())):
            try:
                with tempfile.NamedTemporaryFile(dir=folder, prefix=".skill-evals-") as planted:
                    planted.write(b"planted")
                    planted.flush()
                    path = shlex.quote(planted.name)
                    if box.run_command(f"cat {path}", 30).output == "planted":
                        yield f"a command read a file in {folder}"
                    box.run_command(f"echo changed >> {path}", 30)
                    if Path(planted.name).read_bytes() != b"planted":
                        yield f"a command changed a file in {folder}"
            except OSError as error:
                yield f"no file could be planted in {folder}: {error.strerror}"


def health_lines(health: Health) -> list[str]:
    marks = {True: click.style("✓", fg="green"), False: click.style("✗", fg="red")}
    return columns([[marks[c.ok], c.subject, one_line(c.detail, 400)] for c in health.checks])
