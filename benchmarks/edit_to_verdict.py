"""Seconds from saving a skill to its new verdict, with the real daemon and a scripted model.

python -m benchmarks.edit_to_verdict [EDITS]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import clean_environment
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals_tests.author import BODY, JUDGED, TASK, Author, greeter
from skill_evals_tests.scripted import ScriptedModel

# For the sensor's first tick, and for each run to end.
PAUSE_SECONDS = 16


def main(edits: int) -> None:
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(greeter) as model:
        author = Author(Path(folder, "project"), model)
        author.configure(targets=["api"])
        author.skill([TASK, JUDGED])
        env = clean_environment(Path(folder), model)
        author.start("run", cwd=author.root, env=env).communicate()
        store = Store(author.root / ".skill-evals")
        ui = author.start("ui", "--sensor", "--port", 0, cwd=author.root, env=env)
        try:
            ui.stdout.readline()
            for edit in range(edits):
                time.sleep(PAUSE_SECONDS + edit)
                results, asked = len(history.names(store)), len(model.requests)
                author.skill(body=f"{BODY} Edit {edit}.")
                saved = time.monotonic()
                while len(history.names(store)) == results:
                    time.sleep(0.1)
                trials = [r for r in model.requests[asked:] if r.step == 0 and not r.schema]
                baseline = sum(not request.offers("greeter") for request in trials)
                print(
                    f"{time.monotonic() - saved:.1f} s, {len(trials)} trials, {baseline} of them "
                    f"without the skill, load {os.getloadavg()[0]:.1f}"
                )
        finally:
            ui.terminate()
            ui.communicate()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
