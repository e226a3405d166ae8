"""Builds a case's Dockerfile, and says what the image holds."""

import hashlib
import json
import logging
import os
import subprocess
import tempfile
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import cast

from skill_evals.cases.environment import CONTAINER, CONTEXT, DOCKERFILE
from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Box
from skill_evals.patterns import lazy
from skill_evals.records import digest
from skill_evals.sandbox import docker
from skill_evals.sandbox.indexes import Indexes
from skill_evals.sandbox.installing import INSTALL_SECONDS, write_files
from skill_evals.sandbox.view import PROXIES
from skill_evals.settings import DockerRules
from skill_evals.shortening import tail
from skill_evals.store.store import Store
from skill_evals.store.trees import Tree
from skill_evals.traces.faults import Need

log = logging.getLogger("skill_evals")

# These hold the time or chance of a build. What else is there follows from the Dockerfile and
# from the versions in the system's list of packages.
_VOLATILE = lazy(
    r"(etc|var|tmp|run|dev|proc|sys)/(?!lib/dpkg/status$)"
    r"|(.*/)?(__pycache__|\.cache|\.npm|\.git|\.uuid|\.wget-hsts|uv_cache\.json)(/|$)"
    r"|.*\.(pyc|log|jsa)$|.*\.dist-info/RECORD$"
)
_LIST = r"""
shopt -s nullglob
IFS=:
for folder in $PATH; do for found in "$folder"/*; do
  [ -x "$found" ] && echo "@program ${found##*/}"
done; done
for folder in $NODE_PATH /node_modules; do for found in "$folder"/{,@*/}*/package.json; do
  found=${found%/*}; echo "@Node module ${found#"$folder"/}"
done; done
! type -P python3 >/dev/null || python3 -B -c '
import os, sys
names = [name for folder in sys.path if os.path.isdir(folder) for name in os.listdir(folder)]
for name in {name.partition(".")[0] for name in names}.union(sys.builtin_module_names):
    print("@Python module", name)'
echo "@program bash"
"""


def named(environment: str) -> str:
    return f"skill-evals-environment:{environment}"


def tag(image: str, environment: str) -> None:
    docker.ask("tag", image, named(environment))


def build(store: Store, files: Tree, rules: DockerRules, indexes: Indexes) -> str:
    """The image's id. Docker keeps the proxies out of the image; no other secret is given."""
    log.info("building an environment's Dockerfile")
    arguments = [name for name in PROXIES if name in os.environ]
    arguments += [f"{name}={value}" for name, value in indexes.without_passwords().items()]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / CONTEXT).mkdir(parents=True)
        if CONTAINER in files:  # it may copy this, and the control must find nothing there
            (folder / CONTEXT / "skills").mkdir()
        write_files(folder, {path: store.read_blob(entry.blob) for path, entry in files.items()})
        for path in (folder / CONTEXT).rglob("*"):
            entry = files.get(str(path.relative_to(folder)))
            path.chmod(0o644 if entry and not entry.executable else 0o755)
        argv = [docker.client(), "build", "--force-rm", f"--iidfile={folder / 'id'}"]
        argv += [f"--build-arg={argument}" for argument in arguments]
        argv += ["--network=host"] if rules.network == "host" else []
        try:
            done = subprocess.run(
                [*argv, f"--file={folder / DOCKERFILE}", folder / CONTEXT],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                timeout=INSTALL_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise SetupError(f"Docker did not build it in {INSTALL_SECONDS} s") from None
        if done.returncode:
            said = " ".join(indexes.redact(done.stdout).split())
            raise SetupError("Docker failed", tail(said, 560))
        return (folder / "id").read_text().strip()


def contents(image: str) -> str:
    """A hash that two builds share if they installed the same, which their ids never do."""
    import tarfile

    found = []
    with (
        docker.container(DockerRules(image, network="none"), (), ["bash"]) as name,
        subprocess.Popen([docker.client(), "export", name], stdout=subprocess.PIPE) as export,
    ):
        try:
            with tarfile.open(fileobj=export.stdout, mode="r|") as packed:
                for member in (one for one in packed if not _VOLATILE.match(one.name)):
                    file = cast(BufferedReader, member.isfile() and packed.extractfile(member))
                    content = hashlib.file_digest(file, "sha256").hexdigest() if file else ""
                    found.append(ascii((member.name, member.mode, member.linkname, content)))
        except tarfile.TarError as error:
            raise SetupError(f"Docker did not export the image: {error}") from error
        export.communicate()
    if export.returncode:
        raise SetupError("Docker did not export the image", "see `skill-evals doctor`")
    return digest(sorted(found), variables(image))


def variables(image: str) -> list[str]:
    """As NAME=VALUE."""
    listed = docker.ask("image", "inspect", "--format", "{{json .Config.Env}}", "--", image)
    return json.loads(listed) or []


def provides(box: Box) -> Iterator[Need]:
    output = box.run_command(_LIST, 120).output
    if "@program bash" not in output:
        raise SetupError(f"the image does not run bash: {tail(output, 300).strip()}")
    return (Need.named(line[1:]) for line in output.splitlines() if line.startswith("@"))
