import subprocess
import sys
import time

import pytest

COMMAND = """
import os, pathlib, sys
from skill_evals.sandbox import scratch
box = scratch.new_folder(pathlib.Path(sys.argv[1]))
(box / "work.txt").touch()
if sys.argv[2] == "killed":
    os.kill(os.getpid(), 9)
scratch.remove(box)
"""


@pytest.mark.parametrize(("ending", "status"), [("killed", -9), ("finished", 0)])
def test_a_command_leaves_no_folder_however_it_ends(tmp_path, ending, status):
    assert subprocess.run([sys.executable, "-c", COMMAND, tmp_path, ending]).returncode == status
    deadline = time.monotonic() + 60
    while any(tmp_path.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
