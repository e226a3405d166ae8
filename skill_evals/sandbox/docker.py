"""A box whose agent and commands each run in a fresh container, over the same folders."""

import csv
import io
import os
import shlex
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import CommandResult
from skill_evals.patterns import lazy
from skill_evals.sandbox import confine
from skill_evals.sandbox.box import HOME, Child, FolderBox
from skill_evals.sandbox.view import View, base_environment
from skill_evals.settings import DockerRules
from skill_evals.shipped import manual

ANSWER_SECONDS = 120
ALWAYS = (
    *("--pull", "never"),
    # The engine's log would keep all the output, secrets included.
    *("--log-driver", "none"),
    *("--init", "--no-healthcheck"),
)
CONFINED = ("--cap-drop", "ALL", "--security-opt", "no-new-privileges", "--read-only")

# Holds the script that sets the variables, which the engine and its command line never see.
START = "/run/start"
VARIABLE = lazy(r"[A-Za-z_][A-Za-z0-9_]*")


def client() -> str:
    program = shutil.which("docker")
    if program is None:
        raise SetupError("`docker` is not on PATH", "install Docker, or choose another --sandbox")
    return program


def pinned(rules: DockerRules) -> DockerRules:
    """With the image's id for its name, so that what runs is what a trial's key says."""
    try:
        image = ask("image", "inspect", "--format", "{{.Id}}", "--", rules.image)
    except SetupError as error:
        if "no such image" not in error.message.lower():
            raise
        raise SetupError(
            f'Docker has no image "{rules.image}", and none is pulled unasked',
            "build or pull it, or name another as `docker: {image: NAME}` in skill-evals.yaml",
        ) from None
    return replace(rules, image=image, memory=rules.memory.lower().removesuffix("b"))


def mount(*fields: str) -> str:
    """The flag's value is a row of CSV, and a path may hold a comma."""
    row = io.StringIO()
    csv.writer(row).writerow(fields)
    return f"--mount={row.getvalue().rstrip()}"


@contextmanager
def container(
    rules: DockerRules, flags: Sequence[str], argv: Sequence[str], held: Sequence[str] = CONFINED
) -> Iterator[str]:
    """The name of a container that is yet to start, and is removed however this process ends."""
    name = f"skill-evals-{uuid.uuid4().hex}"
    limits = [f"--memory={rules.memory}", f"--memory-swap={rules.memory}"]
    limits += [f"--pids-limit={rules.processes}", f"--network={rules.network}"]
    # Its standard input closes when we end, even by kill -9, and `create` has ended too.
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read _; exec "$0" rm --force --volumes "$1"', client(), name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as remover:
        assert remover.stdin
        flags = [f"--name={name}", *ALWAYS, *held, *limits, *flags, f"--entrypoint={argv[0]}"]
        ask("create", *flags, rules.image, *argv[1:], holding=[remover.stdin.fileno()])
        yield name


def ran_out_of_memory(name: str, exit_code: int) -> bool:
    """Raises SetupError if `exit_code` is the client's own, and says nothing of the command."""
    wanted = "{{.State.Status}} {{.State.ExitCode}} {{.State.OOMKilled}}"
    status, code, killed = ask("container", "inspect", "--format", wanted, name).split()
    if (status, int(code)) != ("exited", exit_code):
        raise SetupError("Docker lost hold of a running container", "see `skill-evals doctor`")
    return killed == "true"


def ask(*arguments: str, holding: Sequence[int] = (), given: IO[bytes] | None = None) -> str:
    try:
        done = subprocess.run(
            [client(), *arguments],
            stdin=given or subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=ANSWER_SECONDS,
            pass_fds=holding,
            start_new_session=True,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise SetupError(f"Docker did not answer in {ANSWER_SECONDS} s", "restart it") from None
    if done.returncode:
        raise SetupError(
            f"Docker failed: {done.stderr.strip()[:500]}", f"see {manual('sandboxes')}"
        )
    return done.stdout.strip()


class DockerBox(FolderBox):
    confined = True
    own_sandbox = None

    def __init__(
        self, rules: DockerRules, view: View, folder: Path, env: Mapping[str, str], *, network: bool
    ) -> None:
        super().__init__(folder, view)
        self._rules = rules if network else replace(rules, network="none")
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
            starved = result.exit_code and ran_out_of_memory(name, result.exit_code)
        if starved:
            return replace(result, output=f"{result.output}\n[out of memory: {self._rules.memory}]")
        return result

    @contextmanager
    def _start(
        self, line: str, env: Mapping[str, str], stdin: bytes, needs: Sequence[Path]
    ) -> Iterator[tuple[str, Child]]:
        uid, gid = self._user
        start = Path(tempfile.mkdtemp(dir=self._folder))
        path = ":".join(map(self.inside, self._first_on_path))
        (start / "script").write_bytes(script(line, self._env | dict(env), path))
        (start / "input").write_bytes(stdin)
        # Node and git fail for a user who has no name.
        (start / "passwd").write_text(
            f"root:x:0:0::/root:/bin/bash\nagent:x:{uid}:{gid}::{HOME}:/bin/bash\n"
        )
        if os.getuid() == 0:
            # What root put in the box becomes the agent's. No link is followed.
            subprocess.run(["chown", "-hRP", "--from=0", f"{uid}:{gid}", self._folder], check=False)
        flags = [f"--user={uid}:{gid}", f"--workdir={self.inside(self.workspace)}"]
        flags += self._mounts(start, needs)
        with container(self._rules, flags, ["bash", f"{START}/script"]) as name:
            argv = [client(), "start", "--attach", name]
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
            yield mount("type=bind", f"src={path}", f"dst={inside}")
        yield from (layer(*one) for one in confine.layers(self._view, needs, self._placed))


def layer(inside: str, path: Path, shown: bool) -> str:
    if shown:
        return mount("type=bind", f"src={path}", f"dst={inside}", "readonly")
    mask = ["type=tmpfs"] if path.is_dir() else ["type=bind", "src=/dev/null"]
    return mount(*mask, f"dst={inside}")


def script(
    line: str, env: Mapping[str, str], first_on_path: str, start: str = START, started: str = ""
) -> bytes:
    """It writes its process id to `started`, and reads its input in the folder `start`."""
    for name in env:
        if not VARIABLE.fullmatch(name):
            raise SetupError(
                f'the variable "{name}" cannot be set in a container',
                "name it with letters, digits and underscores",
            )
    exports = [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
    path = f'export PATH="{first_on_path}:$PATH"'
    started = started or f"{start}/started"
    lines = ("set -e", *exports, path, f"echo $$ > {started}", f"{line} < {start}/input")
    return os.fsencode("\n".join(lines))
