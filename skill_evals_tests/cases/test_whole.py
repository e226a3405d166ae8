"""A plugin or folder of skills is read as one subject."""

import json

import pytest
import yaml

from skill_evals.planning.suites import configured_suites, load_suites, load_whole
from skill_evals.planning.whole import read_command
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


def said(suite):
    return [(one.severity, one.file, one.message) for one in suite.problems]


def test_its_own_cases_are_no_problem_of_the_whole_nor_of_a_listed_folders_skills(crew):
    assert said(read(crew)) == []
    [suite] = load_suites([crew.root / "skills/greeter"], open_project(crew.root))
    assert "--whole" in suite.problems[0].hint
    crew.configure(whole=["."])
    [suite] = load_suites([crew.root / "skills/greeter"], open_project(crew.root))
    assert said(suite) == []


def test_a_plugin_eval_case_for_two_skills_is_run_once(crew):
    for case, skills in {"two": ("greeter", "parter"), "one": ("parter",)}.items():
        crew.write(f"evals/{case}/prompt.md", f"Meet {case}")
        crew.write(f"evals/{case}/graders/kind.md", "---\ntype: llm\n---\nIt is kind")
        for name in skills:
            grader = f"---\ntype: tool_used\ntool: Skill\ninput_match: {name}\n---\n"
            crew.write(f"evals/{case}/graders/{name}.md", grader)
    assert [case.id for case in read(crew).cases if "Meet" in case.prompt] == ["two", "parter/one"]


def test_no_fixture_brings_a_part_of_it_into_the_control(crew):
    crew.write("notes.txt", "Ada is the cook")
    files = ["notes.txt", "commands/hail.md", "skills/parter/SKILL.md"]
    crew.skill([TASK | {"files": files}])
    suite = read(crew)
    assert [file.path for file in suite.cases[1].files] == ["notes.txt"]
    assert "is part of what is evaluated" in suite.problems[0].message


def test_a_manifest_as_an_editor_saves_it_may_name_other_places(crew):
    manifest = {"name": "crew", "skills": "./more", "commands": ["./extra/moor.md"]}
    crew.write(".claude-plugin/plugin.json", "\ufeff" + json.dumps(manifest, indent=1))
    crew.write("extra/moor.md", "\ufeff---\r\ndescription: Tie up\r\n---\r\nMoor it")
    for place in ("more/waver", ".claude/skills/release"):
        crew.write(f"{place}/SKILL.md", "---\ndescription: Another\n---\nDo it.")
    suite = read(crew)
    assert [member.name for member in suite.skill.members] == ["waver", "greeter", "parter"]
    assert said(suite) == [
        ("warning", ".", 'not among the plugin\'s skills, so left out: "release"')
    ]
    assert read_command("/moor the Mary", suite.skill).plain == "Tie up\n\nthe Mary"
    assert read_command("/other:moor the Mary", suite.skill) is None


@pytest.mark.parametrize(
    ("path", "written", "cause"),
    [
        ("skills/greeter", {}, "this is one skill"),
        (".", {".claude-plugin/plugin.json": "{"}, "JSON"),
        (".", {"skills/twin/SKILL.md": "---\nname: parter\n---\nOther"}, 'both called "parter"'),
        (".", {"skills/parter/EVAL.yaml": "cases: [{name: "}, "YAML"),
        (".", {"EVAL.yaml": yaml.safe_dump({"cases": [BOTH | {"invoke_skill": True}]})}, "which"),
        (
            "market",
            {"market/a/.claude-plugin/plugin.json": "{}", "market/a/skills/b/SKILL.md": "B"},
            "it holds plugins",
        ),
    ],
)
def test_what_cannot_be_taken_whole_says_why(crew, path, written, cause):
    for name, text in written.items():
        crew.write(name, text)
    assert any(cause in message for kind, _, message in said(read(crew, path)) if kind == "error")
