"""Does what docs/adding-a-harness.md shows."""

import json
import os
import re
import tomllib
from pathlib import Path

import pytest

from skill_evals_tests.author import POSITIVE, TASK

PAGE = Path(__file__).parents[2] / "docs/adding-a-harness.md"
MATE = """#!/bin/sh
[ "$1" = --version ] && echo 1.2.3 && exit
if [ -f .agents/skills/greeter/SKILL.md ]; then cat <<'END'
{shown}END
else
  echo '{{"event": "ready", "model": "m-1", "skills": []}}'
  echo '{{"event": "answer", "text": "Hello, '"$MATE_KEY"'"}}'
fi
"""


@pytest.mark.needs("bwrap")
def test_a_harness_from_another_package_evaluates_a_skill(author, tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    [(group, entries)] = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    site = tmp_path / "site"
    # What pip would leave.
    author.write(site / "skill_evals_mate.py", blocks["python"])
    author.write(site / "skill_evals_mate-1.0.dist-info/METADATA", "Name: skill-evals-mate\n")
    lines = [f"[{group}]", *(f"{name} = {module}" for name, module in entries.items())]
    author.write(site / "skill_evals_mate-1.0.dist-info/entry_points.txt", "\n".join(lines))
    author.write(site / "mate", MATE.format(shown=blocks["json"]))
    (site / "mate").chmod(0o755)
    env = os.environ | {"PYTHONPATH": str(site), "MATE_KEY": "made-up-mate-key"}
    env["PATH"] += f"{os.pathsep}{site}"
    author.skill([TASK, POSITIVE])

    doctor, _ = author.start("doctor", "--target", "mate", env=env).communicate()
    printed, errors = author.start("run", "--target", "mate", "--json", env=env).communicate()

    assert "1.2.3; paid by MATE_KEY" in doctor
    assert printed, errors
    [evaluation] = json.loads(printed)["evaluations"]
    assert evaluation["score"] == {"with_skill": 1, "without_skill": 0}
    assert evaluation["triggers"]["recall"] == 1
