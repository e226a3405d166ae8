"""An upgrade, or an edit near a plug-in, regrades the checks that it can change and no others."""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import skill_evals
from skill_evals import code_digest
from skill_evals.features.prune import prune
from skill_evals.grading.registry import check_types
from skill_evals.planning.stored import grading_code
from skill_evals.store.store import Store
from skill_evals_tests.author import TASK

PACKAGE = Path(skill_evals.__file__).parent
PLUG_IN = "from helper import LIMIT\n\nclass Short:\n    'Is short'\n    limit = LIMIT\n"


def forget():
    for value in vars(code_digest).values():
        if hasattr(value, "cache_clear"):
            value.cache_clear()


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))
    forget()


@pytest.fixture
def release(tmp_path):
    """A copy of the package, to edit as the next release would."""
    copy = tmp_path / "release" / "skill_evals"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    yield copy
    forget()


@pytest.fixture
def regraded(release, monkeypatch):
    def codes():
        return {kind: grading_code(kind) for kind in check_types()}

    before = codes()
    monkeypatch.setattr(skill_evals.__spec__, "submodule_search_locations", [str(release)])
    forget()
    return lambda: {kind for kind, code in codes().items() if code != before[kind]}


def test_comments_docstrings_and_unused_code_regrade_nothing(release, regraded):
    edit(release / "grading/base.py", "One finished trial.", "A finished trial.")
    edit(release / "grading/wording.py", "\n\ndef ", "\n\n# Why.\ndef unused(): ...\n\n\ndef ")
    edit(release / "grading/checks/texts.py", "\nfrom ", "\nimport os\nfrom ")
    edit(release / "grading/programs/call_function.py", "\nimport ", "\n# Why.\nimport ")
    assert regraded() == set()


@pytest.mark.parametrize(
    ("file", "old", "changed", "same"),
    [
        ("grading/checks/texts.py", 'kind = "answer_contains"', "answer_contains", "file_exists"),
        ("grading/checks/conduct.py", 'kind = "budget"', "budget", "no_leaks"),
        ("grading/programs/call_function.py", 'module.__file__ = job["path"]', "python", "judge"),
        ("grading/judge.py", "return harness.ask(question, box)", "rubric", "verify"),
        ("trials/restoring.py", "REFRESH_SECONDS = 60", "verify", "answer_contains"),
        ("trials/view_file.py", "HERE = Path(__file__).parent", "file_contains", None),
        ("runner/grading.py", "finding = check.grade(evidence)", "tool_called", None),
    ],
)
def test_a_change_regrades_the_checks_that_use_it(release, regraded, file, old, changed, same):
    edit(release / file, old, f"{old} or None")
    assert {changed, same} & regraded() == {changed}


def test_no_code_of_ours_reads_a_docstring():
    """Or editing one would change a grade unnoticed."""
    sources = (file for file in PACKAGE.rglob("*.py") if file.parent.name != "cli")
    assert [file for file in sources if "__doc__" in file.read_text()] == []


@pytest.mark.parametrize(
    ("file", "old", "new", "regrades"),
    [
        ("neighbour.py", "1", "2", False),
        ("short.py", "\nclass", "\n# Why.\nclass", False),
        ("short.py", "Is short", "Is brief", True),
        ("helper.py", "LIMIT = 5", "LIMIT = 6", True),
        ("deeper/more.py", "1", "2", True),
    ],
)
def test_a_plug_in_counts_with_what_it_imports(tmp_path, monkeypatch, file, old, new, regrades):
    (tmp_path / "deeper").mkdir()
    for name, text in {
        "short.py": PLUG_IN,
        "helper.py": "LIMIT = 5\ndef late():\n    import deeper\n",
        "deeper/__init__.py": "from .more import X\n",
        "deeper/more.py": "X = 1\n",
        "neighbour.py": "X = 1\n",
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    forget()
    before = code_digest.source_digest("short.Short")
    edit(tmp_path / file, old, new)
    assert (code_digest.source_digest("short.Short") != before) == regrades


def test_an_upgrade_starts_no_agent_for_a_pruned_trial_whose_checks_are_the_same(author, release):
    def planned():
        main = "from skill_evals.cli.main import main; main()"
        env = os.environ | {"PYTHONPATH": str(release.parent)}
        command = [sys.executable, "-c", main, "plan", "--json"]
        done = subprocess.run(command, cwd=author.root, env=env, capture_output=True, check=True)
        return json.loads(done.stdout)["trials"]

    author.configure(targets=["api"], runs=1)
    author.skill([TASK])
    author.run()
    author.skill([{**TASK, "prompt": "Greet Bob"}])
    author.run()
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    assert prune(Store(author.root / ".skill-evals"), tomorrow, print).trials == 2
    author.skill([TASK])

    edit(release / "grading/base.py", "\nclass Finding", "\n# Why.\nclass Finding")
    edit(release / "grading/checks/conduct.py", 'kind = "budget"', 'kind = "budget" or None')
    edit(release / "trials/tracing.py", "MOST_MISSING = 50", "MOST_MISSING = 51")
    assert planned() == {"run": 0, "grade": 0, "reuse": 2}
    edit(release / "grading/checks/texts.py", '"answer_contains"', '"answer_contains" or None')
    assert planned()["run"] == 2


@pytest.mark.parametrize(
    ("reads", "file", "regrades"),
    [
        ("Path(__file__).with_name('words.txt')", "words.txt", True),
        ("Path(__file__).with_suffix('.txt')", "words.txt", True),
        ("Path(__file__).parent / 'data' / LANGUAGE", "data/en", True),
        ("open('data/en')", "data/en", True),
        ("Path(__file__).parent / 'data'", "words.txt", False),
    ],
)
def test_a_plug_in_counts_with_the_data_that_it_names(tmp_path, monkeypatch, reads, file, regrades):
    (tmp_path / "data").mkdir()
    (tmp_path / file).write_text("ahoy")
    (tmp_path / "words.py").write_text(f"class Words:\n    source = {reads}\n")
    monkeypatch.syspath_prepend(tmp_path)
    forget()
    before = code_digest.source_digest("words.Words")
    edit(tmp_path / file, "ahoy", "hello")
    assert (code_digest.source_digest("words.Words") != before) == regrades


@pytest.mark.parametrize(("package", "regrades"), [("own", True), ("library", False)])
def test_an_installed_plug_in_counts_with_its_own_packages(
    tmp_path, monkeypatch, package, regrades
):
    site = tmp_path / "site-packages"
    for name, text in {
        "mine.py": "import own, library\nclass Mine: ...\n",
        "own/__init__.py": "X = 1\n",
        "library/__init__.py": "X = 1\n",
        "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n",
        "mine-1.dist-info/RECORD": "mine.py,,\nown/__init__.py,,\n",
        "mine-1.dist-info/entry_points.txt": "[skill_evals.checks]\nmine = mine\n",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    monkeypatch.syspath_prepend(site)
    forget()
    before = code_digest.source_digest("mine.Mine")
    edit(site / package / "__init__.py", "1", "2")
    assert (code_digest.source_digest("mine.Mine") != before) == regrades
