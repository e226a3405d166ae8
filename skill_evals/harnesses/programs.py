"""Finds a harness's program, or installs the version that a target pins."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.cache import cached
from skill_evals.patterns import lazy
from skill_evals.records import Record

VERSION = lazy(r"\d+\.\d+\.\d+(?:-[\w.]+)?")


class Program(Record, frozen=True):
    """`needs` is all that it must read in order to start."""

    argv: tuple[str, ...]
    needs: tuple[Path, ...]
    version: str


class Maker(Record, frozen=True):
    """How a harness is shipped. `bundled` is its path from the name of a Python package."""

    command: str
    npm_package: str
    bundled: str = ""
    tested: tuple[str, ...] = ()

    def version(self, pinned: str | None) -> str:
        if pinned and not VERSION.fullmatch(pinned):
            raise InputError(
                f'target "{self.command}@{pinned}": that is not an exact version',
                f"write all three numbers, as `{self.command} --version` prints them",
            )
        return pinned or self.program(None).version

    def program(self, pinned: str | None) -> Program:
        found = self._on_machine()
        if pinned and not (found and self._inspect(found).version == pinned):
            found = self._install(self.version(pinned))
        if found is None:
            raise SetupError(
                f"`{self.command}` is not on PATH",
                f"install it, for example with `npm install --global {self.npm_package}`",
            )
        return self._inspect(found)

    def _inspect(self, found: Path) -> Program:
        path = found.resolve()
        return _inspect_once(path, self.npm_package, path.stat().st_mtime_ns)

    def _on_machine(self) -> Path | None:
        if on_path := shutil.which(self.command):
            return Path(on_path)
        package, _, rest = self.bundled.partition("/")
        spec = find_spec(package) if package else None
        path = Path(spec.origin).parent / rest if spec and spec.origin else None
        return path if path and path.is_file() else None

    def _install(self, version: str) -> Path:
        install = partial(_npm_install, f"{self.npm_package}@{version}")
        folder = cached(f"programs/{self.command}-{version}", install)
        return folder / "node_modules" / ".bin" / self.command


def _npm_install(package: str, prefix: Path) -> None:
    if shutil.which("npm") is None:
        raise SetupError(f"installing {package} needs npm", "install Node.js, or drop the @version")
    argv = ["npm", "install", "--no-audit", "--no-fund", "--prefix", str(prefix), package]
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise SetupError(f"npm could not install {package}", done.stderr.strip()[:500])


@cache
def _inspect_once(path: Path, npm_package: str, _modified: int) -> Program:
    argv, needs = [str(path)], _installation(path)
    try:
        with path.open("rb") as file:
            is_node_script = re.match(rb"#!.*\bnode\b", file.readline(200))
        if is_node_script and (node := shutil.which("node")):
            argv.insert(0, str(Path(node).resolve()))
            needs.append(Path(argv[0]))
        version = _packaged_version(path, npm_package) or _printed_version(argv)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"{path} does not start: {error}", "install it again") from error
    return Program(tuple(argv), tuple(needs), version)


def _packaged_version(path: Path, npm_package: str) -> str | None:
    """Quicker than starting Node."""
    for folder in path.parents:
        if folder.match(f"node_modules/{npm_package}"):
            return str(json.loads((folder / "package.json").read_bytes())["version"])
    return None


def _printed_version(argv: list[str]) -> str:
    # Even --version writes to the home folder.
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [*argv, "--version"],
            env={"HOME": home, "PATH": os.pathsep.join(os.get_exec_path())},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
            check=False,
        )
    version = VERSION.search(done.stdout)
    if version is None:
        raise SetupError(
            f"`{argv[-1]} --version` gave no version: {done.stderr.strip()[:300]}",
            "put the program itself first on PATH, not a version manager's shim",
        )
    return version[0]


def _installation(path: Path) -> list[Path]:
    """The program with its packages, or with the helpers that are named after it."""
    if packages := [folder for folder in path.parents if folder.name == "node_modules"]:
        return packages[-1:]
    if (path.parent.parent / f"{path.name}-package.json").is_file():
        return [path.parent.parent]
    beside = path.parent.glob(f"{path.name}-*")
    return [path, *(file for file in beside if file.is_file() and os.access(file, os.X_OK))]
