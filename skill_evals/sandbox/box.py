"""A fresh workspace and home folder on this machine, and the processes confined to them."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from skill_evals import cuts
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import CommandResult, Confinement
from skill_evals.sandbox import confine, scratch
from skill_evals.sandbox.process import Child
from skill_evals.sandbox.toolchains import lies_in
from skill_evals.sandbox.view import View, base_environment
from skill_evals.traces.trace import WORKSPACE

HOME = "/home/agent"
OUTPUT_KEPT = 1 << 20
GIT_CONFIG = "[user]\nname = Agent\nemail = agent@example.invalid\n[init]\ndefaultBranch = main\n"


class FolderBox:
    """The folders of a box, and the children that end when it is stopped."""

    def __init__(self, folder: Path) -> None:
        self.workspace = folder / "workspace"
        self.home = folder / "home"
        self.stopped = threading.Event()
        self._folder = folder
        self._children: set[Child] = set()
        self._lock = threading.Lock()
        for made in (self.workspace, self.home, folder / "tmp"):
            made.mkdir()
            made.chmod(0o755)
        (self.home / ".gitconfig").write_text(GIT_CONFIG)

    def inside(self, path: Path) -> str:
        if path.is_relative_to(self.workspace):
            return str(WORKSPACE / path.relative_to(self.workspace))
        return str(HOME / path.relative_to(self.home))

    def stop(self) -> None:
        with self._lock:
            self.stopped.set()
            for child in self._children:
                child.kill()

    @contextmanager
    def _child(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, *, merge_streams: bool
    ) -> Iterator[Child]:
        with self._lock:
            child = Child(argv, env, self.workspace, stdin, merge_streams=merge_streams)
            self._children.add(child)
            if self.stopped.is_set():
                child.kill()
        try:
            yield child
        finally:
            with self._lock:
                self._children.remove(child)
            child.close()

    def _result(self, child: Child, timeout: float) -> CommandResult:
        head, tail, size = b"", b"", 0
        for chunk in child.chunks(time.monotonic() + timeout):
            size += len(chunk)
            if len(head) < OUTPUT_KEPT:
                head += chunk
            else:
                tail = (tail + chunk)[-OUTPUT_KEPT:]
        exit_code = None if self.stopped.is_set() else child.exit_code
        left_out = size - len(head) - len(tail)
        if not left_out:
            return CommandResult(exit_code, (head + tail).decode(errors="replace"))
        start, end = head.decode(errors="replace"), tail.decode(errors="replace")
        start, end = cuts.head(start, len(start) - 1), cuts.tail(end, len(end) - 1)
        return CommandResult(exit_code, f"{start}\n[about {left_out} bytes left out]\n{end}")


class LocalBox(FolderBox):
    def __init__(
        self, kind: str, view: View, folder: Path, env: Mapping[str, str], *, network: bool
    ) -> None:
        super().__init__(folder)
        self._kind, self._view, self._network = kind, view, network
        self._boxes = folder.parents[1]
        path = view.path
        if kind != "bubblewrap":
            denied = view.hidden if self.confined else ()
            own = [p for p in os.get_exec_path() if not lies_in(Path(p), denied)]
            path = (*own, *path)
        self._env = base_environment() | view.variables | dict(env)
        self._env |= {
            "HOME": self.inside(self.home),
            "TMPDIR": "/tmp" if kind == "bubblewrap" else str(folder / "tmp"),
            # Stand-ins for commands go in ~/bin.
            "PATH": os.pathsep.join(dict.fromkeys((self.inside(self.home / "bin"), *path))),
        }

    @property
    def confined(self) -> bool:
        return self._kind not in ("none", "file_tools")

    @property
    def own_sandbox(self) -> Confinement | None:
        if self._kind == "native":
            return Confinement((*self._view.hidden, self._boxes), self._network, self._view.shown)
        # The harness must reach its model, so only it can take the network from its commands.
        return Confinement((), network=False) if self.confined and not self._network else None

    def inside(self, path: Path) -> str:
        return super().inside(path) if self._kind == "bubblewrap" else str(path)

    @contextmanager
    def start_agent(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, needs: Sequence[Path] = ()
    ) -> Iterator[Child]:
        wrapper = confine.without_root() if self._kind == "native" else []
        if self._kind == "bubblewrap":
            wrapper = self._bubblewrap(needs, network=True)
        with self._start([*wrapper, *argv], env, stdin, merge_streams=False) as child:
            yield child

    def run_command(self, command: str, timeout: float) -> CommandResult:
        if not self.confined:
            wrapper = []
        elif sys.platform == "darwin":
            wrapper = confine.sandbox_exec(
                self._view, self._boxes, self._folder, network=self._network
            )
        else:
            wrapper = self._bubblewrap((), network=self._network)
        with self._start([*wrapper, "bash", "-c", command], {}, b"", merge_streams=True) as child:
            return self._result(child, timeout)

    def _bubblewrap(self, needs: Sequence[Path], *, network: bool) -> list[str]:
        writable = {self.inside(folder): folder for folder in (self.workspace, self.home)}
        writable |= dict.fromkeys(("/tmp", self._env["TMPDIR"]), self._folder / "tmp")
        cwd = self.inside(self.workspace)
        return confine.bubblewrap(self._view, needs, writable, cwd, network=network)

    @contextmanager
    def _start(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, *, merge_streams: bool
    ) -> Iterator[Child]:
        if self._kind == "file_tools":
            raise SetupError(
                "a command cannot be run without a sandbox", "see `skill-evals doctor`"
            )
        env = self._env | dict(env)
        try:
            with self._child(argv, env, stdin, merge_streams=merge_streams) as child:
                yield child
        finally:
            if self._kind != "bubblewrap":  # there the process namespace ends them
                scratch.end_strays(self._folder)
