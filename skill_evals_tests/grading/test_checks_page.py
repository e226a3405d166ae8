"""docs/checks.md is held to the code."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

from skill_evals.documents import parse_yaml
from skill_evals.grading.registry import check_types
from skill_evals_tests.grading.finished_trials import Trial, check

PAGE = (Path(__file__).parents[2] / "docs" / "checks.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| `((\w+): .*?)` \|(.*?)\|", PAGE, re.MULTILINE)


def block(opening):
    return re.search(rf"```\w+\n({re.escape(opening)}.*?)```", PAGE, re.DOTALL)[1]


def test_every_built_in_kind_has_one_line():
    built_in = [
        n for n, kind in check_types().items() if kind.__module__.startswith("skill_evals.")
    ]
    assert sorted(kind for _, kind, _ in ROWS) == sorted(built_in)


@pytest.mark.parametrize(("example", "kind", "parameters"), ROWS, ids=[row[1] for row in ROWS])
def test_a_line_lists_the_parameters_and_its_example_builds(tmp_path, example, kind, parameters):
    (tmp_path / "checks.py").write_text(block("# checks.py"))
    built = check(kind, parse_yaml(example, "the page")[kind]).with_files(tmp_path, tmp_path)
    assert built.describe()
    filled_in = {"source", "supplied", "nowhere", "to_write"}
    fields = {field.encode_name for field in msgspec.structs.fields(built)} - filled_in
    assert set(re.findall(r"\w+", parameters)) == fields
    assert re.findall(r"\*\*(\w+)", parameters) == ([built.short_form] if built.short_form else [])


@pytest.mark.needs("bwrap")
def test_the_pages_function_runs(tmp_path):
    (tmp_path / "checks.py").write_text(block("# checks.py"))
    trial = Trial(tmp_path, after={"invoice.json": '{"total": 2, "lines": [{"price": 2}]}'})
    assert trial.passes("python", "checks.py:totals_add_up") is True


def test_another_package_adds_a_check_as_the_page_says(tmp_path):
    (tmp_path / "my_checks.py").write_text(block("# my_checks.py"))
    ((group, entries),) = tomllib.loads(block("[project"))["project"]["entry-points"].items()
    installed = tmp_path / "my_checks-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: my-checks\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nmine = {entries['mine']}\n")
    script = (
        "import pathlib, sys; from skill_evals_tests.grading.finished_trials import Trial\n"
        "trial = Trial(pathlib.Path(sys.argv[1]), answer='one two three')\n"
        "print(trial.passes('max_words', 3), trial.passes('max_words', 2))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert printed == "True False\n"
