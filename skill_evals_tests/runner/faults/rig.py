"""A project whose state is on a small disk of its own, and commands that are cheap to start."""

import errno
import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from skill_evals.cli.main import main
from skill_evals.harnesses.api import loop, wording
from skill_evals.harnesses.api.connection import Endpoint, connect
from skill_evals.trials import pool
from skill_evals_tests.author import Author, greeter
from skill_evals_tests.scripted import LoadSkill, Say, Shell, steps

DISK_BYTES = 64 << 20
JOBS = 2
PATIENCE_SECONDS = 180
NAMES = ("Ada", "Bob", "Cy")
OWN_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]
SLOW_IMPORTS = (
    "anthropic.resources.messages",
    "duckdb",
    "filelock",
    "genai_prices.data",
    "jsonschema",
    "skill_evals.api",
    "skill_evals.benchmark.loading",
    "skill_evals.reports.runs",
)


def on_own_disk(disk, argv):
    """A command line under which `disk` is a small tmpfs that no other process sees."""
    mount = f'mount -t tmpfs -o size={DISK_BYTES} tmpfs "$0" && exec "$@"'
    return [*OWN_MOUNTS, "sh", "-c", mount, str(disk), *map(str, argv)]


def can_mount(disk):
    if not shutil.which("unshare"):
        return False
    return subprocess.run(on_own_disk(disk, ["true"]), capture_output=True).returncode == 0


def sailor(request):
    """Writes a greeting and says it. The skill helps with all but Cy's."""
    if request.schema:
        return greeter(request)
    with_skill = request.offers("greeter")
    word = "Ahoy" if "word Ahoy" in request.text else "Hello"
    if with_skill and "Greet Cy" in request.prompt:
        word = "Hi"  # unlike the baseline, or the judge would be asked once for both
    work = [Shell(f"echo {word} > greeting.txt"), Say(f"{word} there")]
    replies = [LoadSkill("greeter"), *work] if with_skill else work
    return replies[min(request.step, len(replies) - 1)]


def _warm_up(model):
    """Once, what every command would spend a second on: imports, and the SDK's first request."""
    for module in SLOW_IMPORTS:
        import_module(module)
    for reply in (Shell("true"), Say("Hello")):
        model.script = steps(reply)
        endpoint = Endpoint(model.url, "any", "made-up")
        with connect(endpoint, threading.Event(), lambda seconds: None) as connection:
            asked = [{"role": "user", "content": "Hello"}]
            connection.message(messages=asked, max_tokens=1, tools=[wording.SHELL_TOOL])
    gc.freeze()


class Rig:
    def __init__(self, scratch, disk, model):
        assert disk.is_mount() and shutil.disk_usage(disk).total <= DISK_BYTES
        self.author, self.disk, self.state = (
            Author(scratch / "project", model),
            disk,
            disk / "state",
        )
        self._out, self._errors = scratch / "stdout", scratch / "stderr"
        self._arrived = threading.Condition()
        _warm_up(model)
        model.script = self._reply
        pool.FIRST_PAUSE = dict.fromkeys(pool.FIRST_PAUSE, 0.005)
        loop.RETRY_SECONDS = (0.005,) * len(loop.RETRY_SECONDS)
        os.environ["SKILL_EVALS_HOME"] = str(self.state)

    def reset(self, target):
        """An empty disk. Claude Code gets one case, since a trial takes it a second."""
        self.free_disk()
        shutil.rmtree(self.state, ignore_errors=True)
        self.failure = lambda: None
        self.author.configure(targets=[target], judge="api", runs=1, jobs=JOBS)
        checks = {
            "checks": [{"verify": "grep -q Ahoy greeting.txt"}],
            "expectations": ["It sounds like a sailor"],
        }
        names = NAMES if target == "api" else NAMES[:1]
        self.author.skill([{"name": n.lower(), "prompt": f"Greet {n}", **checks} for n in names])
        self.trials = {(name, with_skill) for name in names for with_skill in (True, False)}
        # What the model saw in this round: conversations that it ended, and questions answered.
        self.finished, self.answers = Counter(), 0

    def start(self, *flags):
        """`skill-evals run`, in a fork that has its imports already."""
        self.requests, self.launched = 0, set()
        sys.stdout.flush()
        self.pid = os.fork()
        if self.pid == 0:
            os._exit(self._be_the_command(flags))

    def await_request(self, number):
        with self._arrived:
            while self.requests < number and self.running():
                self._arrived.wait(0.05)

    def running(self):
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def wait(self):
        """The exit status, what was printed as JSON, and standard error."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.running() and time.monotonic() < deadline:
            time.sleep(0.01)
        hung = self.running()
        os.kill(self.pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        errors = self._errors.read_text()
        assert not hung, f"the command hung\n{errors}"
        assert "Traceback" not in errors, errors
        printed = self._out.read_text() if status >= 0 else ""
        return status, json.loads(printed or "null"), errors

    def fill_disk(self):
        with (self.disk / "filling").open("wb", buffering=0) as filling:
            try:
                while True:
                    filling.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def free_disk(self):
        (self.disk / "filling").unlink(missing_ok=True)

    def _reply(self, request):
        with self._arrived:
            self.requests += 1
            self._arrived.notify_all()
            reply = self.failure() or sailor(request)
            if request.schema:
                self.answers += hasattr(reply, "value")
                return reply
            name = next(name for name in NAMES if f"Greet {name}" in request.prompt)
            trial = (name, bool(request.offers("greeter")))
            if request.step == 0:
                self.launched.add(trial)
            self.finished[trial] += isinstance(reply, Say)
            return reply

    def _be_the_command(self, flags):
        try:
            os.chdir(self.author.root)
            for descriptor, path in ((0, Path(os.devnull)), (1, self._out), (2, self._errors)):
                os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC), descriptor)
            return main(["run", "--json", *flags], standalone_mode=False) or 0
        except BaseException:
            traceback.print_exc()
            return 1
        finally:
            with suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
