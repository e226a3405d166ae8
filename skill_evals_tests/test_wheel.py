"""Someone who installs a wheel or a git URL has no clone."""

import ast
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest

from skill_evals import shipped

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel's files, laid out as pip would."""
    wheel = pytest.importorskip("hatchling.builders.wheel")
    folder = tmp_path_factory.mktemp("wheel")
    [built] = wheel.WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(built) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in found if "__pycache__" not in path.parts}


def test_the_wheel_holds_the_templates_examples_manual_and_entry_points(installed):
    package = installed / "skill_evals"
    [entry_points] = installed.glob("*.dist-info/entry_points.txt")

    assert files(ROOT / "skill_evals") <= files(package)
    assert files(ROOT / "data/skills") == files(package / "examples")
    assert files(ROOT / "docs") == files(package / "docs")
    groups = {"console_scripts", "pytest11", "skill_evals.checks", "skill_evals.harnesses"}
    assert set(re.findall(r"^\[(.+)]", entry_points.read_text(), re.MULTILINE)) == groups


def test_it_hands_over_the_examples_and_says_where_its_manual_is(author, installed):
    def cli(*arguments):
        process = author.start(*arguments, env=os.environ | {"PYTHONPATH": str(installed)})
        return process.communicate()[0]

    assert str(installed / "skill_evals/docs") in cli("--help")
    assert "skill-evals run ferry-desk --target local" in cli("init", "--example")
    assert files(ROOT / "data/skills") <= files(author.root)


def test_the_hint_for_an_extra_names_its_packages_and_never_ours():
    hint = shipped.how_to_install("local")

    assert sys.executable in hint
    assert " 'gguf>=" in hint and not re.search(r"pytest|[ ']skill-evals", hint)


def test_no_message_assumes_a_clone_and_each_page_that_one_names_is_there():
    pages, assuming = set(), []
    for path in (ROOT / "skill_evals").rglob("*.py"):
        tree = ast.parse(source := path.read_text())
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = (n for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in docstrings)
        assuming += [t.value for t in texts if re.search(r"docs/\S+\.md|pip install", str(t.value))]
        pages |= set(re.findall(r"""manual\(["'](.+?)["']\)""", source))

    assert assuming == []
    assert pages and all(shipped.manual(page).is_file() for page in pages)
