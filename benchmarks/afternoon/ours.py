"""skill-evals, with its default settings. Every step is the same command."""

import json
from collections.abc import Iterator

import yaml

from benchmarks.afternoon.contender import Contender
from benchmarks.afternoon.work import JOBS, MODEL, OUTPUT, SKILL, Outcome, Work, prompt
from benchmarks.timing import MEASURED, SKILL_EVALS


class Ours(Contender):
    name = "skill-evals"

    def write(self, work: Work) -> None:
        cases = [
            {
                "name": task,
                "prompt": prompt(task),
                "checks": [{"file_contains": {"path": OUTPUT, "text": word}}],
            }
            for task, word in work.checks.items()
        ]
        self.write_file(f"skills/{SKILL}/SKILL.md", work.page)
        self.write_file(f"skills/{SKILL}/EVAL.yaml", yaml.safe_dump({"cases": cases}))

    def take(self, step: str, work: Work) -> Iterator[Outcome]:
        flags = ["--target", f"claude:{MODEL}", "--runs", work.repeats, "--jobs", JOBS, "--json"]
        printed = self.command(SKILL_EVALS, "run", *flags, statuses=MEASURED)
        [evaluation] = json.loads(printed)["evaluations"]
        for case in evaluation["cases"]:
            for trial in case["trials"]:
                yield Outcome(case["id"], trial["arm"], {0: False, 1: True}.get(trial["score"]))
