"""The floor: `xargs` starts the fewest trials possible, with no sandbox, grading or report."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from benchmarks.afternoon.contender import Contender
from benchmarks.afternoon.work import JOBS, MODEL, OUTPUT, SKILL, Outcome, Work, prompt
from skill_evals.records import ARMS, Arm

TRIAL = f'cd "$0" && exec claude --print "$1" --model {MODEL} --allowedTools Write,Skill'


class Floor(Contender):
    name = "floor"

    def write(self, work: Work) -> None:
        for folder, _, arm in self._trials(work):
            folder.mkdir(parents=True, exist_ok=True)
            if arm == "with_skill":
                self.write_file(f"{folder}/.claude/skills/{SKILL}/SKILL.md", work.page)

    def take(self, step: str, work: Work) -> Iterator[Outcome]:
        trials = list(self._trials(work))
        missing = [(folder, task) for folder, task, _ in trials if not (folder / OUTPUT).exists()]
        if missing:
            self.write_file("missing", "".join(f"{at}\n{prompt(task)}\n" for at, task in missing))
            self.command("xargs", "-amissing", "-d\n", "-n2", f"-P{JOBS}", "sh", "-c", TRIAL)
        for folder, task, arm in trials:
            yield Outcome(task, arm, work.checks[task] in (folder / OUTPUT).read_text())

    def _trials(self, work: Work) -> Iterator[tuple[Path, str, Arm]]:
        for repeat, task, arm in product(range(work.repeats), work.checks, ARMS):
            version = work.word if arm == "with_skill" else arm
            yield self.root / f"{version}-{task}-{repeat}", task, arm
