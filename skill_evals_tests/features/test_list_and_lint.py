import json

import pytest
from click.testing import CliRunner

from skill_evals.cli.main import main
from skill_evals_tests.cases.repositories import TASK, skill_page, write

TRIGGERS = [{"query": "Say hi", "should_trigger": True}, {"query": "Sort", "should_trigger": False}]
SOUND = {
    "SKILL.md": skill_page(body="See [tone](references/tone.md#a).\n```\n[a](gone.md)\n```"),
    "references/tone.md": "",
    "evals/evals.json": [TASK | {"id": number} for number in (1, 2, 3)],
    "evals/triggers.json": TRIGGERS,
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(files, *arguments):
        write(tmp_path, {f"greeter/{name}": text for name, text in (SOUND | files).items()})
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return command


def test_list_shows_cases_and_what_was_left_out_as_plain_text(run):
    shown = run({"evals/evals.json": [TASK | {"prompt": "Hi \x1b[2J"}]}, "list", "--checks").output
    assert "greeter   greeter   1 task, 2 triggers" in shown
    assert r"Hi \x1b[2J" in shown
    assert "judge: Ada is greeted" in shown
    assert "left out: evals/" in shown


def test_list_as_json(run):
    result = run({"evals/evals.json": [TASK | {"files": ["gone"]}]}, "list", "--json")
    (skill,) = json.loads(result.stdout)["skills"]
    assert (skill["name"], skill["path"]) == ("greeter", "greeter")
    case, problem = skill["cases"][0], skill["problems"][0]
    assert (case["id"], case["kind"], case["should_trigger"]) == ("1", "task", None)
    assert (case["checks"][0]["kind"], case["checks"][0]["text"]) == ("judge", "Ada is greeted")
    assert (problem["severity"], problem["file"]) == ("error", "evals/evals.json")


def test_a_wrong_path_is_bad_input(run):
    assert run({}, "list", "nowhere").exit_code == 2


def test_a_sound_skill_passes_lint(run):
    result = run({}, "lint", "--strict")
    assert (result.exit_code, result.output) == (0, "1 skill: no problems\n")


def page(**changes):
    return {"SKILL.md": skill_page(**changes)}


def task(**changes):
    return {"evals/more.json": [TASK | changes]}


@pytest.mark.parametrize(
    ("files", "severity", "message"),
    [
        ({"SKILL.md": "Ahoy"}, "error", "no frontmatter"),
        ({"SKILL.md": "\ufeff" + skill_page()}, "error", "byte order mark"),
        ({"SKILL.md": "---\nname: greeter\n---\nAhoy"}, "error", "no description"),
        (page(more="license: a: b\n"), "error", "line 4: not valid YAML"),
        (page(name="Greeter--2"), "error", "is not valid"),
        (page(more=f"compatibility: {'x' * 501}\n"), "error", "the limit is 500"),
        (page(body="[a](references/gone.md)"), "error", '"references/gone.md", which does not'),
        (page(more="disable-model-invocation: true\n"), "error", "cannot trigger"),
        ({"agents/openai.yaml": "policy: {allow_implicit_invocation: false}"}, "error", "Codex"),
        ({"evals/t.json": [TRIGGERS[0] | {"should_trigger": False}]}, "error", "the same prompt"),
        (page(name="other"), "warning", "differs from the folder's"),
        (page(more="allowed_tools: Read\n"), "warning", '"allowed_tools" is not in'),
        (page(more="model: opus\n"), "warning", "overrides"),
        (page(body="Line\n" * 500), "warning", "advises under 500"),
        (page(body="[a](evals/evals.json)"), "warning", "not installed"),
        (task(prompt="What is a pirate greeting?"), "warning", "quiz"),
        (task(prompt="Greet __RUN_DIR__/names"), "warning", "nothing fills in"),
        (task(prompt="Greet {FIXTURE} in {OUTDIR}/a"), "warning", "{FIXTURE}, {OUTDIR}, which"),
        (task(follow_ups=["Now {GUEST}, in <run-dir>/a"]), "warning", "<run-dir>, {GUEST}, which"),
        (task(prompt="Greet the authors of ./shop-repo."), "warning", '"./shop-repo", which the'),
        ({"evals/triggers.json": []}, "warning", "no triggers, so"),
        ({"evals/triggers.json": TRIGGERS[:1]}, "warning", "no negative trigger"),
        ({"evals/triggers.json": TRIGGERS[1:]}, "warning", "no positive trigger"),
        ({"evals/evals.json": [TASK]}, "warning", "too small for a verdict"),
        ({"evals/evals.json": []}, "warning", "there will be no verdict"),
        ({"EVAL.yaml": "- {prompt: Yo, should_trigger: true, draft: true}"}, "warning", "drafts"),
    ],
)
def test_lint_finds(run, files, severity, message):
    result = run(files, "lint", "--json")
    problems = json.loads(result.stdout)["skills"][0]["problems"]
    assert [one["severity"] for one in problems if message in one["message"]] == [severity]
    assert result.exit_code == (severity == "error")
    assert run(files, "lint", "--strict").exit_code == 1


def test_code_given_files_and_files_to_be_made_are_not_taken_for_gaps(run):
    prompt = "Serve /u/{ID} and `{MAX}` from ./names.txt. Write ./out/a.md, and read ./out/a.md."
    files = task(prompt=prompt, files=[{"path": "names.txt", "content": "Ada"}])
    assert run(files, "lint", "--strict").exit_code == 0


def test_skills_with_no_evals_share_one_line_and_do_not_bury_an_error(run):
    bare = {f"../s{number}/SKILL.md": skill_page(f"s{number}") for number in range(17)}
    lines = run(bare | task(timeout=-1), "lint").output.splitlines()
    assert lines[0].startswith("error: greeter/evals/more.json")
    assert lines[2].startswith('warning: .: 17 skills have no evals: "s0", ')
    assert lines[4:] == ["18 skills: 1 error, 1 warning"]
