"""However the command ends, no finished trial is lost and no agent is left running."""

import json
import signal
import time
import uuid

import psutil
import pytest

from skill_evals_tests.author import TASK, greeter
from skill_evals_tests.scripted import Say, Shell, steps

pytestmark = pytest.mark.needs("bwrap")


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def heed_signals():
    """The tests may be running in the background, or under nohup."""
    for ending in (signal.SIGINT, signal.SIGHUP):
        signal.signal(ending, signal.SIG_DFL)


@pytest.fixture
def sleeper():
    """A command that detaches itself, and a function that finds it among all processes."""
    seconds = f"300.{uuid.uuid4().int % 10**9}"

    def running():
        found = psutil.process_iter(["cmdline"])
        return [process for process in found if process.info["cmdline"] == ["sleep", seconds]]

    return f"setsid sleep {seconds} > /dev/null 2>&1 &", running


@pytest.mark.parametrize(
    ("target", "sandbox", "ending", "status"),
    [
        ("claude", "bubblewrap", signal.SIGINT, 130),
        ("codex", "bubblewrap", signal.SIGHUP, 130),
        ("claude", "bubblewrap", signal.SIGKILL, -9),
        ("claude", "none", signal.SIGKILL, -9),
    ],
)
def test_the_next_run_carries_on(author, sleeper, target, sandbox, ending, status):
    command, running = sleeper
    hangs = steps(Shell(f"{command} sleep 200"))
    author.model.script = lambda r: Say("Ahoy") if r.offers("greeter") else hangs(r)
    author.configure(targets=[target], runs=1, jobs=1, sandbox=sandbox)
    author.skill([TASK])
    process = author.start("run", preexec_fn=heed_signals)
    wait_for(running)
    agents = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(ending)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == status and "Traceback" not in errors
    wait_for(lambda: not running() and not any(map(is_alive, agents)))

    author.model.script = greeter
    assert author.run().json["trials"] == {"ran": 1, "reused": 1, "errors": 0}


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(("target", "sandbox"), [("codex", "bubblewrap"), ("claude", "none")])
def test_a_server_that_the_agent_left_running_is_ended(author, sleeper, target, sandbox):
    command, running = sleeper
    seen = []

    def script(request):
        seen.extend(running())
        return steps(Shell(f"{command} sleep 0.5"), Say("Ahoy"))(request)

    author.model.script = script
    author.skill([TASK])
    ran = author.run("--target", target, "--sandbox", sandbox)
    assert seen and ran.evaluation["score"]["with_skill"] == 1
    wait_for(lambda: not running())


def test_two_commands_at_once_pay_for_each_trial_once(author):
    author.model.script = lambda request: time.sleep(0.3) or greeter(request)
    author.skill([TASK])
    both = [author.start("run", "--runs", 4, "--json") for _ in range(2)]
    counts = [json.loads(process.communicate()[0])["trials"] for process in both]
    assert sum(request.step == 0 for request in author.model.requests) == 8
    assert sum(count["ran"] for count in counts) == 8
