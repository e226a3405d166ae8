"""What `plan` and one skill's edit cost in a large store: python -m benchmarks.large_store

Each skill has 20 tasks with two checks and five repeats on `api`, all current, so `plan` must
account for every trial. The edit is to the body of the one skill that really runs, and starts 100
trials. Each figure is the median of three; docs/evidence.md has them.
"""

import json
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import click

from benchmarks.large_project import REAL, TRIALS_A_SKILL, build, script
from benchmarks.timing import (
    SKILL_EVALS,
    Cost,
    clean_environment,
    median,
    print_machine,
    print_table,
    require,
    timed,
)
from skill_evals_tests.author import BODY, Author
from skill_evals_tests.scripted import ScriptedModel


class LargeProject:
    def __init__(self, folder: Path, skills: int, model: ScriptedModel) -> None:
        self.skills = skills
        self.env = clean_environment(folder, model)
        self.author = Author(folder / f"skills-{skills}", model)
        if not (self.author.root.exists() and self._is_complete()):
            began = time.perf_counter()
            build(self.author, skills, self.env)
            click.echo(f"built {skills} in {time.perf_counter() - began:.0f} s", err=True)
            require(self._is_complete(), f"`plan` finds work left to do in {self.author.root}")

    def plan(self) -> Cost:
        return self._command("plan")[0]

    def edit(self) -> Cost:
        self.author.skill(name=REAL, body=f"{BODY} Edit {uuid.uuid4()}.")
        cost, printed = self._command("run", f"skills/{REAL}", "--json")
        trials, one_arm = json.loads(printed)["trials"], TRIALS_A_SKILL // 2
        require(trials["ran"] == trials["reused"] == one_arm, f"an edit led to {trials}")
        return cost

    def _is_complete(self) -> bool:
        evaluations = json.loads(self._command("plan", "--json")[1])["evaluations"]
        actions = Counter(step["action"] for one in evaluations for step in one["steps"])
        return actions == {"reuse": self.skills * TRIALS_A_SKILL}

    def _command(self, *arguments: str) -> tuple[Cost, str]:
        return timed([SKILL_EVALS, *arguments], self.author.root, self.env)


@click.command()
@click.option("--skills", default=500, type=click.IntRange(min=20), show_default=True)
@click.option("--rounds", default=3, type=click.IntRange(min=1), show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="Build here, and reuse what is here.")
def main(skills: int, rounds: int, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        # The model's address is part of every trial's key.
        port = folder / "port"
        with ScriptedModel(script, int(port.read_text()) if port.exists() else 0) as model:
            port.write_text(str(model.server_port))
            projects = [LargeProject(folder, size, model) for size in (1, skills // 10, skills)]
            costs = [[(one.plan(), one.edit()) for one in projects] for _ in range(rounds)]
    medians = [list(map(median, zip(*own, strict=True))) for own in zip(*costs, strict=True)]
    alone = medians[0][1].seconds
    print_table(
        ["Skills", "Stored trials", "`plan`", "One skill's edit and `run`", "More than alone"],
        (
            [
                project.skills,
                f"{project.skills * TRIALS_A_SKILL:,}",
                *(f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB" for cost in (plan, edit)),
                f"{edit.seconds - alone:+.1f} s",
            ]
            for project, (plan, edit) in zip(projects, medians, strict=True)
        ),
    )
    print_machine()


if __name__ == "__main__":
    main()
