"""The commands other than `run` on an instruction file, and what its reports call it."""

import json
import subprocess

import pytest

from skill_evals.features.ablate.paragraphs import Paragraphs
from skill_evals_tests.author import BODY, JUDGED, TASK
from skill_evals_tests.runner.test_instructions import PAGE, instruct
from skill_evals_tests.scripted import Reply, Say, Shell, steps

STYLE = (
    "# Rules\n\nRun this first:\n\n```sh\nmake\n\nmake test\n```\n\n"
    "## Style\n\n- Use tabs.\n- Keep lines short.\n\n## Lore\n\nThe harbour is old.\n\n"
    "@docs/more.md\n\nSee @package.json\n"
)


def test_the_parts_are_paragraphs_and_items_and_a_heading_goes_with_the_last_of_them():
    files = {"AGENTS.md": STYLE, "docs/more.md": "Be kind.\n", "package.json": "{}" * 200}
    found = Paragraphs({path: text.encode() for path, text in files.items()})

    assert [(part.name, part.line) for part in found.parts] == [
        ("Run this first: ```sh make make test ```", 3),
        ("Use tabs.", 13),
        ("Keep lines short.", 14),
        ("The harbour is old.", 18),
        ("See @package.json", 22),
        ("docs/more.md: Be kind.", 1),
    ]
    assert found.parts[4].tokens > 80
    assert found.without([2]) == {"AGENTS.md": STYLE.replace("- Keep lines short.\n", "")}
    assert found.without([1, 2, 5]) == {
        "AGENTS.md": STYLE.replace("## Style\n\n- Use tabs.\n- Keep lines short.\n\n", ""),
        "docs/more.md": "",
    }


def test_ablate_finds_the_paragraph_that_earns_its_tokens_and_cuts_the_other(author):
    instruct(author, f"{PAGE}\nGulls nest on the wall.\n", page="web/AGENTS.md")
    command = ("ablate", "web/AGENTS.md", "--margin", 50)

    found = json.loads(author.cli(*command, "--json").stdout)

    labels = {part["name"]: part["label"] for part in found["parts"]}
    assert labels == {BODY: "needed", "Gulls nest on the wall.": "safe_to_cut"}
    subprocess.run(["git", "apply", "--check", found["patch"]], check=True)
    assert "\n0 trials ran" in author.cli(*command, "--apply").stdout
    assert (author.root / "web/AGENTS.md").read_text() == PAGE


@pytest.mark.parametrize("flag", ["--no-model", "--model"])
def test_init_drafts_tasks_beside_it_and_no_trigger(author, flag):
    author.write("AGENTS.md", "@docs/style.md\n")
    author.write("docs/style.md", "Always write the word Ahoy in a greeting.\n")
    task = {"name": "ada", "prompt": "Greet Ada", "files": [], "expectations": ["It says Ahoy"]}
    author.model.script = lambda request: Reply({"tasks": [task] * ("Ahoy" in request.text)})

    printed = author.cli("init", "AGENTS.md", flag).stdout

    assert "next: skill-evals run AGENTS.md" in printed
    [found] = json.loads(author.cli("list", "--json").stdout)["skills"]
    assert {(case["kind"], case["source"]) for case in found["cases"]} == {
        ("task", "AGENTS.EVAL.yaml")
    }
    assert "Ahoy" in str(found["cases"][0]["checks"])
    assert "already has evals" in author.cli("init", "AGENTS.md").stderr


def test_lint_says_what_would_not_reach_the_model(author):
    instruct(author, "@style.md @gone.md [the map](map.md)\n" + "Mind the tide tables.\n" * 1600)
    author.write("style.md", "Be brief.")

    printed = author.cli("lint").stdout

    for words in (
        "1601 lines are paid for in every conversation",
        'codex follows no @imports, so the model is not shown "style.md"',
        "codex reads only the first 32,768",
        'it imports "gone.md", which does not exist',
        'it points to "map.md", which does not exist',
        "1 instruction file: 0 errors",
    ):
        assert words in printed
    assert "trigger" not in printed


@pytest.mark.parametrize("command", ["improve", "estimate", "snapshot", "import AGENTS.md --skill"])
def test_a_command_that_cannot_apply_says_so_and_spends_nothing(author, command):
    instruct(author)

    result = author.cli(*command.split(), "AGENTS.md")

    assert (result.exit_code, author.model.requests) == (2, [])
    assert "is for skills, and AGENTS.md is an instruction file" in result.stderr


def test_the_judge_gets_the_same_record_from_both_arms_when_the_work_is_the_same(author):
    instruct(author, f"{PAGE}\n@docs/STYLE.md\n", [JUDGED])
    author.write("docs/STYLE.md", "Keep every greeting brief.\n")
    with_it = steps(
        Shell("cat AGENTS.md docs/STYLE.md"),
        Shell("echo hi > out.txt && sed -n '1,50p' AGENTS.md; ls"),
        Shell("grep -r . --exclude-dir=.git ."),
        Say("I'll read the AGENTS.md file first. Per `AGENTS.md`, here it is, as AGENTS.md asks."),
    )
    without = steps(
        Shell("cat AGENTS.md"),
        Shell("echo hi > out.txt && ls"),
        Shell("grep -r . --exclude-dir=.git ."),
        Say("There is no AGENTS.md here. Here it is."),
    )
    greeter = author.model.script
    author.model.script = lambda r: (
        greeter if r.schema else with_it if "project's instructions" in r.text else without
    )(r)

    ran = author.run("AGENTS.md")

    records = sorted(question.prompt for question in ran.questions)
    record = records[0]
    assert record.splitlines() == records[-1].splitlines()
    assert "echo hi > out.txt && ls" in record
    assert "AGENTS" not in record


def test_the_files_text_in_a_commands_output_passes_no_check(author):
    instruct(author, cases=[TASK | {"checks": [{"trace_matches": "word Ahoy"}]}])
    author.model.script = steps(Shell("cat *.md"), Say("Done."))

    assert author.run().evaluation["score"] == {"with_skill": 0.0, "without_skill": 0.0}


def test_every_report_calls_it_by_its_name(author):
    author.configure(targets=["api"], runs=3)
    instruct(author, cases=[TASK | {"checks": [{"answer_contains": "Hello"}]}])

    printed = author.cli("run", "--markdown", "summary.md").stdout
    author.cli("report", "AGENTS.md", "--output", "report.html")

    assert "look at AGENTS.md" in printed
    page = (author.root / "report.html").read_text()
    assert "with AGENTS.md" in page
    assert "Look at <code>AGENTS.md</code>" in page
    assert "| Subject |" in (author.root / "summary.md").read_text()
    assert "the skill" not in printed + page.partition("<main")[2].partition("</main>")[0]
    assert author.run().evaluation["subject"] == "instructions"
    assert author.sql("select skill, subject from current_verdicts") == [
        {"skill": "AGENTS.md", "subject": "instructions"}
    ]


def test_the_nightly_watch_finds_it_in_a_project_with_no_skill(author):
    instruct(author)

    [found] = json.loads(author.cli("nightly", "--json").stdout)["evaluations"]

    assert found["skill"] == "AGENTS.md"
    assert author.run().launches == []


def test_the_sensor_reruns_one_arm_after_an_edit_to_an_import(author):
    import dagster as dg

    from skill_evals_tests.defs.instances import TARGET, Daemon

    author.configure(targets=[TARGET], runs=1)
    instruct(author, f"{PAGE}@style.md\n")
    author.write("style.md", "Be brief.")
    with dg.DagsterInstance.ephemeral() as instance:
        daemon = Daemon(author, instance)
        daemon.observe()
        daemon.tick("rerun_edits")
        author.run()
        author.write("style.md", "Be very brief.")

        assert len(daemon.rerun().trials) == 1
        assert daemon.is_synced(partition=f"AGENTS.md on {TARGET}")
