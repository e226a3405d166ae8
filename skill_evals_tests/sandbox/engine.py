"""A Docker engine of the tests' own, which leaves the machine's network alone, and an image."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

IMAGE = "skill-evals-test"
PROGRAMS = [
    "bash",
    "sh",
    "env",
    "cat",
    "grep",
    "id",
    "ls",
    "sleep",
    "mkdir",
    "rm",
    "mktemp",
    "tail",
    "sed",
    "mv",
    "head",
    "tr",
    "cksum",
    "base64",
    "dirname",
    "xargs",
    "tee",
]
# Loaded by the harnesses and by Python's packages, and not by the programs above.
LIBRARIES = r"lib(stdc\+\+|gcc_s|pthread|rt|dl|m|util|z|atomic)\.so\.\d+"
PYTHON = Path(sys.executable).resolve()
NO_NETWORKING = ("--iptables=false", "--ip6tables=false", "--bridge=none", "--ip-forward=false")


class Engine:
    def __init__(self, folder):
        self.folder, self.host = folder, f"unix://{folder}/docker.sock"

    def docker(self, *arguments, check=True):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "DOCKER_HOST": self.host}
        done = subprocess.run(["docker", *arguments], env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def containers(self):
        return self.docker("ps", "--all", "--quiet").split()

    def import_image(self, name, *changes):
        """A shell and libraries from this machine. Python is a link, for a test to mount."""
        archive = self.folder / "image.tar"
        if not archive.exists():
            _pack(archive)
        changes = ("ENV PATH=/tools:/usr/bin:/bin", *changes)
        return self.docker("import", *(f"--change={c}" for c in changes), archive, name)


@contextmanager
def running_engine():
    if not (shutil.which("dockerd") and shutil.which("docker")):
        pytest.skip("Docker is not installed")
    if os.getuid():
        pytest.skip("only root can start a Docker engine")
    if Path("/sys/class/net/docker0").exists() or Path("/run/containerd/containerd.sock").exists():
        pytest.skip("a second Docker engine would disturb this machine's own")
    # A socket's path must be short.
    folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))
    engine, log = Engine(folder), folder / "log"
    (folder / "daemon.json").write_text("{}")
    places = {"data-root": "data", "exec-root": "x", "pidfile": "pid", "config-file": "daemon.json"}
    argv = ["dockerd", *NO_NETWORKING, f"--host={engine.host}"]
    argv += [f"--{flag}={folder / name}" for flag, name in places.items()]
    with log.open("w") as written:
        daemon = subprocess.Popen(argv, stdout=written, stderr=written)
    try:
        deadline = time.monotonic() + 90
        while not engine.docker("version", "--format={{.Server.Version}}", check=False):
            if daemon.poll() is not None or time.monotonic() > deadline:
                pytest.skip(f"no Docker engine starts here: {log.read_text()[-300:]}")
            time.sleep(0.2)
        engine.import_image(IMAGE)
        yield engine
    finally:
        daemon.terminate()
        daemon.wait()
        # The engine leaves the host's network namespace mounted.
        subprocess.run(["umount", folder / "x/netns/default"], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)


def _pack(archive):
    programs = {f"/bin/{name}": shutil.which(name, path="/usr/bin:/bin") for name in PROGRAMS}
    modules = Path(sysconfig.get_config_var("DESTSHARED")).glob("*.so")
    linked = subprocess.run(["ldd", *programs.values(), PYTHON, *modules], capture_output=True)
    libraries = set(map(Path, re.findall(r"(/\S+) \(0x", linked.stdout.decode())))
    [system] = {path.parent for path in libraries if path.name == "libc.so.6"}
    libraries |= {path for path in system.iterdir() if re.fullmatch(LIBRARIES, path.name)}
    files = programs | {"/usr/bin/env": programs["/bin/env"]}
    files |= {str(path): path for path in libraries if not path.is_relative_to(PYTHON.parents[1])}
    with tarfile.open(archive, "w", dereference=True) as tar:
        for name, source in files.items():
            tar.add(source, name)
        link = tarfile.TarInfo("tools/python3")
        link.type, link.linkname = tarfile.SYMTYPE, str(PYTHON)
        tar.addfile(link)
