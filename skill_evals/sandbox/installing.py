"""Resolves and installs packages with uv and npm, confined, since installing runs their code."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from skill_evals.cases.environment import CONSTRAINTS, PACKAGE_JSON, PACKAGE_LOCK, REQUIREMENTS
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box
from skill_evals.patterns import lazy
from skill_evals.sandbox.indexes import Indexes
from skill_evals.sandbox.packages import NODE, PYTHON, Interpreter
from skill_evals.sandbox.sandbox import Sandbox
from skill_evals.shortening import head, tail

PINS = "python/requirements.txt"
INSTALL_SECONDS = 1800
_SHORTEST_SECRET = 8
_UV_FLAGS = "--quiet --no-cache --no-python-downloads --color never"
_NPM_FLAGS = "--no-audit --no-fund --no-update-notifier --loglevel=error --logs-max=0"
_WHICH_PYTHON = (
    "import os, sys, sysconfig as c; print('@', os.path.realpath(sys._base_executable),"
    " c.get_python_version(), c.get_config_var('EXT_SUFFIX'), sep='\\n')"
)
# What uv and npm say where the index did not answer.
_DOWN = lazy(
    r"(?i)failed to fetch|error sending request|\bE(CONN\w+|TIMEDOUT|NOTFOUND|AI_AGAIN|5\d\d)\b"
)
# What they say where it answered, and no longer has a version.
_GONE = lazy(r"No solution found|\b(E404|ETARGET|EINTEGRITY)\b")


class IndexDownError(SetupError):
    """The index did not answer, which is no fault of the case's."""


class GoneError(SetupError):
    """What an environment resolved to can no longer be had."""


class Opener(Protocol):
    def __call__(
        self, sandbox: Sandbox, env: Mapping[str, str] | None = None, *, network: bool = True
    ) -> AbstractContextManager[Box]: ...


def interpreter(open_box: Opener, sandbox: Sandbox) -> Interpreter:
    with open_box(sandbox, network=False) as box:
        said = box.run_command(f"python3 -IS -c {shlex.quote(_WHICH_PYTHON)}", 60).output
    if len(lines := said.partition("@\n")[2].splitlines()) != 3:
        raise SetupError(
            f"the sandbox has no python3 for the packages: {tail(said, 200).strip()}",
            "put one on PATH, or in the Docker image",
        )
    return Interpreter(*lines)


@contextmanager
def installer(
    open_box: Opener,
    sandbox: Sandbox,
    indexes: Indexes,
    files: Mapping[str, bytes],
    python: Interpreter | None,
) -> Iterator["Installer"]:
    """In a box that holds `files`, and has the network whatever the case says."""
    from uv import find_uv_bin

    uv = Path(find_uv_bin()).resolve()
    shown = replace(sandbox, mounts=(*sandbox.mounts, *indexes.shown, uv), in_home={})
    with open_box(shown, indexes.variables) as box:
        write_files(box.workspace, files)
        write_files(box.home, {name: text.encode() for name, text in indexes.files.items()})
        yield Installer(box, indexes, files, _uv_command(uv, python) if python else None)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _uv_command(uv: Path, python: Interpreter) -> Callable[[str], str]:
    program, path = shlex.quote(str(uv)), shlex.quote(python.path)
    return lambda arguments: f"cd python && {program} pip {arguments} {_UV_FLAGS} --python {path}"


class Installer:
    def __init__(
        self,
        box: Box,
        indexes: Indexes,
        files: Mapping[str, bytes],
        uv: Callable[[str], str] | None,
    ) -> None:
        self._box, self._indexes, self._files, self._uv = box, indexes, files, uv

    def resolve(self) -> dict[str, bytes]:
        """The lock files, which name no index. A version that `files` has locked is preferred."""
        locks = {}
        if self._uv:
            wanted = f"{Path(REQUIREMENTS).name} -c {Path(CONSTRAINTS).name} -o {Path(PINS).name}"
            self._run("uv", self._uv(f"compile {wanted} --no-header --no-annotate"))
            locks[PINS] = self._read(PINS)
        if PACKAGE_JSON in self._files:
            flags = "--package-lock-only --ignore-scripts --omit-lockfile-registry-resolved"
            self._run("npm", f"cd node && npm install {flags} {_NPM_FLAGS}")
            locks[PACKAGE_LOCK] = self._read(PACKAGE_LOCK)
        for name, content in locks.items():
            self._refuse_secret(name, content)
        return locks

    def install(self, folder: Path) -> None:
        """Exactly what is locked, into a new `folder`."""
        folder.mkdir()
        if self._uv:
            # The author's indexes and hashes hold here too.
            own = re.findall(rb"(?m)^-.*|^.* --hash[ =].*", self._files[REQUIREMENTS])
            (given := self._box.home / "given.txt").write_bytes(b"\n".join(own))
            what = (
                f"-r {Path(PINS).name} -r - --no-deps --target ../{PYTHON}.out --compile-bytecode"
            )
            command = f"{self._uv(f'install {what}')} < {shlex.quote(self._box.inside(given))}"
            self._run("uv", f"mkdir {PYTHON}.out && {command}")
            self._take(f"{PYTHON}.out", folder / PYTHON)
            if not os.path.lexists(folder / PYTHON / "pip"):
                pip = find_spec("pip")
                assert pip and pip.origin
                shutil.copytree(Path(pip.origin).parent, folder / PYTHON / "pip")
        if PACKAGE_JSON in self._files:
            moved = f"mkdir -p {NODE} && rm -f {NODE}/.package-lock.json && mv {NODE} .."
            self._run("npm", f"cd node && npm ci {_NPM_FLAGS} && {moved}")
            self._take(NODE, folder / NODE)

    def _run(self, tool: str, command: str) -> None:
        result = self._box.run_command(command, INSTALL_SECONDS)
        if result.exit_code == 127 and f"{tool}: command not found" in result.output:
            raise SetupError(f"the sandbox has no {tool}", "put it on PATH, or in the Docker image")
        if result.exit_code != 0:
            said = " ".join(self._indexes.redact(result.output).replace("npm error", "").split())
            said = said if len(said) < 560 else f"{head(said, 250)} … {tail(said, 300)}"
            ending = "was stopped" if result.exit_code is None else "failed"
            raise _failure(result.output)(f"{tool} {ending}", said)

    def _made(self, name: str) -> Path:
        """A package's code has run in the box, and may have left a link to anywhere."""
        path = self._box.workspace / name
        if path.resolve() != self._box.workspace.parent.resolve() / self._box.workspace.name / name:
            raise SetupError(f"installing replaced {name} with a link")
        return path

    def _read(self, name: str) -> bytes:
        return self._made(name).read_bytes()

    def _take(self, name: str, target: Path) -> None:
        made = self._made(name)
        if self._indexes.secrets:
            for folder, _, names in os.walk(made):
                for file in (Path(folder, one) for one in names):
                    if file.is_file() and not file.is_symlink():
                        self._refuse_secret(str(file.relative_to(made)), file.read_bytes())
        shutil.move(made, target)

    def _refuse_secret(self, name: str, content: bytes) -> None:
        secrets = (one.encode() for one in self._indexes.secrets if len(one) >= _SHORTEST_SECRET)
        if any(secret in content for secret in secrets):
            raise SetupError(
                f"installing wrote a password of your package index into {name}",
                "an agent could read it there, so nothing was kept",
            )


def _failure(output: str) -> type[SetupError]:
    if _GONE.search(output):
        return GoneError
    return IndexDownError if _DOWN.search(output) else SetupError


def node_versions(lock: bytes) -> list[tuple[str, str, str]]:
    """What a package-lock.json installs, without how it was asked for."""
    packages = json.loads(lock).get("packages", {})
    return sorted(
        (path, package.get("version", ""), package.get("resolved", ""))
        for path, package in packages.items()
        if path
    )
