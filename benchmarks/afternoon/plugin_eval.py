"""`claude plugin eval`. It can run one arm, some cases or some repeats, and cannot regrade."""

import json
from collections.abc import Iterator

import yaml

from benchmarks.afternoon.contender import Contender
from benchmarks.afternoon.work import (
    ADDED,
    EDITED,
    EXTRA_REPEATS,
    JOBS,
    MODEL,
    OUTPUT,
    SKILL,
    Outcome,
    Work,
    prompt,
)

ONE_ARM = ("--ablation", "none")
MEANS = {
    "first-run": (),
    "rerun": (),
    "body-edit": ONE_ARM,
    "check-edit": ("--tag", EDITED),
    "new-case": ("--tag", ADDED),
    # The first run still answers for the other tasks.
    "revert": (*ONE_ARM, "--tag", EDITED, ADDED),
    "more-repeats": ("--runs", EXTRA_REPEATS),
}
ARMS = {"with": "with_skill", "without": "without_skill"}


class PluginEval(Contender):
    name = "claude-plugin-eval"

    def write(self, work: Work) -> None:
        self.write_file(".claude-plugin/plugin.json", json.dumps({"name": "crew"}))
        self.write_file(f"skills/{SKILL}/SKILL.md", work.page)
        for task, word in work.checks.items():
            target = {"source": "file", "path": OUTPUT}
            case = {
                "schema_version": "1.1",
                "name": task,
                "tags": [task],
                "execution": {"prompt": prompt(task), "allowed_tools": ["Write", "Skill"]},
                "graders": [{"name": "word", "type": "regex", "pattern": word, "target": target}],
            }
            self.write_file(f"evals/{task}/case.yaml", yaml.safe_dump(case))

    def take(self, step: str, work: Work) -> Iterator[Outcome]:
        if step == "reread":  # the author opens the last report
            return
        printed = self.command(
            *("claude", "plugin", "eval", ".", "--no-publish", "--trust-plugin", *MEANS[step]),
            *("--allow-tools", "Write", "--model", MODEL, "-j", JOBS, "--threshold", 0, "--json"),
        )
        yield from outcomes(printed)


def outcomes(printed: str) -> Iterator[Outcome]:
    for case in json.loads(printed)["cases"]:
        for arm, trials in case["arms"].items():
            for trial in trials:
                passed = None if trial.get("error") else trial["score"] == 1
                yield Outcome(case["name"], ARMS[arm], passed)
