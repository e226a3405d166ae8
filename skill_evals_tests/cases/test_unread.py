import pytest

from skill_evals.planning.suites import load_suites
from skill_evals.reports.suites import listing_lines, problem_lines
from skill_evals.settings import open_project
from skill_evals_tests.cases.repositories import TASK, evals, said, skill_page, suites, write

TWO_SKILLS = {
    "skills/greeter/SKILL.md": skill_page(),
    "skills/greeter/evals/evals.json": [TASK],
    "skills/pdf/SKILL.md": skill_page("pdf"),
}


@pytest.mark.parametrize(
    "name",
    [
        "evals/graders/tone.py",
        "evals/rubric.md",
        "graders.json",
        "../../evals/graders.json",
        "evals/grade.py",
        "evals/greeting.eval.ts",
        "evals/cases/long.md",
        "evals/long/task.md",
        "evals-extra/more.json",
        "../../evals_v2/hard/more.json",
    ],
)
def test_cases_and_graders_beside_those_that_are_read_are_named(tmp_path, name):
    suite = evals(tmp_path, TASK, files={name: [TASK] if name.endswith("json") else "Greet"})
    assert len(suite.cases) == 1
    assert name.rpartition("/")[2] in said(suite, "warning")


def test_notes_runners_inputs_results_and_graders_in_use_are_not_named(tmp_path):
    others = (
        *("evals/README.md", "evals/run.py", "evals/files/rubric.md", "evals/results/grade.md"),
        *("evals/grader.py", "evals/prompts/hi.md", "eval-viewer/page.md", "evals-results/a.md"),
        "references/rubric.md",
    )
    case = {"prompt_file": "prompts/hi.md", "assertions": [{"cmd": "python3 evals/grader.py"}]}
    assert evals(tmp_path, case, files=dict.fromkeys(others, "pass")).problems == ()


def test_a_folder_that_the_configuration_names_is_read_and_not_named(tmp_path):
    files = {"evals-extra/a.json": [TASK], "skill-evals.yaml": "evals: {pdf: evals-extra}"}
    found = suites(tmp_path, TWO_SKILLS | files)
    assert (len(found["pdf"].cases), found["pdf"].problems, found["greeter"].problems) == (
        1,
        (),
        (),
    )


def test_vercels_evals_are_named_once_each_however_many_skills_there_are(tmp_path):
    parts = {"PROMPT.md": "Greet Ada", "EVAL.ts": "test()", "src/data.json": "{}"}
    files = {f"evals/e{n}/{name}": text for n in range(2) for name, text in parts.items()}
    found = list(suites(tmp_path, TWO_SKILLS | files).values())
    for lines in (problem_lines(found), listing_lines(found, with_checks=False)):
        first, second = (line for line in lines if "warning" in line)
        assert "e0/PROMPT.md: in the format of Vercel's agent-eval" in first
        assert "e1/PROMPT.md" in second


def test_a_copy_packaged_inside_a_skill_does_not_run_its_evals_again(tmp_path):
    files = dict.fromkeys(("SKILL.md", "skills/greeter/SKILL.md"), skill_page())
    write(tmp_path, files | {"evals/evals.json": {"skill_name": "greeter", "evals": [TASK]}})
    for path, counts in ((tmp_path, [1, 0]), (tmp_path / "skills/greeter", [1])):
        assert [len(one.cases) for one in load_suites([path], open_project(tmp_path))] == counts
