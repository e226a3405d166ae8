"""Starts what the agent built, and asks it for a page."""

import os
import tempfile
from pathlib import Path
from urllib.parse import quote, urlsplit

from skill_evals.grading.base import CheckType, Evidence, Finding
from skill_evals.grading.programs import run_in_box
from skill_evals.grading.wording import quoted

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SECONDS_TO_SPARE = 15


class SmokeTest(CheckType, frozen=True):
    kind = "smoke_test"
    runs_commands = True
    private_network = True

    start: str
    url: str
    status: int = 200
    contains: str = ""
    wait: float = 30

    def __post_init__(self) -> None:
        if not self.start.strip():
            raise ValueError("start is empty")
        url = urlsplit(self.url)
        if url.scheme != "http" or url.hostname not in _LOOPBACK or not url.port:
            raise ValueError("url must be on this machine, with a port: http://localhost:8000/")
        if not 200 <= self.status <= 599:
            raise ValueError("status must be from 200 to 599")
        if not 0 < self.wait <= 3600:
            raise ValueError("wait must be above 0 seconds, and at most an hour")

    def describe(self) -> str:
        with_text = f" with {quoted(self.contains)}" if self.contains else ""
        return f"after {quoted(self.start)}, {self.url} answers {self.status}{with_text}"

    def grade(self, evidence: Evidence) -> Finding:
        from filelock import FileLock

        url = urlsplit(self.url)
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        job = {
            "start": self.start,
            "host": url.hostname,
            "port": url.port,
            "target": quote(target, safe="%/?&=:@+,;$!*'()[]"),
            "status": self.status,
            "contains": self.contains,
            "wait": self.wait,
        }
        # Not every sandbox has a private network, so trials also take turns on a port.
        turn = FileLock(Path(tempfile.gettempdir(), f"skill-evals-{os.getuid()}-{url.port}.lock"))
        with turn, evidence.restore() as box:
            finding = run_in_box(box, "smoke_request", job, self.wait + _SECONDS_TO_SPARE)
        return finding or Finding(False, f"the reply did not end in {self.wait:g} s")
