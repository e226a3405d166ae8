import subprocess

import pytest

from skill_evals_tests.cases.repositories import (
    TASK,
    evals,
    greeter,
    paths,
    said,
    skill_page,
    suites,
    write,
)

ROOT_SKILL = {
    "SKILL.md": skill_page(body="Start from assets/template.txt."),
    ".gitignore": "*.log\n",
    "assets/template.txt": "",
    "scripts/greet.sh": "",
    "samples/input.txt": "",
    "checks.py": "def polite(trace, workspace):\n    return True\n",
    "trigger-set.json": [{"query": "Hi", "should_trigger": True}],
    "EVAL.yaml": "- {prompt: Hi, files: [samples/input.txt], checks: [python: 'checks.py:polite']}",
    "nested/SKILL.md": skill_page("nested"),
    "nested/evals/evals.json": [TASK],
}
LITTER = dict.fromkeys(
    (
        *(".env", "debug.log", "scripts/__pycache__/a.pyc", ".DS_Store", "feedback.json"),
        *(".skill-evals/store/a", "skill-evals.yaml", "greeter-workspace/iteration-1/a.txt"),
    ),
    "{}",
)


def test_a_skill_is_the_same_after_a_run_and_in_a_clone_of_another_name(tmp_path):
    used = suites(tmp_path / "greeter", ROOT_SKILL | LITTER)["greeter"]
    clone = suites(tmp_path / "other", ROOT_SKILL)["greeter"]
    assert used.problems == ()
    assert paths(used.skill) == paths(clone.skill)
    assert paths(used.skill) == [
        ".gitignore",
        "SKILL.md",
        "assets/template.txt",
        "nested/SKILL.md",
        "scripts/greet.sh",
    ]
    assert {".env", ".git/", "EVAL.yaml", "nested/evals/"} <= set(used.skill.left_out)
    assert {"EVAL.yaml", "checks.py", "greeter-workspace"} <= {p.name for p in used.eval_paths}


def test_the_files_that_checks_are_graded_by_are_answer_key(tmp_path):
    written = """
- prompt: Hi
  checks:
    - python: {function: "scripts/grade.py:polite"}
    - json_schema: shape.json
"""
    files = {"scripts/grade.py": ROOT_SKILL["checks.py"], "shape.json": {"type": "object"}}
    suite = greeter(tmp_path, files | {"EVAL.yaml": written})
    assert (paths(suite.skill), suite.problems) == (["SKILL.md"], ())
    assert {suite.skill.folder / name for name in files} <= set(suite.eval_paths)


@pytest.mark.needs("git")
def test_a_tracked_file_is_installed_although_a_pattern_ignores_it(tmp_path):
    write(tmp_path, {"SKILL.md": skill_page(), ".gitignore": "*.csv", "a.csv": "", "b.csv": ""})
    subprocess.run("git init -q && git add -f a.csv", shell=True, cwd=tmp_path, check=True)
    assert paths(suites(tmp_path)["greeter"].skill) == [".gitignore", "SKILL.md", "a.csv"]


def test_a_skill_in_an_ignored_folder_is_whole(tmp_path):
    files = {".gitignore": ".claude/", ".claude/skills/a/SKILL.md": "", ".claude/skills/a/b": ""}
    assert paths(suites(tmp_path, files)["a"].skill) == ["SKILL.md", "b"]


def test_an_unquoted_colon_and_an_unusable_name_still_give_a_skill(tmp_path):
    page = "---\r\nname: ../x\r\ndescription: Use when: greeting --- always\r\n---\r\nAhoy"
    skill = greeter(tmp_path, {"SKILL.md": "\ufeff" + page}).skill
    assert skill.description == "Use when: greeting --- always"


def test_links_are_followed_only_to_what_an_agent_may_have(tmp_path):
    root = write(tmp_path / "repository", {"shared.md": "", "evals/greeter/key.txt": ""})
    (tmp_path / "private.txt").write_text("")
    folder = root / "skills/greeter"
    folder.mkdir(parents=True)
    links = {"in": "../../shared.md", "out": "../../../private.txt", "loop": ".."}
    for name, target in (links | {"key": "../../evals/greeter/key.txt"}).items():
        (folder / name).symlink_to(target)
    suite = evals(root, TASK | {"files": ["out"]})
    assert paths(suite.skill) == ["SKILL.md", "in"]
    assert "outside the repository" in said(suite)
    assert paths(suite.cases[0]) == []


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("../../../../private.txt", "outside the repository"),
        ("/private.txt", "an absolute path"),
        ("../../.git/config", "version control"),
        ("../../.env", "real credentials"),
        ({"path": "../up.txt", "content": "x"}, "outside the workspace"),
        ("data/name.txt", 'did you mean "files/names.txt"?'),
    ],
)
def test_a_file_that_a_case_may_not_have_is_an_error(tmp_path, file, message):
    root = write(tmp_path / "a/b", {".git/config": "", ".env": "", ".gitignore": ".env"})
    suite = evals(root, TASK | {"files": [file]}, files={"evals/files/names.txt": ""})
    assert message in said(suite)
    assert paths(suite.cases[0]) == []


@pytest.mark.parametrize(
    ("prompt", "staged", "announced"),
    [
        ("Read evals/files/one/", ["evals/files/one/a.csv", "evals/files/one/b.csv"], ()),
        ("Join a.csv and b.csv.", ["a.csv", "b.csv"], ()),
        ("Read `data/a.csv`", ["data/a.csv", "data/b.csv"], ("data/b.csv",)),
        ("Save as out/a.csv", ["one/a.csv", "one/b.csv"], ("one/a.csv", "one/b.csv")),
    ],
)
def test_files_go_where_the_prompt_expects_them(tmp_path, prompt, staged, announced):
    files = {"evals/files/one/a.csv": "a", "evals/files/one/b.csv": "b"}
    (case,) = evals(tmp_path, TASK | {"prompt": prompt, "files": list(files)}, files=files).cases
    assert (paths(case), case.announced_files) == (staged, announced)


def test_a_case_cannot_hand_the_skill_to_the_baseline(tmp_path):
    files = {"references/tone.md": "", "evals/files/names.txt": ""}
    listed = ["SKILL.md", "references/tone.md", "evals/evals.json", "evals/files/names.txt"]
    suite = evals(tmp_path, TASK | {"files": listed}, files=files)
    assert (paths(suite.cases[0]), suite.cases[0].announced_files) == (
        ["names.txt"],
        ("names.txt",),
    )
    assert '"SKILL.md"' in said(suite, "warning")
    assert paths(suite.skill) == ["SKILL.md", "references/tone.md"]


def test_a_fixture_folder_cannot_smuggle_in_the_skill_or_its_evals(tmp_path):
    files = {
        "app.py": "",
        "skills/greeter/SKILL.md": skill_page(),
        "skills/greeter/references/tone.md": "",
        "skills/greeter/evals/expected/answer.txt": "",
        "skills/greeter/EVAL.yaml": "- {prompt: Hi, fixture: ../.., expectations: [Greets]}",
        "vendor/old/SKILL.md": skill_page(body="An earlier version."),
        "vendor/old/references/tone.md": "",
    }
    assert paths(suites(tmp_path, files)["greeter"].cases[0]) == ["app.py"]


def test_a_plugin_comes_without_the_skill_its_copies_or_any_evals(tmp_path):
    files = {
        ".claude-plugin/plugin.json": {"name": "office"},
        ".agents/skills/greeter/SKILL.md": skill_page(),
        "README.md": "Say ahoy.",
        "hooks/hooks.json": {},
        "evals/greeter/evals.json": [TASK],
        "skills/greeter/SKILL.md": skill_page(),
        "skills/pdf/SKILL.md": skill_page("pdf"),
        "skills/pdf/EVAL.yaml": "",
    }
    plugin = suites(tmp_path, files)["greeter"].skill.plugin
    assert (plugin.name, plugin.skill_path) == ("office", "skills/greeter")
    assert paths(plugin) == [
        ".claude-plugin/plugin.json",
        "hooks/hooks.json",
        "skills/pdf/SKILL.md",
    ]
