"""A box whose agent and commands each run in a fresh container, over the same folders."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import CommandResult
from skill_evals.sandbox import confine, docker
from skill_evals.sandbox.box import HOME, FolderBox
from skill_evals.sandbox.process import Child
from skill_evals.sandbox.view import View, base_environment
from skill_evals.settings import DockerRules
from skill_evals.shipped import manual

# Holds the script that sets the variables, which the engine and its command line never see.
START = "/run/start"
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class DockerBox(FolderBox):
    confined = True
    own_sandbox = None

    def __init__(
        self, rules: DockerRules, view: View, folder: Path, env: Mapping[str, str], *, network: bool
    ) -> None:
        super().__init__(folder)
        self._rules = rules if network else replace(rules, network="none")
        self._view = view
        self._env = base_environment() | dict(env) | {"HOME": HOME, "TMPDIR": "/tmp"}
        self._env.pop("PATH", None)
        self._user = (os.getuid(), os.getgid()) if os.getuid() else (confine.NOBODY,) * 2

    @contextmanager
    def start_agent(
        self, argv: Sequence[str], env: Mapping[str, str], stdin: bytes, needs: Sequence[Path] = ()
    ) -> Iterator[Child]:
        with self._start(f"exec {shlex.join(argv)}", env, stdin, needs) as (_, child):
            yield child

    def run_command(self, command: str, timeout: float) -> CommandResult:
        with self._start(f"exec bash -c {shlex.quote(command)} 2>&1", {}, b"", ()) as (name, child):
            result = self._result(child, timeout)
            starved = result.exit_code and docker.ran_out_of_memory(name, result.exit_code)
        if starved:
            return replace(result, output=f"{result.output}\n[out of memory: {self._rules.memory}]")
        return result

    @contextmanager
    def _start(
        self, line: str, env: Mapping[str, str], stdin: bytes, needs: Sequence[Path]
    ) -> Iterator[tuple[str, Child]]:
        uid, gid = self._user
        start = Path(tempfile.mkdtemp(dir=self._folder))
        (start / "script").write_bytes(os.fsencode(_script(line, self._env | dict(env))))
        (start / "input").write_bytes(stdin)
        # Node and git fail for a user who has no name.
        (start / "passwd").write_text(
            f"root:x:0:0::/root:/bin/bash\nagent:x:{uid}:{gid}::{HOME}:/bin/bash\n"
        )
        if os.getuid() == 0:
            # What root put in the box becomes the agent's. No link is followed.
            subprocess.run(["chown", "-hRP", f"{uid}:{gid}", self._folder], check=False)
        flags = [f"--user={uid}:{gid}", f"--workdir={self.inside(self.workspace)}"]
        flags += self._mounts(start, needs)
        with docker.container(self._rules, flags, ["bash", f"{START}/script"]) as name:
            argv = [docker.client(), "start", "--attach", name]
            with self._child(argv, os.environ, b"", merge_streams=False) as child:
                try:
                    yield name, child
                finally:
                    ended = child.exit_code is not None and not self.stopped.is_set()
                    if ended and not os.path.lexists(start / "started"):
                        raise SetupError(
                            f"a container did not start: {child.stderr.strip()[:500]}",
                            f"the image needs bash; see {manual('sandboxes')}",
                        )

    def _mounts(self, start: Path, needs: Sequence[Path]) -> Iterator[str]:
        writable = {self.inside(folder): folder for folder in (self.workspace, self.home)}
        writable |= {"/tmp": self._folder / "tmp", START: start, "/etc/passwd": start / "passwd"}
        for inside, path in writable.items():
            yield docker.mount("type=bind", f"src={path}", f"dst={inside}")
        for path, shown in confine.layers(self._view, needs):
            if shown:
                yield docker.mount("type=bind", f"src={path}", f"dst={path}", "readonly")
            else:
                mask = ["type=tmpfs"] if path.is_dir() else ["type=bind", "src=/dev/null"]
                yield docker.mount(*mask, f"dst={path.resolve()}")


def _script(line: str, env: Mapping[str, str]) -> str:
    for name in env:
        if not VARIABLE.fullmatch(name):
            raise SetupError(
                f'the variable "{name}" cannot be set in a container',
                "name it with letters, digits and underscores",
            )
    exports = [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
    # Stand-ins for commands go in ~/bin.
    path = f'export PATH="{HOME}/bin:$PATH"'
    return "\n".join(("set -e", *exports, path, f": > {START}/started", f"{line} < {START}/input"))
