"""Starts a server, requests one URL from it, and writes the finding. The box ends the server."""

from __future__ import annotations

import errno
import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any

BODY_BYTES = 32 << 20


def is_taken(host: str, port: int) -> bool:
    """Asked by binding, so that nothing is sent to a server that is not the trial's."""
    for family, kind, protocol, _, address in socket.getaddrinfo(
        host, port, type=socket.SOCK_STREAM
    ):
        for place in (address, ("", port)):
            try:
                with socket.socket(family, kind, protocol) as probe:
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    probe.bind(place)
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return True
    return False


def request(job: dict[str, Any], seconds: float) -> tuple[int, str]:
    connection = http.client.HTTPConnection(job["host"], job["port"], timeout=seconds)
    try:
        connection.request("GET", job["target"])
        response = connection.getresponse()
        body = response.read(BODY_BYTES) if job["contains"] else b""
        return response.status, body.decode(errors="replace")
    finally:
        connection.close()


def log_ending(log: IO[bytes]) -> str:
    cut = log.seek(max(0, log.seek(0, 2) - 400))
    text = log.read().decode(errors="replace")
    # Between words, since the stump of a secret would not be redacted.
    text = (re.sub(r"\A\S{0,64}\s", "", text) if cut else text).strip()
    return f"; the server wrote: {text}" if text else ""


def finding(passed: bool | None, evidence: str, **more: Any) -> dict[str, Any]:
    return {"passed": passed, "evidence": evidence, **more}


def smoke_test(job: dict[str, Any], log: IO[bytes]) -> dict[str, Any]:
    if is_taken(job["host"], job["port"]):
        cause = f"another program is using port {job['port']}; stop it or use another port"
        return finding(None, cause, fault="environment")
    server = subprocess.Popen(
        ["bash", "-c", job["start"]], stdin=subprocess.DEVNULL, stdout=log, stderr=log
    )
    deadline = time.monotonic() + job["wait"]
    found = f"nothing answered on port {job['port']} in {job['wait']:g} s"
    while (left := deadline - time.monotonic()) > 0:
        try:
            status, body = request(job, left)
        except (OSError, http.client.HTTPException):
            # Exit 0 may mean that the server went into the background.
            if server.poll():
                ended = f"the server ended with exit {server.returncode}{log_ending(log)}"
                return finding(False, ended, details={"exit_code": server.returncode})
        else:
            if status == job["status"]:
                if job["contains"] in body:
                    return finding(True, f"status {status}")
                start = re.sub(r"[\w+/=-]{1,64}\Z", "", body[:120]) if body[120:] else body
                start = " ".join(start.split())
                lack = f'"{job["contains"]}" is not in "{start}"'
                return finding(False, f"status {status}, but {lack}")
            found = f"status {status}, not {job['status']}"
            if status not in (502, 503):  # these say that it is still starting
                break
        time.sleep(0.05)
    still_starting = left <= 0 and server.poll() is None
    return finding(False, found + log_ending(log), timed_out=still_starting)


def main() -> None:
    with tempfile.TemporaryFile("a+b") as log:
        found = smoke_test(json.loads(Path(sys.argv[1]).read_bytes()), log)
        log.seek(max(0, log.seek(0, 2) - 100_000))
        sys.stdout.buffer.write(log.read())
    Path(sys.argv[2]).write_text(json.dumps(found))


if __name__ == "__main__":
    main()
