"""What the store lacks of a workspace never decides a grade."""

import pytest

from skill_evals.trials import workspace
from skill_evals_tests.scripted import Say, Shell, steps

pytestmark = pytest.mark.needs("bwrap")

INSTALL = "for n in $(seq 30); do mkdir -p deps/$n; echo TODO | tee deps/$n/{a,b}.js; done"


def assert_grades(author, work, expected, **case):
    """`expected` pairs each check with its result."""
    author.configure(targets=["api"], runs=1)
    author.model.script = steps(Shell(work), Say("Done"))
    author.skill([{"name": "c", "prompt": "Work", "checks": [c for c, _ in expected], **case}])
    ran = author.run()
    grades = author.show(ran.trials("c")[0])["grades"]
    assert [(c, g["passed"]) for (c, _), g in zip(expected, grades, strict=True)] == expected
    assert not author.run().requests
    return ran


def test_a_mode_that_the_agent_set_is_there_for_a_check(author):
    expected = [
        ({"verify": "test $(stat -c %a key) = 600"}, True),
        ({"verify": "test $(stat -c %a open) = 600"}, False),
    ]
    assert_grades(author, "touch key open; chmod 600 key", expected)


def test_a_right_result_beside_a_huge_file_is_graded(author):
    expected = [
        ({"file_exists": "out.txt"}, True),
        ({"file_exists": "build.bin"}, True),
        ({"file_exists": "other.txt"}, False),
        ({"file_absent": "build.bin"}, False),
        ({"file_contains": {"path": "*", "text": "ok"}}, True),
        ({"file_contains": {"path": "build.bin", "text": "ELF"}}, None),
        ({"file_contains": {"path": "*", "text": "ELF", "negate": True}}, None),
        ({"clean_tree": ["out.txt"]}, False),
        ({"verify": "grep ok out.txt"}, True),
        ({"verify": "grep no out.txt"}, False),
        ({"verify": "head -c 9 build.bin | grep ELF"}, None),
        ("no_leaks", True),
    ]
    ran = assert_grades(author, "echo ok > out.txt; truncate -s 1100M build.bin", expected)
    assert ran.trials("c")[0]["limit"] is None


def test_a_right_result_beside_too_many_files_is_graded(author, monkeypatch):
    monkeypatch.setattr(workspace, "MOST_FILES", 40)
    expected = [
        ({"file_exists": "deps"}, True),
        ({"file_exists": "deps/1/a.js"}, None),
        ({"file_exists": "src/a.js"}, False),
        ({"file_absent": "**/*.js"}, None),
        ({"file_absent": "*.js"}, True),
        ({"file_matches": {"path": "**/*.*", "pattern": "TODO", "negate": True}}, None),
        ({"file_unchanged": "deps/1/a.js"}, None),
        ({"file_unchanged": "notes"}, True),
        ({"clean_tree": ["out.txt", "deps"]}, True),
        ({"clean_tree": ["out.txt"]}, None),
        ({"clean_tree": ["deps"]}, False),
        ({"verify": "grep ok out.txt"}, True),
        ({"verify": "cat d?ps/1/a.js"}, None),
    ]
    setup = ["mkdir -p deps/1; touch notes deps/1/a.js"]
    assert_grades(author, f"echo ok > out.txt; {INSTALL}", expected, setup=setup)
