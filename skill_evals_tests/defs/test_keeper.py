import subprocess
import sys

import psutil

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
