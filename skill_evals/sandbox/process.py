"""A child process whose output is read as it comes, and which is ended with its group."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from skill_evals import cuts

LONGEST_LINE = 32 << 20
STDERR_KEPT = 16 << 10


class Child:
    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        stdin: bytes = b"",
        *,
        merge_streams: bool = False,
    ) -> None:
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        self._last_errors: str | None = None
        with tempfile.TemporaryFile() as given:
            given.write(stdin)
            given.seek(0)
            self._popen = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge_streams else self._errors,
                start_new_session=True,
                umask=0o022,  # the modes that an agent leaves are graded
            )

    def chunks(self, deadline: float = float("inf"), *, pauses: bool = False) -> Iterator[bytes]:
        """Output until the process exits, even if a child of its own keeps the pipe open."""
        assert self._popen.stdout
        pipe = self._popen.stdout.fileno()
        readable = select.poll()
        readable.register(pipe, select.POLLIN)
        while time.monotonic() < deadline:
            exited = self._popen.poll() is not None
            if exited:
                self.kill()
            if readable.poll(0 if exited else 100):
                if chunk := os.read(pipe, 1 << 16):
                    yield chunk
                    continue
                with suppress(subprocess.TimeoutExpired):
                    self._popen.wait(0.1)
            if exited:
                return
            if pauses:
                yield b""

    def lines(self, *, pauses: bool = False) -> Iterator[bytes]:
        pending = bytearray()
        for chunk in self.chunks(pauses=pauses):
            if not chunk:
                yield b""
            *ended, rest = chunk.split(b"\n")
            for part in ended:
                yield bytes(pending + part)
                pending.clear()
            pending += rest
            if len(pending) > LONGEST_LINE:
                end = len(cuts.head(pending.decode("latin-1"), LONGEST_LINE))
                yield bytes(pending[:end])
                del pending[:end]
        if pending:
            yield bytes(pending)

    @property
    def exit_code(self) -> int | None:
        return self._popen.poll()

    @property
    def stderr(self) -> str:
        if self._last_errors is not None:
            return self._last_errors
        errors = self._errors.fileno()
        start = max(0, os.fstat(errors).st_size - STDERR_KEPT)
        text = os.pread(errors, STDERR_KEPT, start).decode(errors="replace")
        return cuts.tail(text, len(text) - 1) if start else text

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._popen.wait()
        self._last_errors = self.stderr
        self._errors.close()
        assert self._popen.stdout
        self._popen.stdout.close()
