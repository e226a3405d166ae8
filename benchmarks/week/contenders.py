"""Each tool's files and commands. skill-evals takes every step with one command. The peers are
told by their author which task an edit reaches, and that the other steps need no run."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import yaml
from platformdirs import user_cache_path

from benchmarks.afternoon import agent_exam, plugin_eval
from benchmarks.afternoon.contender import Contender
from benchmarks.afternoon.work import JOBS, MODEL, OUTPUT, Outcome, prompt
from benchmarks.timing import MEASURED, SKILL_EVALS
from benchmarks.week.work import EDITED_SKILL, EDITED_TASK, GREETING, Week
from skill_evals.records import ARMS


class Ours(Contender):
    name, program = "skill-evals", SKILL_EVALS

    def write(self, work: Week) -> None:
        cases = defaultdict(list)
        for task, skill in work.cases.items():
            check = {"file_contains": {"path": OUTPUT, "text": GREETING}}
            cases[skill].append({"name": task, "prompt": prompt(task), "checks": [check]})
        for skill, own in cases.items():
            self.write_file(f"skills/{skill}/EVAL.yaml", yaml.safe_dump({"cases": own}))

    def take(self, step: str, work: Week) -> Iterator[Outcome]:
        flags = ["--target", f"claude:{MODEL}", "--runs", work.repeats, "--jobs", JOBS]
        printed = self.command(self.program, "run", *flags, "--yes", "--json", statuses=MEASURED)
        for evaluation in json.loads(printed)["evaluations"]:
            for case in evaluation["cases"]:
                for trial in case["trials"]:
                    yield Outcome(case["id"], trial["arm"], {0: False, 1: True}.get(trial["score"]))


class Earlier(Ours):
    """Installed from this repository's history, the first time that it is asked for."""

    name, commit = "skill-evals-0.2.0", "4db7d9e"
    program = (
        user_cache_path("skill-evals-benchmarks")
        / f"skill-evals-at-{commit}"
        / "bin"
        / "skill-evals"
    )

    def __init__(self, root: Path, env: dict[str, str]) -> None:
        super().__init__(root, env)
        if not self.program.exists():
            subprocess.run([sys.executable, "-m", "venv", self.program.parents[1]], check=True)
            with tempfile.TemporaryDirectory() as folder:
                archive = f"{folder}/source.tar.gz"
                export = ["git", "archive", "--prefix=source/", "-o", archive, self.commit]
                subprocess.run(export, cwd=Path(__file__).parents[2], check=True)
                pip = [self.program.with_name("pip"), "install", "-q", archive]
                subprocess.run(pip, check=True, stdout=sys.stderr)


class PluginEval(Contender):
    name = plugin_eval.PluginEval.name
    means = {
        "first-run": (),
        "reference": (*plugin_eval.ONE_ARM, "--tag", EDITED_TASK),
        "body": (*plugin_eval.ONE_ARM, "--tag", EDITED_SKILL),
    }

    def write(self, work: Week) -> None:
        target = {"source": "file", "path": OUTPUT}
        grader = {"name": "words", "type": "regex", "pattern": GREETING, "target": target}
        for task, skill in work.cases.items():
            case = {
                "schema_version": "1.1",
                "name": task,
                "tags": [task, skill],
                "execution": {"prompt": prompt(task), "allowed_tools": ["Read", "Write", "Skill"]},
                "graders": [grader],
            }
            self.write_file(f"evals/{task}/case.yaml", yaml.safe_dump(case))

    def take(self, step: str, work: Week) -> Iterator[Outcome]:
        if step not in self.means:
            return
        printed = self.command(
            *("claude", "plugin", "eval", ".", "--no-publish", "--trust-plugin", *self.means[step]),
            *("--runs", work.repeats, "--allow-tools", "Write", "--model", MODEL, "-j", JOBS),
            *("--threshold", 0, "--json"),
        )
        yield from plugin_eval.outcomes(printed)


class AgentExam(agent_exam.AgentExam):
    def write(self, work: Week) -> None:
        self.write_file("pyproject.toml", "")
        self.write_file("evals/config.yaml", "default_harness: claude_code\n")
        for task, skill in work.cases.items():
            written = {
                "kind": "execute",
                "prompt": prompt(task),
                "assertions": [{"file_contains": {"path": OUTPUT, "pattern": GREETING}}],
                "claude_code": {"allowed_tools": ["Read", "Write"]},
            }
            self.write_file(f"evals/suites/{skill}/tasks/{task}.yaml", yaml.safe_dump(written))

    def take(self, step: str, work: Week) -> Iterator[Outcome]:
        if step == "first-run":
            for skill in dict.fromkeys(work.cases.values()):
                yield from self._run(step, skill, work.repeats, *ARMS)
        elif step in ("reference", "body"):
            one_task = f"{work.cases[EDITED_TASK]}::{EDITED_TASK}"
            tasks = EDITED_SKILL if step == "body" else one_task
            yield from self._run(step, tasks, work.repeats, "with_skill")
