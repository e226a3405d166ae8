import subprocess
import sys

import psutil

from skill_evals.defs.keeper import kept

UI = """
import subprocess, time
from skill_evals.defs.keeper import kept
dagster = subprocess.Popen(["sh", "-c", "sleep 300 & echo started; wait"], stdout=subprocess.PIPE)
dagster.stdout.readline()
with kept(dagster.pid):
    print(flush=True)
    time.sleep(300)
"""


def test_nothing_goes_on_spending_after_the_ui_is_killed():
    with subprocess.Popen([sys.executable, "-c", UI], stdout=subprocess.PIPE) as ui:
        ui.stdout.readline()
        started = psutil.Process(ui.pid).children(recursive=True)
        ui.kill()

    assert len(started) == 3
    _, left = psutil.wait_procs(started, timeout=60)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []


RUN = """
import signal, subprocess, sys
command = subprocess.Popen(["sleep", "300"], start_new_session=True)
def stop(*_):
    try:
        print(command.wait(0.3))
    except subprocess.TimeoutExpired:
        print("still running")
    command.kill()
    command.wait()
    sys.exit()
signal.signal(signal.SIGTERM, stop)
print(flush=True)
signal.pause()
"""


def test_a_run_learns_of_the_end_before_its_agents_command_dies():
    with subprocess.Popen([sys.executable, "-c", RUN], stdout=subprocess.PIPE, text=True) as run:
        run.stdout.readline()
        with kept(run.pid):
            pass
        assert run.stdout.read() == "still running\n"
