"""Two workers run 200 trials, and one is killed half-way: python -m benchmarks.lost_worker

Needs the `cluster` extra, PostgreSQL, Redis and SeaweedFS. The model is scripted.
"""

import os
import tempfile
import time
from pathlib import Path

from skill_evals_tests.defs.cluster import servers
from skill_evals_tests.defs.cluster.workers import lose_a_worker

TRIALS = 200


def main() -> None:
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch, servers.s3(Path(scratch)) as variables:
        print(lose_a_worker(Path(scratch), variables, TRIALS))
    print(f"{time.perf_counter() - began:.0f} s, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
