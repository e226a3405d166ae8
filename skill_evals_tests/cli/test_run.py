import json
import os
import shlex
import subprocess
import sys

import duckdb
import pytest

import skill_evals
from skill_evals_tests.author import JUDGED, NEGATIVE, POSITIVE, TASK
from skill_evals_tests.scripted import Say, WriteFile, steps


@pytest.mark.needs("bwrap")
def test_a_bare_run_picks_a_harness_that_is_logged_in(author, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    author.configure(runs=1)
    monkeypatch.chdir(author.skill([POSITIVE]))
    assert author.run().evaluation["target"].startswith("codex")


def test_with_no_login_nothing_is_downloaded_and_the_error_says_what_to_do(author, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name)
    author.configure()
    author.skill([TASK])
    result = author.cli("run")
    assert result.exit_code == 3
    assert "no harness is installed and logged in" in result.stderr


def test_a_result_leads_with_the_answer_and_show_gives_the_evidence(author):
    author.skill([TASK, JUDGED, POSITIVE, NEGATIVE])
    result = author.cli("run", "--runs", 3)
    assert result.exit_code == 0
    assert "helps    +100 points" in result.stdout.splitlines()[0]
    assert "18 trials ran" in result.stdout.splitlines()[-1]
    [trial] = author.sql(
        "select trial as id from current_trials where case_id = 'grace' and loaded limit 1"
    )
    shown = author.cli("show", trial["id"][:8]).stdout
    assert "greeter loaded" in shown and "✓ It sounds like a sailor" in shown


def test_an_agents_text_cannot_act_on_the_terminal(author):
    hostile = "\x1b]0;owned\x07\x1b[2J"
    author.model.script = steps(WriteFile("out.txt", "kept\n"), Say(hostile))
    author.skill([TASK])
    trial = author.run().trials("ada")[0]["id"]
    printed = author.cli("run").stdout + author.cli("show", trial).stdout
    assert "\\x1b]0;owned" in printed and "\x07" not in printed
    assert author.cli("show", trial, "--file", "out.txt").stdout == "kept\n"


def test_one_broken_skill_is_reported_first_and_does_not_stop_the_others(author):
    author.skill([POSITIVE])
    author.skill([{**TASK, "checks": [{"answer_contians": "x"}]}], name="broken")
    ran = author.run()
    assert (ran.exit_code, ran.json["broken"]) == (2, ["broken"])
    assert ran.evaluation["gate"]["passed"]
    assert ran.stderr.startswith("error: skills/broken/EVAL.yaml, case ada")


def test_a_skill_without_evals_is_not_passed_over_in_silence(author):
    author.skill([POSITIVE])
    author.skill(name="untested")
    assert "no eval cases were found for untested" in author.run().stderr


def test_more_repeats_are_advised_with_their_judge_calls_unless_nothing_passes(author):
    author.skill([JUDGED])
    assert "judge calls):" in author.cli("run").stdout
    author.skill(body="Say nothing special.")
    assert "no check passes in either arm" in author.cli("run").stdout


def test_the_advised_command_pays_only_for_the_next_rounds(author):
    author.skill([JUDGED, TASK])
    flags = ["--target", "api,api:other", "--case", "gr*", "--timeout", 77, "--runs", 2]
    *_, advised = (line for line in author.cli("run", *flags).stdout.splitlines() if "auto" in line)
    words = shlex.split(advised)[2:]
    assert words[words.index("--judge") + 1].startswith("api:claude-haiku")
    plan = json.loads(author.cli("plan", "--json", *words).stdout)
    assert plan["trials"]["reuse"] == 4
    assert author.reasons(*words) == {"more repeats"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--target", "clod"], 'no harness is called "clod"'),
        (["--judge", "clod"], 'no harness is called "clod"'),
        (["--runs", "0"], "runs"),
        (["--max-cost", "nan"], "--max-cost"),
        (["--sandbox", "jail"], "sandbox"),
        (["--case", "nobody"], "no case matches"),
        (["missing"], "missing"),
    ],
)
def test_bad_usage_exits_2_before_anything_is_spent(author, arguments, complaint):
    author.skill([TASK])
    ran = author.run(*arguments)
    assert (ran.exit_code, ran.requests) == (2, [])
    assert complaint in ran.stderr


def test_a_secret_that_is_not_set_is_reported_before_anything_is_spent(author):
    author.skill([{**TASK, "secrets": ["SHIP_TOKEN"]}])
    ran = author.run()
    assert (ran.exit_code, ran.requests) == (2, [])
    assert "SHIP_TOKEN is not set" in ran.stderr


def test_plan_spends_and_writes_nothing_and_says_who_pays(author):
    author.skill([TASK, JUDGED])
    printed = author.cli("plan").stdout
    assert "4 trials to run" in printed and "up to 2 judge calls" in printed
    assert "ANTHROPIC_API_KEY" in printed
    assert author.model.requests == [] and not (author.root / ".skill-evals").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="macOS always has its own sandbox")
def test_without_a_sandbox_only_file_tools_may_run(author, monkeypatch, programs):
    monkeypatch.setenv("PATH", str(programs))
    author.skill([TASK])
    refused = author.run("--target", "claude")
    assert (refused.exit_code, refused.requests) == (3, [])
    assert "install bubblewrap" in refused.stderr
    ran = author.run()
    assert ran.evaluation["score"]["with_skill"] == 1
    assert "shell" not in [tool["name"] for tool in ran.launches[0].body["tools"]]


@pytest.mark.needs("bwrap")
def test_doctor_proves_the_sandbox_and_can_fail(author):
    assert author.cli("doctor", "--target", "claude,codex").exit_code == 0
    unconfined = author.cli("doctor", "--sandbox", "none")
    assert unconfined.exit_code == 3 and "a command read a file" in unconfined.stdout


def test_windows_is_pointed_to_wsl(author, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "WSL" in author.cli("run").stderr


def test_no_run_imports_dagster_and_an_unchanged_rerun_imports_nothing_slow(author):
    author.skill([TASK, JUDGED])
    profile = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    out, imports = author.start("run", env=profile).communicate()
    assert "4 trials ran" in out and " dagster" not in imports
    out, imports = author.start("run", env=profile).communicate()
    assert "4 reused" in out
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert not imported & {"dagster", "anthropic", "duckdb", "pandas", "jsonschema"}


def test_the_tables_can_stay_open_while_a_run_writes(author):
    author.skill([TASK])
    author.run()
    with duckdb.connect(author.root / ".skill-evals/benchmark.duckdb", read_only=True) as held:
        process = author.start("run", "--runs", 2)
        assert "2 trials ran" in process.communicate()[0]
        assert held.execute("select count(*) from trials").fetchall() == [(2,)]
    assert author.sql("select count(*) as n from trials") == [{"n": 4}]


@pytest.mark.needs("git")
def test_state_ignores_itself_and_a_result_names_its_commit(author):
    author.skill([TASK])
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    for words in ("init -q", "add .", "commit -qm first"):
        subprocess.run([*git, *words.split()], check=True)
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert author.run().evaluation["commit"] == head
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""
    author.skill(body="Edited.")
    assert author.run().evaluation["commit"] is None


def test_deleting_the_tables_loses_nothing(author):
    author.skill([TASK, JUDGED])
    first = author.run()
    (author.root / ".skill-evals/benchmark.duckdb").unlink()
    again = author.run()
    assert (again.requests, again.evaluation) == ([], first.evaluation)
    assert author.sql("select count(*) as n from trials") == [{"n": 4}]


def test_python_has_evaluate_and_compare(author):
    run = skill_evals.evaluate(author.skill([TASK]), runs=5)
    [evaluation] = run.evaluations
    assert (evaluation.verdict, run.ran, run.exit_status) == ("helps", 10, 0)
    assert skill_evals.compare([[1] * 5], [[0] * 5]).low == evaluation.lift.low


def test_a_skill_s_name_in_place_of_its_folder_gets_a_suggestion(author):
    author.skill([TASK])
    assert "did you mean skills/greeter?" in author.run("greeter").stderr
