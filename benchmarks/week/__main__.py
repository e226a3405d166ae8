"""python -m benchmarks.week"""

import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import click

from benchmarks.afternoon.contender import Contender
from benchmarks.afternoon.work import is_launch
from benchmarks.timing import clean_environment, print_table, require
from benchmarks.week.contenders import AgentExam, Earlier, Ours, PluginEval
from benchmarks.week.work import Week, agent, steps
from skill_evals.records import ARMS
from skill_evals_tests.scripted import ScriptedModel
from skill_evals_tests.scripted.programs import harness_path

CONTENDERS = {kind.name: kind for kind in (Ours, Earlier, PluginEval, AgentExam)}
UPDATED = """#!/bin/sh
if [ "$1" = --version ]; then echo "9.0.0 (Claude Code)"; else exec "$0-before" "$@"; fi
"""


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CONTENDERS)))
@click.option("--skills", default=6, type=click.IntRange(min=2), show_default=True)
@click.option("--tasks", default=6, type=click.IntRange(min=1), show_default=True)
@click.option("--repeats", default=3, type=click.IntRange(min=1), show_default=True)
def main(names: Sequence[str], skills: int, tasks: int, repeats: int) -> None:
    """Count the launches of an author's week with each contender that is named, or with all."""
    first = Week(skills, tasks, repeats)
    played = {name: play(CONTENDERS[name], first) for name in names or CONTENDERS}
    rows = [[step, *(one[step] for one in played.values())] for step in steps(first)]
    totals = (sum(one.values()) - one["first-run"] for one in played.values())
    print_table(["Launches", *played], [*rows, ["**after the first run**", *totals]])


def play(kind: type[Contender], first: Week) -> dict[str, int]:
    """The launches of each step."""
    launches, known = {}, {}
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(agent) as model:
        folder = Path(scratch)
        programs = harness_path(folder / "programs")
        # Nobody waits for, or reaches, any other host.
        offline = {"HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1"}
        offline["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        contender = kind(folder / "project", clean_environment(folder, model) | offline)
        for step, work in steps(first).items():
            if step == "crlf":
                _check_out_with_crlf(contender)
            elif step == "harness":
                _update(programs / "claude")
            else:
                for path, text in work.files.items():
                    contender.write_file(path, text)
                contender.write(work)
            reported = defaultdict(list)
            for task, arm, passed in contender.take(step, work):
                reported[task, arm].append(passed)
            known |= reported
            for task, arm in product(work.cases, ARMS):
                found, right = known.get((task, arm)), [work.should_pass(task, arm)] * work.repeats
                require(found == right, f"{kind.name}, {step}: {task} {arm} scored {found}")
            launches[step] = sum(map(is_launch, model.requests))
            model.requests.clear()
    return launches


def _check_out_with_crlf(contender: Contender) -> None:
    def git(*arguments: str) -> None:
        author = ("-c", "user.name=Author", "-c", "user.email=author@example.org")
        where = {"cwd": contender.root, "env": contender.env}
        subprocess.run(["git", *author, *arguments], **where, check=True, capture_output=True)

    git("init")
    git("add", "--all")
    git("commit", "--message", "The plugin")
    git("config", "core.autocrlf", "true")
    git("rm", "-r", ".")
    git("checkout", "HEAD", "--", ".")
    page = contender.root / "skills/deck-1/SKILL.md"
    require(b"\r\n" in page.read_bytes(), "git converted no line endings")


def _update(program: Path) -> None:
    program.rename(f"{program}-before")
    program.write_text(UPDATED)
    program.chmod(0o755)


if __name__ == "__main__":
    main()
