"""A fresh workspace and home folder on this machine, and the processes confined to them."""

import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from skill_evals import shortening
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import CommandResult, Confinement
from skill_evals.sandbox import confine, scratch
from skill_evals.sandbox.packages import FOLDER, NODE, Packages
from skill_evals.sandbox.toolchains import lies_in
from skill_evals.sandbox.view import View, base_environment
from skill_evals.settings import CONFIG_NAME
from skill_evals.traces.trace import WORKSPACE

LONGEST_LINE = 32 << 20
STDERR_KEPT = 16 << 10

HOME = "/home/agent"
OUTPUT_KEPT = 1 << 20
GIT_CONFIG = "[user]\nname = Agent\nemail = agent@example.invalid\n[init]\ndefaultBranch = main\n"
# These make a starting program load code or write files, so they are set only inside the sandbox.
_FOR_THE_LOADER = re.compile(r"(DY)?LD_|GLIBC_|GCONV_|MALLOC_|(LOC|NLS)PATH$")


class Child:
    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        stdin: bytes = b"",
        *,
        merge_streams: bool = False,
    ) -> None:
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        self._last_errors: str | None = None
        with tempfile.TemporaryFile() as given:
            given.write(stdin)
            given.seek(0)
            self._popen = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_streams else self._errors,
                start_new_session=True,
                umask=0o022,  # the modes that an agent leaves are graded
            )

    def chunks(self, deadline: float = float("inf"), *, pauses: bool = False) -> Iterator[bytes]:
        """Output until the process exits, even if a child of its own keeps the pipe open."""
        assert self._popen.stdout
        pipe = self._popen.stdout.fileno()
        readable = select.poll()
        readable.register(pipe, select.POLLIN)
        while time.monotonic() < deadline:
            exited = self._popen.poll() is not None
            if exited:
                self.kill()
            if readable.poll(0 if exited else 100):
                if chunk := os.read(pipe, 1 << 16):
                    yield chunk
                    continue
                with suppress(subprocess.TimeoutExpired):
                    self._popen.wait(0.1)
            if exited:
                return
            if pauses:
                yield b""

    def lines(self, *, pauses: bool = False) -> Iterator[bytes]:
        pending = bytearray()
        for chunk in self.chunks(pauses=pauses):
            if not chunk:
                yield b""
            *ended, rest = chunk.split(b"\n")
            for part in ended:
                yield bytes(pending + part)
                pending.clear()
            pending += rest
            if len(pending) > LONGEST_LINE:
                end = len(shortening.head(pending.decode("latin-1"), LONGEST_LINE))
                yield bytes(pending[:end])
                del pending[:end]
        if pending:
            yield bytes(pending)

    @property
    def exit_code(self) -> int | None:
        return self._popen.poll()

    @property
    def stderr(self) -> str:
        if self._last_errors is not None:
            return self._last_errors
        errors = self._errors.fileno()
        start = max(0, os.fstat(errors).st_size - STDERR_KEPT)
        text = os.pread(errors, STDERR_KEPT, start).decode(errors="replace")
        return shortening.tail(text, len(text) - 1) if start else text

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._popen.wait()
        self._last_errors = self.stderr
        self._errors.close()
        assert self._popen.stdout
        self._popen.stdout.close()


class FolderBox:
    """The folders of a box, and the children that end when it is stopped."""

    # Whether a folder can be shown at another place than its own.
    _can_mount = True
    shares_workspace = True

    def __init__(self, folder: Path, view: View) -> None:
        self.workspace = folder / "workspace"
        self.home = folder / "home"
        self.stopped = threading.Event()
        self._folder, self._view = folder, view
        # Folders at the front of PATH. Stand-ins for commands go in ~/bin.
        self._first_on_path = [self.home / "bin"]
        # By their places inside, read-only.
        self._placed: dict[str, Path] = {}
        self._children: set[Child] = set()
        self._lock = threading.Lock()
        for made in (self.workspace, self.home, folder / "tmp"):
            made.mkdir()
            made.chmod(0o755)
        (self.home / ".gitconfig").write_text(GIT_CONFIG)

    def inside(self, path: Path) -> str:
        if path.is_relative_to(self.workspace):
            return str(WORKSPACE / path.relative_to(self.workspace))
        if path.is_relative_to(self.home):
            return str(HOME / path.relative_to(self.home))
        return str("/" / path.relative_to(self._folder))

    def furnish(self, in_home: Mapping[str, Path], packages: Packages | None) -> None:
        """Before anything is started."""
        for name, source in sorted(in_home.items()):
            if not source.exists():
                raise SetupError(f"the mount {source} is not there", f"correct it in {CONFIG_NAME}")
            (place := self.home / name).parent.mkdir(parents=True, exist_ok=True)
            if self._can_mount:
                self._mount(place, source)
            elif source.is_dir():  # a link would let us, or a harness, write to the operator's own
                shutil.copytree(
                    source, place, symlinks=True, ignore=self._hidden_in, dirs_exist_ok=True
                )
            else:
                shutil.copy(source, place)
        if packages:
            packages.add_to(self.home, self.inside)
            self._first_on_path.append(self.home / FOLDER / "bin")
            for place, source in packages.places(self.home).items():
                if self._can_mount:
                    self._mount(place, source)
                else:
                    # Not one link, which a harness's sandbox would not show in its place.
                    place.mkdir()
                    for entry in source.iterdir():
                        (place / entry.name).symlink_to(entry)

    def _mount(self, place: Path, source: Path) -> None:
        """Docker would make the place itself, as root."""
        if source.is_dir():
            place.mkdir(exist_ok=True)
        else:
            place.touch()
        self._placed[self.inside(place)] = source

    def _hidden_in(self, folder: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(folder, name) in self._view.hidden]

    def stop(self) -> None:
        with self._lock:
            self.stopped.set()
            for child in self._children:
                child.kill()

    def close(self) -> None:
        """Gives back what it holds besides its folder."""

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
        start, end = shortening.head(start, len(start) - 1), shortening.tail(end, len(end) - 1)
        return CommandResult(exit_code, f"{start}\n[about {left_out} bytes left out]\n{end}")


class LocalBox(FolderBox):
    def __init__(
        self, kind: str, view: View, folder: Path, env: Mapping[str, str], *, network: bool
    ) -> None:
        super().__init__(folder, view)
        self._kind, self._network = kind, network
        self._can_mount = kind == "bubblewrap"
        self._boxes = folder.parents[1]
        self._path = view.path
        if kind != "bubblewrap":
            denied = view.hidden if self.confined else ()
            own = [p for p in os.get_exec_path() if not lies_in(Path(p), denied)]
            self._path = (*own, *view.path)
        self._env = base_environment() | view.variables | dict(env)
        self._env |= {
            "HOME": self.inside(self.home),
            "TMPDIR": "/tmp" if kind == "bubblewrap" else str(folder / "tmp"),
        }

    @property
    def confined(self) -> bool:
        return self._kind not in ("none", "file_tools")

    @property
    def own_sandbox(self) -> Confinement | None:
        if self._kind == "native":
            shown = (*self._view.shown, *self._folder.glob(NODE))
            return Confinement((*self._view.hidden, self._boxes), self._network, shown)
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
        with self._start(wrapper, argv, env, stdin, merge_streams=False) as child:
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
        with self._start(wrapper, ["bash", "-c", command], {}, b"", merge_streams=True) as child:
            return self._result(child, timeout)

    def _bubblewrap(self, needs: Sequence[Path], *, network: bool) -> list[str]:
        writable = {self.inside(folder): folder for folder in (self.workspace, self.home)}
        writable |= dict.fromkeys(("/tmp", self._env["TMPDIR"]), self._folder / "tmp")
        cwd = self.inside(self.workspace)
        placed = {self.inside(links): links for links in self._folder.glob(NODE)} | self._placed
        return confine.bubblewrap(self._view, needs, writable, placed, cwd, network=network)

    @contextmanager
    def _start(
        self,
        wrapper: Sequence[str],
        argv: Sequence[str],
        env: Mapping[str, str],
        stdin: bytes,
        *,
        merge_streams: bool,
    ) -> Iterator[Child]:
        if self._kind == "file_tools":
            raise SetupError(
                "a command cannot be run without a sandbox", "see `skill-evals doctor`"
            )
        path = dict.fromkeys((*map(self.inside, self._first_on_path), *self._path))
        env = self._env | {"PATH": os.pathsep.join(path)} | dict(env)
        if wrapper and (names := list(filter(_FOR_THE_LOADER.match, env))):
            wrapper = [*wrapper, "/usr/bin/env", *(f"{name}={env.pop(name)}" for name in names)]
        try:
            with self._child([*wrapper, *argv], env, stdin, merge_streams=merge_streams) as child:
                yield child
        finally:
            if self._kind != "bubblewrap":  # there the process namespace ends them
                scratch.end_strays(self._folder)
