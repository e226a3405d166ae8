"""A plugin or folder of skills is read as one subject."""

import json

import pytest
import yaml

from skill_evals.planning.suites import configured_suites, load_whole
from skill_evals.settings import open_project
from skill_evals_tests.author import POSITIVE, TASK, Author

BOTH = {"name": "both", "prompt": "Greet Ada, then leave", "checks": [{"answer_contains": "Ahoy"}]}


@pytest.fixture
def crew(tmp_path):
    (tmp_path / ".git").mkdir()
    author = Author(tmp_path, None)
    author.write(".claude-plugin/plugin.json", json.dumps({"name": "greeter"}))
    author.write("commands/hail.md", "---\ndescription: Hail a ship\n---\nHail $ARGUMENTS")
    author.skill([TASK, POSITIVE])
    author.skill([TASK | {"prompt": "Take leave of Ada"}], name="parter")
    author.write("EVAL.yaml", yaml.safe_dump({"cases": [BOTH]}))
    return author


def read(author, path=".", taken="whole"):
    return load_whole(author.root / path, open_project(author.root), taken)


def test_a_plugin_has_its_skills_tasks_and_its_own_under_a_name_that_no_skill_can_have(crew):
    suite = read(crew)
    assert suite.skill.name == "greeter+whole"
    assert [(case.id, case.member) for case in suite.cases] == [
        ("both", ""),
        ("greeter/ada", "greeter"),
        ("parter/ada", "parter"),
    ]
    assert {file.path for file in suite.skill.files} == {
        ".claude-plugin/plugin.json",
        "commands/hail.md",
        "skills/greeter/SKILL.md",
        "skills/parter/SKILL.md",
    }


def test_the_settings_name_the_folders_that_are_also_taken_as_one(crew):
    crew.configure(whole=["."], routing=["skills"])
    suites = configured_suites([crew.root], open_project(crew.root))
    assert [suite.skill.name for suite in suites] == ["greeter+whole", "skills+routing"]
    assert [case.id for case in suites[1].cases] == ["greeter/hello"]
