"""How long the commands take when there is nothing to run: python -m benchmarks.rerun

Six tasks with three repeats are first run on Claude Code against the scripted model.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from skill_evals_tests.author import JUDGED, TASK, Author, greeter
from skill_evals_tests.scripted import ScriptedModel
from skill_evals_tests.scripted.programs import harness_path

TIMES = 11


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(greeter) as model:
        home, programs = Path(scratch, "home"), Path(scratch, "programs")
        home.mkdir()
        programs.mkdir()
        author = Author(Path(scratch, "project"), model)
        author.configure(targets=["claude"])
        both = TASK | {"expectations": JUDGED["expectations"]}
        author.skill([both | {"name": f"t{n}", "prompt": f"Greet sailor {n}"} for n in range(6)])
        path = f"{harness_path(programs)}{os.pathsep}{os.defpath}"
        env = model.env() | {"HOME": str(home), "PATH": path}

        def seconds(command: str) -> float:
            argv = [Path(sys.executable).with_name("skill-evals"), command]
            began = time.perf_counter()
            subprocess.run(argv, cwd=author.root, env=env, capture_output=True, check=True)
            return time.perf_counter() - began

        print(f"first run: {seconds('run'):.1f} s, {len(model.requests)} requests")
        model.requests.clear()
        for command in ("run", "plan", "list", "lint", "--help"):
            median = statistics.median(seconds(command) for _ in range(TIMES))
            print(f"{command}: {median:.2f} s, {len(model.requests)} requests")
        print(f"load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
