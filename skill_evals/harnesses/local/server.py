"""Keeps one model server for each model, for as long as this process lives."""

import atexit
import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from typing import IO

from skill_evals.errors import SetupError
from skill_evals.harnesses.api.connection import Endpoint
from skill_evals.harnesses.local.weights import Weights

log = logging.getLogger("skill_evals")

CONTEXT_TOKENS = 16_384
# By default a thread spins while it waits, taking the core from the very thread that it waits for
# whenever the machine has other work.
OPENMP = {"OMP_WAIT_POLICY": "passive"}

_lock = threading.Lock()
_running: dict[str, tuple["subprocess.Popen[bytes]", Endpoint]] = {}


def serve(weights: Weights) -> Endpoint:
    """Starts the server at the first call, and again if it has died."""
    identity = weights.identify()
    with _lock:
        if identity not in _running or _running[identity][0].poll() is not None:
            _running[identity] = _start(weights)
        return _running[identity][1]


def _start(weights: Weights) -> tuple["subprocess.Popen[bytes]", Endpoint]:
    with tempfile.TemporaryFile() as complaints:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=complaints,
            env=OPENMP | dict(os.environ),
            # Ctrl-C goes to us alone, so that no trial meets it as an outage.
            start_new_session=True,
        )
        try:
            endpoint = _load(process, weights, complaints)
        except BaseException:
            _end(process)
            raise
    atexit.register(_end, process)
    return process, endpoint


def _load(process: "subprocess.Popen[bytes]", weights: Weights, complaints: IO[bytes]) -> Endpoint:
    assert process.stdin and process.stdout

    def last_words(line: int) -> str:
        status = process.wait()
        complaints.seek(0)
        lines = complaints.read().decode(errors="replace").strip().splitlines()
        return lines[line] if lines else f"exit status {status}"

    # Known before gigabytes are downloaded for nothing.
    if not process.stdout.readline():
        raise SetupError(
            f"llama.cpp does not run here: {last_words(-1)}",
            "on Linux it needs OpenMP, for example from `sudo apt install libgomp1`",
        )
    path, name, key = weights.fetch(), weights.exact_name(), secrets.token_urlsafe()
    log.info("loading %s", path.name)
    settings = {"path": str(path), "name": name, "key": key, "context": CONTEXT_TOKENS}
    settings["template"] = weights.chat_template()
    process.stdin.write(json.dumps(settings).encode() + b"\n")
    process.stdin.flush()
    url = process.stdout.readline().decode().strip()
    if not url:
        raise SetupError(
            f"llama.cpp could not load {path}: {last_words(0)}",
            "check that there is memory for it; if the file is damaged, delete it",
        )
    return Endpoint(url, name, auth_token=key, local=True)


def _end(process: "subprocess.Popen[bytes]") -> None:
    with process:
        process.kill()
