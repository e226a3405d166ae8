"""A user's own pytest run, in a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from skill_evals_tests.author import NEGATIVE, POSITIVE, TASK, greeter
from skill_evals_tests.git import commit
from skill_evals_tests.scripted import Fail, Refuse, Say, Shell

pytestmark = pytest.mark.needs("bwrap")

LOADS_LITTLE = """
import sys

def test_own():
    loaded = {name for name in sys.modules if name.startswith(("skill_evals", "msgspec"))}
    assert loaded == {"skill_evals", "skill_evals.pytest_plugin"}
"""
USES_THE_FIXTURE = """
def test_greets(skill_agent):
    assert "Ahoy" in skill_agent.run("Greet Ada").answer
"""


def run_pytest(*arguments):
    """Each test's outcome by its name, and all that was printed."""
    argv = [sys.executable, "-m", "pytest", "-v", "-p", "no:hypothesispytest", *arguments]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    printed = subprocess.run(argv, env=env, capture_output=True, text=True).stdout
    return dict(re.findall(r"(?m)^\S+::(\S+) ([A-Z]+)\b", printed)), printed


def test_an_ordinary_run_spends_nothing_and_imports_nothing(author):
    author.skill([TASK])
    author.write("test_mine.py", LOADS_LITTLE + USES_THE_FIXTURE)
    outcomes, printed = run_pytest()
    assert outcomes == {"test_own": "PASSED", "test_greets": "SKIPPED"}, printed
    assert not author.model.requests
    assert not (author.root / ".skill-evals").exists()


def test_cases_and_the_gate_are_items_that_share_the_commands_store(author):
    rank = TASK | {"name": "rank", "checks": [{"answer_contains": "Captain"}]}
    known = rank | {"name": "known", "known_issue": "no titles yet"}
    author.skill([TASK, rank, known, POSITIVE, NEGATIVE])
    author.write("skills/greeter/evals/fixtures/other/SKILL.md", "---\nname: other\n---\n")

    outcomes, printed = run_pytest("--skill-evals", "skills/greeter/EVAL.yaml", "-k", "ada")
    assert list(outcomes.values()) == ["PASSED"], printed
    assert "skill-evals: 2 trials ran" in printed

    author.write("pytest.ini", "[pytest]\nskill_evals = true\n")
    outcomes, printed = run_pytest()
    assert {name.partition("[")[0]: outcome for name, outcome in outcomes.items()} == {
        "ada": "PASSED",
        "rank": "FAILED",
        "known": "XFAIL",
        "hello": "PASSED",
        "sort": "PASSED",
        "skill-gate": "FAILED",
    }, printed
    assert "Captain" in printed
    assert "not enough evidence" in printed
    assert author.run().json["trials"] == {"ran": 0, "reused": 8, "errors": 0}


def test_a_broken_eval_file_is_a_collection_error(author):
    author.skill([TASK | {"cheks": []}])
    outcomes, printed = run_pytest("--skill-evals")
    assert not outcomes
    assert 'did you mean "checks"' in printed
    assert "Traceback" not in printed


STORY = """
import pytest

def test_works_on_a_copy(skill_agent, tmp_path):
    (tmp_path / "names.txt").write_text("Ada\\n")
    result = skill_agent.run("Copy", folder=tmp_path, files={"more/b.txt": "Bo\\n"}, env={"N": 2})
    assert (result.workspace / "out.txt").read_text() == "Ada\\nBo\\n2\\n"
    assert not (tmp_path / "out.txt").exists()
    assert result.commands[0].startswith("cat names.txt")
    assert "SKILL.md" in (result.workspace / "seen").read_text()
    assert "test_story" not in (result.workspace / "seen").read_text()
    assert not (result.workspace / "link").is_symlink()

def test_both_arms_and_repeats(skill_agent):
    first, second = skill_agent.run("Greet Ada"), skill_agent.run("Greet Ada")
    assert first.id != second.id
    assert first.trace.skills_loaded == ("greeter",)
    assert skill_agent.run("Greet Ada", with_skill=False).answer == "Hello"
"""


def test_the_fixture_gives_a_trace_and_a_workspace_and_a_rerun_is_free(author):
    work = "cat names.txt more/b.txt > out.txt; echo $N >> out.txt; find . > seen; ln -s /usr link"
    author.model.script = lambda r: Shell(work) if (r.prompt, r.step) == ("Copy", 0) else greeter(r)
    author.write(author.skill() / "test_story.py", STORY)
    outcomes, printed = run_pytest("--skill-evals")
    assert list(outcomes.values()) == ["SKIPPED", "PASSED", "PASSED"], printed
    assert "4 trials ran" in printed
    asked = len(author.model.requests)
    author.write("skills/greeter/test_story.py", f"{STORY}\n# an edit\n")
    outcomes, printed = run_pytest("--skill-evals")
    assert list(outcomes.values()) == ["SKIPPED", "PASSED", "PASSED"], printed
    assert "0 trials ran ($0.00), 4 reused" in printed
    assert len(author.model.requests) == asked


IN_A_WORLD = """
import pytest

def test_world(skill_agent):
    gh = {"gh": {"command": {"pr list": "12  Fix the login"}}}
    result = skill_agent.run("Look", repository=True, services=gh)
    assert "12  Fix the login" in result.answer and "notes.txt" in result.answer

def test_programs(skill_agent):
    with pytest.raises(pytest.fail.Exception, match="sextant"):
        skill_agent.run("Look", environment={"programs": ["sextant"]})
"""


@pytest.mark.needs("git", "bwrap")
def test_the_fixture_takes_a_world(author):
    look = Shell("gh pr list; git log --stat")
    author.model.script = lambda r: Say(r.tool_results[-1]) if r.step else look
    author.skill()
    author.write("notes.txt", "Tides")
    commit(author.root)
    author.write("test_world.py", IN_A_WORLD)
    outcomes, printed = run_pytest("--skill-evals", "test_world.py")
    assert list(outcomes.values()) == ["PASSED", "PASSED"], printed


def test_one_cap_covers_every_worker(author):
    author.skill()
    tests = (USES_THE_FIXTURE.replace("greets", name).replace("Ada", name) for name in "abc")
    author.write("test_three.py", "".join(tests))
    _, printed = run_pytest("--skill-evals", "--skill-evals-max-trials=1", "-n", "2")
    assert "2 failed, 1 passed" in printed
    assert "could not measure: the cap of 1 trial is reached" in printed


def test_an_error_is_never_a_pass(author):
    author.model.script = lambda request: Fail(401, "wrong key")
    author.skill([NEGATIVE | {"known_issue": "fires for lists"}])
    author.write("test_mine.py", USES_THE_FIXTURE)
    outcomes, printed = run_pytest("--skill-evals")
    assert list(outcomes.values()) == ["FAILED"] * 3, printed
    assert "could not measure" in printed


AGAINST_THE_SNAPSHOT = """
def test_no_worse(skill_agent):
    skill_agent.assert_improved()

def test_better(skill_agent):
    skill_agent.assert_improved(strictly=True)
"""


def test_assert_improved_compares_with_the_snapshot(author):
    author.configure(targets=["api"], runs=3)
    author.skill([TASK], name="knots")
    author.write("skills/knots/test_knots.py", AGAINST_THE_SNAPSHOT.replace("test_", "test_k_"))
    folder = author.skill([TASK])
    author.write("test_it.py", AGAINST_THE_SNAPSHOT.replace("d(", "d('skills/greeter', "))
    assert author.cli("snapshot", folder, "--no-summaries").exit_code == 0
    asked = len(author.model.requests)
    outcomes, printed = run_pytest("--skill-evals", "test_it.py", "skills/knots/test_knots.py")
    assert list(outcomes.values()) == ["PASSED", "FAILED", "FAILED", "FAILED"], printed
    assert "skill-evals snapshot" in printed
    assert len(author.model.requests) == asked

    author.skill(body="Be brief.")
    outcomes, printed = run_pytest("--skill-evals", "test_it.py")
    assert outcomes["test_no_worse"] == "FAILED"
    assert "ada got worse" in printed


@pytest.mark.needs("git")
def test_the_gate_takes_a_baseline_and_no_skill_is_left_out(author):
    author.configure(targets=["api"], runs=3, gate={"earns_place": False})
    author.skill([TASK])
    waver = author.skill([NEGATIVE], name="waver")
    author.skill(name="cook")
    commit(author.root)
    author.skill(body="Say nothing special.")
    (waver / "EVAL.yaml").unlink()
    _, printed = run_pytest("--skill-evals", "--skill-evals-baseline=HEAD", "-k", "skill-gate")
    outcomes = dict(re.findall(r"(?m)^skills/(\w+)/\S+ ([A-Z]+)\b", printed))
    assert outcomes == {"greeter": "FAILED", "waver": "FAILED", "cook": "SKIPPED"}, printed
    assert "100% to 0%" in printed
    assert "its baseline had 1 case (sort)" in printed
    assert "skill-evals: 1 skill with no evals, so not measured: cook" in printed


def test_a_refused_case_is_neither_passed_nor_blamed_on_the_skill(author):
    author.model.script = lambda request: Refuse()
    author.skill([TASK])
    outcomes, printed = run_pytest("--skill-evals", "-k", "ada")
    assert list(outcomes.values()) == ["FAILED"], printed
    assert "could not measure: 1 of 1 repeats were refused" in printed
    assert author.run("--junit", "j.xml").exit_code != 0
    assert "because of refusals" in (author.root / "j.xml").read_text()
