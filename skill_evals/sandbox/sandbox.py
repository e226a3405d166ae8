"""Chooses a sandbox, and opens boxes in it."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from skill_evals.cases.environment import Container
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box, Harness
from skill_evals.records import Record
from skill_evals.sandbox import scratch
from skill_evals.sandbox.box import LocalBox
from skill_evals.sandbox.container import ContainerBox
from skill_evals.sandbox.docker import DockerBox
from skill_evals.sandbox.packages import Packages
from skill_evals.sandbox.view import container_view, machine_view
from skill_evals.settings import DockerRules, SandboxKind
from skill_evals.shipped import manual


class Sandbox(Record, frozen=True):
    """`kind` is a SandboxKind, or `file_tools` where no command may run at all."""

    kind: str
    hidden: tuple[Path, ...] = ()
    mounts: tuple[Path, ...] = ()
    # Given where `kind` is docker, with the image pinned.
    docker: DockerRules | None = None
    # Mounts by their destinations, which lead from the home folder.
    in_home: dict[str, Path] = {}
    packages: Packages | None = None
    container: Container | None = None


def choose_sandbox(asked: SandboxKind | None, harness: Harness) -> str:
    if asked == "docker" and harness.needs_sandbox and sys.platform != "linux":
        raise SetupError(
            f"this machine's {harness.name} cannot run in a Linux container",
            "use `--sandbox native`, or run on Linux",
        )
    try:
        return required_sandbox(asked)
    except SetupError:
        if asked or harness.needs_sandbox:
            raise
        return "file_tools"


def required_sandbox(asked: SandboxKind | None) -> SandboxKind:
    """The kind asked for, else this platform's. Raises SetupError if it does not work here."""
    if asked in ("none", "docker"):  # the engine is tried when the image is pinned
        return asked
    if sys.platform == "darwin":
        if asked == "bubblewrap":
            raise SetupError("bubblewrap runs on Linux only", "use `--sandbox native`")
        return "native"
    program = shutil.which("bwrap")
    if program is None:
        raise SetupError(
            "no sandbox to confine the agent: bubblewrap is not installed",
            "install it, for example with `sudo apt install bubblewrap socat`",
        )
    if complaint := _try_bubblewrap(program):
        raise SetupError(
            f"no sandbox to confine the agent: {complaint}",
            f"bubblewrap needs unprivileged user namespaces; see {manual('sandboxes')}",
        )
    return asked or "bubblewrap"


@cache
def _try_bubblewrap(program: str) -> str:
    argv = [program, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc"]
    argv += ["/bin/sh", "-c", ":"]
    tried = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    return (tried.stderr.strip() or "bubblewrap does not start") if tried.returncode else ""


@contextmanager
def open_box(
    sandbox: Sandbox, env: Mapping[str, str] | None = None, *, network: bool = True
) -> Iterator[Box]:
    mounts = sandbox.mounts
    if sandbox.packages and sandbox.kind == "native":  # which has links in place of mounts
        mounts += (sandbox.packages.folder,)
    view = (container_view if sandbox.docker else machine_view)(sandbox.hidden, mounts)
    folder = scratch.new_folder(scratch.scratch_root(view.hidden, short=sandbox.kind == "native"))
    try:
        box: ContainerBox | DockerBox | LocalBox
        if sandbox.docker and sandbox.container:
            box = ContainerBox(sandbox.docker, sandbox.container, view, folder, env or {}, network)
        elif sandbox.docker:
            box = DockerBox(sandbox.docker, view, folder, env or {}, network=network)
        else:
            box = LocalBox(sandbox.kind, view, folder, env or {}, network=network)
        with closing(box):
            box.furnish(sandbox.in_home, sandbox.packages)
            yield box
    finally:
        scratch.remove(folder)
