"""The Docker engine, reached through the `docker` command as the operator has set it up."""

import csv
import io
import shutil
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from skill_evals.errors import SetupError
from skill_evals.settings import DockerRules
from skill_evals.shipped import manual

ANSWER_SECONDS = 120
CONFINED = (
    *("--pull", "never"),
    *("--cap-drop", "ALL"),
    *("--security-opt", "no-new-privileges"),
    # The engine's log would keep all the output, secrets included.
    *("--log-driver", "none"),
    *("--read-only", "--init", "--no-healthcheck"),
)


def client() -> str:
    program = shutil.which("docker")
    if program is None:
        raise SetupError("`docker` is not on PATH", "install Docker, or choose another --sandbox")
    return program


def pinned(rules: DockerRules) -> DockerRules:
    """With the image's id for its name, so that what runs is what a trial's key says."""
    try:
        image = _ask("image", "inspect", "--format", "{{.Id}}", "--", rules.image)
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
def container(rules: DockerRules, flags: Sequence[str], argv: Sequence[str]) -> Iterator[str]:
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
        flags = [f"--name={name}", *CONFINED, *limits, *flags, f"--entrypoint={argv[0]}"]
        _ask("create", *flags, rules.image, *argv[1:], holding=[remover.stdin.fileno()])
        yield name


def ran_out_of_memory(name: str, exit_code: int) -> bool:
    """Raises SetupError if `exit_code` is the client's own, and says nothing of the command."""
    wanted = "{{.State.Status}} {{.State.ExitCode}} {{.State.OOMKilled}}"
    status, code, killed = _ask("container", "inspect", "--format", wanted, name).split()
    if (status, int(code)) != ("exited", exit_code):
        raise SetupError("Docker lost hold of a running container", "see `skill-evals doctor`")
    return killed == "true"


def _ask(*arguments: str, holding: Sequence[int] = ()) -> str:
    try:
        done = subprocess.run(
            [client(), *arguments],
            stdin=subprocess.DEVNULL,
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
