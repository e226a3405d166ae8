"""agent-exam. Each arm is a run of its own, and `rescore` regrades one."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml
from platformdirs import user_cache_path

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
from skill_evals.records import ARMS, Arm

VERSION = "0.3.0"
ENVIRONMENT = user_cache_path("skill-evals-benchmarks") / f"agent-exam-{VERSION}"
PROGRAM = ENVIRONMENT / "bin" / "agent-exam"
# Every attempt passed, or one did not.
MEASURED = (0, 1)


class AgentExam(Contender):
    name = "agent-exam"

    def __init__(self, root: Path, env: dict[str, str]) -> None:
        super().__init__(root, env)
        # The id of each run, by its step and arm. The author has to keep this list.
        self._runs: dict[tuple[str, Arm], str] = {}
        if not PROGRAM.exists():
            subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
            pip = [ENVIRONMENT / "bin" / "pip", "install", "-q", f"agent-exam=={VERSION}"]
            subprocess.run(pip, check=True, stdout=sys.stderr)

    def write(self, work: Work) -> None:
        self.write_file("pyproject.toml", "")
        self.write_file("evals/config.yaml", "default_harness: claude_code\n")
        self.write_file(f"skills/{SKILL}/SKILL.md", work.page)
        for task, word in work.checks.items():
            written = {
                "kind": "execute",
                "prompt": prompt(task),
                "assertions": [{"file_contains": {"path": OUTPUT, "pattern": word}}],
                "claude_code": {"allowed_tools": ["Write"]},
            }
            self.write_file(f"evals/suites/{SKILL}/tasks/{task}.yaml", yaml.safe_dump(written))

    def take(self, step: str, work: Work) -> Iterator[Outcome]:
        match step:
            case "first-run" | "rerun":
                yield from self._run(step, SKILL, work.repeats, *ARMS)
            case "reread":
                for arm in ARMS:
                    self.command(PROGRAM, "show", self._runs["rerun", arm], statuses=MEASURED)
            case "body-edit":
                yield from self._run(step, SKILL, work.repeats, "with_skill")
            case "check-edit":
                yield from self._rescore("body-edit", "with_skill")
                yield from self._rescore("first-run", "without_skill")
            case "new-case":
                yield from self._run(step, f"{SKILL}::{ADDED}", work.repeats, *ARMS)
            case "revert":
                yield from self._rescore("first-run", "with_skill")
                yield from self._run(step, f"{SKILL}::{ADDED}", work.repeats, "with_skill")
            case "more-repeats":
                yield from self._run(step, SKILL, EXTRA_REPEATS, *ARMS)

    def _run(self, step: str, tasks: str, repeats: int, *arms: Arm) -> Iterator[Outcome]:
        for arm in arms:
            flags = ["--model", MODEL, "-k", repeats, "-n", JOBS]
            flags += ["--without-skill"] if arm == "without_skill" else []
            run, outcomes = self._reported(arm, "run", tasks, *flags)
            self._runs[step, arm] = run
            yield from outcomes

    def _rescore(self, step: str, arm: Arm) -> list[Outcome]:
        return self._reported(arm, "rescore", f"{self._runs[step, arm]}::{SKILL}::{EDITED}")[1]

    def _reported(self, arm: Arm, *arguments: object) -> tuple[str, list[Outcome]]:
        """The run that a command wrote a report for, and what that says."""
        reports = "evals/runs/*/reports/*.json"
        before = set(self.root.glob(reports))
        self.command(PROGRAM, *arguments, statuses=MEASURED)
        [report] = set(self.root.glob(reports)) - before
        verdicts = {"pass": True, "fail": False}
        return report.parent.parent.name, [
            Outcome(attempt["task"], arm, verdicts.get(attempt["verdict"]))
            for attempt in json.loads(report.read_text())["attempts"]
        ]
