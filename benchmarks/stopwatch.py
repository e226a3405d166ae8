"""Runs a command, and writes its seconds and peak memory to a file: stopwatch.py FILE COMMAND...

It is a small process of its own because Linux counts a parent's peak memory as its child's too.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    began = time.perf_counter()
    status = subprocess.call(sys.argv[2:])
    seconds = time.perf_counter() - began
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    Path(sys.argv[1]).write_text(f"{seconds} {peak_bytes}")
    sys.exit(status)
