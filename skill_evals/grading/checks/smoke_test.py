"""Starts what the agent built, and asks it for a page."""

import os
import tempfile
from pathlib import Path
from urllib.parse import quote, urlsplit

from skill_evals.grading.base import Evidence, Finding
from skill_evals.grading.needs import Demand
from skill_evals.grading.programs import run_in_box
from skill_evals.grading.running import Attempt, Running, require_not_killed
from skill_evals.grading.wording import quoted
from skill_evals.harnesses.base import Box

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SECONDS_TO_SPARE = 15


class SmokeTest(Running, frozen=True):
    kind = "smoke_test"
    private_network = True

    start: str
    url: str
    status: int = 200
    contains: str = ""
    wait: float = 30

    def __post_init__(self) -> None:
        super().__post_init__()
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

    def demand(self) -> Demand:
        return Demand(self.start)

    def grade(self, evidence: Evidence) -> Finding:
        from filelock import FileLock

        # Not every sandbox has a private network, so trials also take turns on a port.
        port = urlsplit(self.url).port
        with FileLock(Path(tempfile.gettempdir(), f"skill-evals-{os.getuid()}-{port}.lock")):
            return super().grade(evidence)

    def attempt(self, evidence: Evidence, box: Box) -> Attempt:
        url = urlsplit(self.url)
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        job = {
            "start": self.with_own_files(self.start, evidence, box),
            "host": url.hostname,
            "port": url.port,
            "target": quote(target, safe="%/?&=:@+,;$!*'()[]"),
            "status": self.status,
            "contains": self.contains,
            "wait": self.wait,
        }
        too_slow = f"the reply did not end in {self.wait:g} s"
        finding, output = run_in_box(
            box, "smoke_request", job, self.wait + _SECONDS_TO_SPARE, too_slow
        )
        require_not_killed(finding.details.get("exit_code"), self.start)
        # A server that answers as it should had all that it needs.
        return Attempt(finding, "" if finding.passed else output)
