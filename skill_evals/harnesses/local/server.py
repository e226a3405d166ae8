"""Keeps one model server for each model, for as long as this process lives."""

import atexit
import json
import logging
import secrets
import subprocess
import sys
import tempfile
import threading

from skill_evals.errors import SetupError
from skill_evals.harnesses.api.connection import Endpoint
from skill_evals.harnesses.local.weights import Weights

log = logging.getLogger("skill_evals")

CONTEXT_TOKENS = 16_384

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
    path, name, key = weights.fetch(), weights.exact_name(), secrets.token_urlsafe()
    log.info("loading %s", path.name)
    settings = {"path": str(path), "name": name, "key": key, "context": CONTEXT_TOKENS}
    settings["chat_template"] = weights.chat_template()
    with tempfile.TemporaryFile() as complaints:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=complaints,
            # Ctrl-C goes to us alone, so that no trial meets it as an outage.
            start_new_session=True,
        )
        atexit.register(_end, process)
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(settings).encode() + b"\n")
        process.stdin.flush()
        with process.stdout:
            url = process.stdout.readline().decode().strip()
        if not url:
            status = process.wait()
            complaints.seek(0)
            said = complaints.read(2000).decode(errors="replace").strip().partition("\n")[0]
            raise SetupError(
                f"llama.cpp could not load {path}: {said or f'exit status {status}'}",
                "check that there is memory for it; if the file is damaged, delete it",
            )
    return process, Endpoint(url, name, auth_token=key, local=True)


def _end(process: "subprocess.Popen[bytes]") -> None:
    with process:
        process.kill()
