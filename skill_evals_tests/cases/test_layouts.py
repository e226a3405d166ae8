import pytest

from skill_evals.errors import InputError
from skill_evals.planning.suites import load_suites, siblings_of
from skill_evals.settings import open_project
from skill_evals_tests.cases.repositories import TASK, paths, said, skill_page, suites, write

TWO_SKILLS = {
    "skills/greeter/SKILL.md": skill_page(),
    "skills/greeter-pro/SKILL.md": skill_page("greeter-pro"),
}


def counts(found):
    return {name: len(suite.cases) for name, suite in found.items()}


@pytest.mark.parametrize(
    "place",
    [
        "evals/greeter/evals.json",
        "evals/greeter-evals.json",
        "evaluations/greeter.json",
        "testing/greeter/evals/evals.json",
        "examples/greeter/evals/evals.json",
        "skills/greeter-workspace/evals/evals.json",
        "skills/greeter/tests/cases.json",
    ],
)
def test_evals_are_found_by_layout_and_are_part_of_the_answer_key(tmp_path, place):
    found = suites(tmp_path, TWO_SKILLS | {place: [TASK]})
    assert counts(found) == {"greeter": 1, "greeter-pro": 0}
    assert any(map((tmp_path / place).is_relative_to, found["greeter"].eval_paths))
    (alone,) = load_suites([tmp_path / "skills/greeter/SKILL.md"], open_project(tmp_path))
    assert alone == found["greeter"]


def test_a_shared_file_goes_to_the_skills_that_it_names(tmp_path):
    cases = [TASK | {"skills": ["greeter-pro"]}, TASK | {"id": 2, "skill": "greeter-pro"}]
    found = suites(tmp_path, TWO_SKILLS | {"evals/evals.json": cases})
    assert counts(found) == {"greeter": 0, "greeter-pro": 2}


def test_a_shared_file_that_names_nobody_waits_for_a_line_of_configuration(tmp_path):
    found = suites(tmp_path, TWO_SKILLS | {"evals/evals.json": [TASK]})
    assert counts(found) == {"greeter": 0, "greeter-pro": 0}
    assert "skill-evals.yaml" in said(found["greeter"], "warning")
    found = suites(tmp_path, {"skill-evals.yaml": "evals: {greeter: evals/evals.json}"})
    assert counts(found) == {"greeter": 1, "greeter-pro": 0}
    assert found["greeter-pro"].problems == ()


@pytest.mark.parametrize(
    ("skill", "document", "count"),
    [
        ("skills/greeter", [TASK], 1),
        ("skills/greeter", {"skill_name": "pdf", "evals": [TASK]}, 0),
        (".claude/skills/greeter", [TASK], 0),
    ],
)
def test_an_only_skill_gets_the_root_evals_unless_they_may_be_anothers(
    tmp_path, skill, document, count
):
    found = suites(tmp_path, {f"{skill}/SKILL.md": skill_page(), "evals/evals.json": document})
    assert counts(found) == {"greeter": count}
    assert bool(found["greeter"].problems) == (count == 0)


def test_shared_evals_in_a_format_that_we_do_not_read_are_named(tmp_path):
    found = suites(tmp_path, TWO_SKILLS | {"evals/scenarios/one/sets.yaml": "sets: []"})
    assert "../../evals [None] nothing here is in a format" in said(found["greeter"], "warning")


def test_namesakes_in_two_plugins_get_their_own_evals(tmp_path):
    files = {f"plugins/{name}/skills/run/SKILL.md": skill_page("run", name) for name in "ab"}
    write(tmp_path, files | {"tests/b/run/evals.json": [TASK]})
    assert [len(one.cases) for one in load_suites([tmp_path], open_project(tmp_path))] == [0, 1]


def test_results_are_not_taken_for_cases(tmp_path):
    files = {
        "skills/greeter-workspace/iteration-1/eval-1/eval_metadata.json": TASK,
        "skills/greeter/evals/results/evals.json": [TASK],
        "skills/greeter/evals/last.json": [{"query": "Hi", "should_trigger": True, "pass": True}],
    }
    assert counts(suites(tmp_path, TWO_SKILLS | files)) == {"greeter": 0, "greeter-pro": 0}


@pytest.mark.parametrize("state", [".skill-evals", "evals/state"])
def test_our_state_and_stray_prompts_are_not_evals(tmp_path, monkeypatch, state):
    monkeypatch.setenv("SKILL_EVALS_HOME", str(tmp_path / state))
    stray = ("prompts.json", "tests/greeter/request.json", "skills/greeter/prompts.json")
    files = {name: [{"prompt": "Hi"}] for name in stray}
    files |= {f"{state}/store/greeter/evals.json": [TASK], "app/tests/data.json": [TASK]}
    suite = suites(tmp_path, files | {"skills/greeter/SKILL.md": skill_page()})["greeter"]
    assert (suite.cases, suite.problems) == ((), ())
    assert paths(suite.skill) == ["SKILL.md", "prompts.json"]


def test_fixtures_dependencies_and_copies_are_not_skills(tmp_path):
    others = ("node_modules/a", "tests/fixtures/b", "skills/greeter/evals/files/c", ".venv/d")
    files = {f"{folder}/SKILL.md": skill_page(folder[-1]) for folder in others}
    files |= {".claude/skills/greeter/SKILL.md": skill_page(), "skills/test/SKILL.md": "Test."}
    (write(tmp_path, TWO_SKILLS | files) / ".gemini/skills/greeter").mkdir(parents=True)
    (tmp_path / ".gemini/skills/greeter/SKILL.md").symlink_to("../../../skills/greeter/SKILL.md")
    found = load_suites([tmp_path], open_project(tmp_path))
    assert [str(one.skill.folder.relative_to(tmp_path)) for one in found] == [
        "skills/greeter",
        "skills/greeter-pro",
        "skills/test",
    ]


def test_one_broken_skill_does_not_stop_the_others(tmp_path):
    files = {"skills/bad/SKILL.md": b"\xff\xfe", "skills/greeter/evals/evals.json": "{\n,}"}
    found = suites(tmp_path, TWO_SKILLS | files | {"skills/greeter-pro/evals/evals.json": [TASK]})
    assert "SKILL.md [None] line 1: not UTF-8" in said(found["bad"])
    assert "line 2, column 1: not valid JSON" in said(found["greeter"])
    assert counts(found)["greeter-pro"] == 1


def test_a_folder_with_no_skill_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"no SKILL\.md"):
        suites(tmp_path)


@pytest.mark.parametrize(
    ("setting", "names"),
    [("false", []), ("true", ["greeter-pro"]), ("[extra/*, skills]", ["pdf", "greeter-pro"])],
)
def test_siblings_come_without_their_evals(tmp_path, setting, names):
    files = {
        "extra/pdf/SKILL.md": skill_page("pdf"),
        "skills/greeter-pro/test-cases.json": [TASK],
        "skill-evals.yaml": f"siblings: {setting}",
    }
    siblings = siblings_of(suites(tmp_path, TWO_SKILLS | files)["greeter"], open_project(tmp_path))
    assert [(one.name, paths(one)) for one in siblings] == [(name, ["SKILL.md"]) for name in names]


TRIGGERS = [{"query": "Hi", "should_trigger": True}, {"query": "Sort", "should_trigger": False}]


@pytest.mark.parametrize("folder", ["evals", "qa/checks", "docs/dev", ".github/quality"])
def test_evals_that_name_their_skill_are_read_anywhere_with_the_triggers_beside(tmp_path, folder):
    files = {
        f"{folder}/evals.json": {"skill_name": "greeter", "evals": [TASK]},
        f"{folder}/trigger-set.json": TRIGGERS,
        "qa/archive/evals.json": {"skill_name": "greeter", "evals": [TASK | {"prompt": "Old"}]},
    }
    found = suites(tmp_path, TWO_SKILLS | files)
    assert counts(found) == {"greeter": 3, "greeter-pro": 0}
    assert found["greeter"].problems == found["greeter-pro"].problems == ()
    for case in found["greeter"].cases:
        assert any(map(case.source.is_relative_to, found["greeter"].eval_paths))


def test_triggers_beside_the_evals_of_two_skills_are_not_guessed_at(tmp_path):
    files = {"evals/evals.json": {"skill_name": "greeter", "evals": [TASK]}}
    files |= {"evals/greeter-pro.json": [TASK], "evals/triggers.json": TRIGGERS}
    found = suites(tmp_path, TWO_SKILLS | files)
    assert counts(found) == {"greeter": 1, "greeter-pro": 1}
    assert "triggers.json [None] not run" in said(found["greeter"], "warning")


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ("evals", {"greeter": "Hi+ Sort-", "greeter-pro": "Bow+ Sort-"}),
        ("skills/greeter/evals", {"greeter": "Hi+ Bow- Sort-", "greeter-pro": ""}),
    ],
)
def test_a_column_of_skills_names_says_which_should_load(tmp_path, place, expected):
    table = "prompt,expect\nHi,greeter\nBow,greeter-pro\nSort,none"
    found = suites(tmp_path, TWO_SKILLS | {f"{place}/cases.csv": table})
    assert expected == {
        name: " ".join(case.prompt + "-+"[case.should_trigger] for case in suite.cases)
        for name, suite in found.items()
    }


def test_a_skill_installed_from_elsewhere_does_not_share_the_authors_evals(tmp_path):
    lock = {"skills": {"greeter-pro": {"source": "a/b", "sourceType": "github"}}}
    files = {"skills-lock.json": lock, "evals/a.json": TRIGGERS, "evals/scenarios.json": [TASK]}
    assert counts(suites(tmp_path, TWO_SKILLS | files)) == {"greeter": 3, "greeter-pro": 0}


def test_a_copy_of_an_eval_file_is_not_run_twice(tmp_path):
    files = dict.fromkeys(("evals/greeter/t.json", "skills/greeter/evals/t.json"), TRIGGERS)
    assert counts(suites(tmp_path, TWO_SKILLS | files)) == {"greeter": 2, "greeter-pro": 0}
