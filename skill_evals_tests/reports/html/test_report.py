"""The report as a command and as a file. What needs a browser is in test_in_browser.py."""

import gzip
import json
import re
from base64 import b64decode
from pathlib import Path

import pytest

from skill_evals.reports.html import trials as trial_data
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals_tests.author import TASK
from skill_evals_tests.scripted import Say, Shell, WriteFile, steps
from skill_evals_tests.verdicts.made_up import evaluate, having, task, trigger


def report(author, *arguments):
    result = author.cli("report", *arguments)
    assert result.exit_code == 0, result.stderr
    return Path(result.stdout.strip()).read_text(encoding="utf-8")


def words(page):
    body = page.partition("<body>")[2].partition("<dialog")[0]
    return " ".join(re.sub(r"<[^>]+>", " ", body).split())


def trials(page):
    packed = re.findall(r'id="data-at\w+">([^<]+)<', page)
    cases = [json.loads(gzip.decompress(b64decode(case))) for case in packed]
    return [trial for case in cases for repeat in case["repeats"] for trial in repeat["trials"]]


def record(author, *cases, **fields):
    history.record(Store(author.root / ".skill-evals"), evaluate(*cases, **fields))


def test_it_spends_nothing_and_is_written_into_the_state_folder(author):
    author.skill([{**TASK, "checks": [{"answer_contains": "Avast"}]}], body="word Ahoy " * 40)
    author.write("skills/greeter/references/ranks.md", "x" * 2000)
    author.run()
    seen = len(author.model.requests)

    shown = words(report(author))

    assert len(author.model.requests) == seen
    assert (author.root / ".skill-evals/report.html").is_file()
    assert "The body or the eval" in shown
    assert "Context, estimated 14 tokens listed +101 once loaded +500 in references" in shown


def test_it_shows_the_verdict_patterns_outliers_triggers_and_history(author):
    record(author, task("a", "ff ff ff", "ff ff ff"), version="v1")
    record(author, task("a", "pp"), version="v2", partial=True)
    slow = having(task("a", "ppfpf ppfpf ppfff", "fpfpp fpfpp fpfpp"), seconds=[5, 5, 90])
    record(author, slow, trigger("t", True, "ssy"), trigger("u", False, "ddd"), version="v3")

    shown = words(report(author))

    for expected in (
        "check 0 passes only with the skill",
        "check 1 always passes",
        "check 2 always fails",
        "check 3 flips between repeats",
        "check 4 passes only without it",
        "a took 90 s in one trial with the skill, and usually takes 5.0 s",
        "Cost a trial unknown unknown without",
        "Recall 0/1",
        "paging loaded first in 2",
        "tried and could not: permission denied",
        "Gate failed",
    ):
        assert expected in shown
    assert re.findall(r"\b\d v\d\b", shown) == ["3 v3", "2 v2", "1 v1"]


def test_an_incomplete_result_shows_no_lift_and_hides_no_trial(author):
    record(author, task("a", "p E M", "f ? T"))

    page = report(author)

    assert "incomplete" in words(page)
    assert "95% interval:" not in words(page)
    assert "1 passed, 1 unknown, 1 not run" in page
    assert "An error, which is not scored: the agent crashed" in trials(page)[2]["warnings"]


@pytest.mark.parametrize(("cost", "tick"), [(0.00002, "$0.00001"), (0.04, "$0.02"), (40, "$20")])
def test_the_cost_axis_fits_any_price(author, cost, tick):
    record(author, having(having(task("a", "p", "f"), cost=[cost]), "without_skill", cost=[cost]))

    assert f">{tick}</text>" in report(author)


def test_skills_and_targets_can_be_chosen(author):
    record(author, task("a", "p", "f"))
    record(author, task("a", "p", "f"), target="codex")
    record(author, task("a", "p", "f"), skill="paging")

    assert "of 3 evaluations" in words(report(author))
    assert "of 2 evaluations" in words(report(author, "--target", "claude"))
    assert "of 1 evaluation " in words(report(author, "skills/triage", "--target", "codex"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["skills/other"], "there are results for skills/triage"),
        (["--target", "pi"], "there are results on claude:sonnet"),
        (["-o", "skills/greeter/report.html"], "would become part of the skill"),
        (["-o", "skill-evals.yaml/report.html"], "cannot write"),
    ],
)
def test_a_mistake_is_named(author, arguments, message):
    assert "run `skill-evals run` first" in author.cli("report").stderr
    author.skill([TASK])
    record(author, task("a", "p", "f"))

    result = author.cli("report", *arguments)

    assert result.exit_code == 2
    assert message in result.stderr


def test_what_is_too_large_or_gone_is_said_to_be(author, monkeypatch):
    monkeypatch.setattr(trial_data, "MOST_TEXT", 6000)
    monkeypatch.setattr(trial_data, "LARGEST_IMAGE", 100)
    files = [WriteFile(f"{number:02}.txt", f"{number} " * 900) for number in range(12)]
    author.model.script = steps(WriteFile("big.png", "\0" * 200), *files, Say("Ahoy " * 9000))
    author.skill([TASK])
    author.run()
    store = Store(author.root / ".skill-evals")
    store.blob_path(store.put_blob(files[0].text.encode())).unlink()

    trial, _ = trials(report(author))

    assert len(json.dumps(trial)) < 12_000
    assert "characters left out" in trial["answer"]
    assert [step["kind"] for step in trial["steps"]].count("gap") == 1
    assert (trial["steps"][0]["kind"], trial["steps"][-1]["kind"]) == ("user", "assistant")
    remarks = {file["path"]: file["remark"] for file in trial["files"]}
    assert "pruned" in remarks["00.txt"]
    assert remarks["01.txt"] == "1,600 more bytes are left out."
    assert "image is left out" in remarks["big.png"]

    for blob in (store.root / "blobs").rglob("*"):
        if blob.is_file():
            blob.unlink()
    trial, _ = trials(report(author))
    assert "pruned" in trial["gone"]
    assert trial["grades"][0]["passed"]


def test_dependencies_take_one_line_and_a_file_saved_outside_is_shown(author):
    install = "mkdir -p node_modules/a && cd node_modules/a && touch $(seq 60)"
    save = "echo sound > /tmp/audit.md"
    author.model.script = steps(Shell(install), Shell(save), Say("It is in /tmp/audit.md"))
    author.skill([TASK])
    author.run()
    show = ("show", "ada", "--arm", "with")

    trial, _ = trials(report(author))

    line = "node_modules/ (dependencies): 60 files added"
    assert trial["folders"] == [line]
    assert [(file["path"], file["text"]) for file in trial["files"]] == [
        ("/tmp/audit.md", "sound\n")
    ]
    assert f"files\n  added /tmp/audit.md\n  {line}\n" in author.cli(*show).stdout
    assert author.cli(*show, "--file", "/tmp/audit.md").stdout == "sound\n"


@pytest.mark.parametrize("command", ["report", "diagnose"])
def test_a_result_is_not_passed_off_as_that_of_an_edited_skill(author, command):
    author.skill([TASK])
    author.run()
    assert "edited" not in author.cli(command).stderr
    author.skill(body="Say nothing special.")
    assert "warning: greeter has been edited since its result" in author.cli(command).stderr


@pytest.mark.parametrize(
    "cases",
    [
        [TASK | {"checks": [{"answer_contains": "Avast"}]}],
        [TASK | {"prompt": "Greet Bo"}],
        [TASK, TASK | {"name": "bo"}],
    ],
)
def test_a_result_is_stale_after_an_edit_to_its_evals(author, cases):
    author.skill([TASK])
    author.run()

    author.skill(cases)

    assert "The evals have been edited since this result" in words(report(author))


def test_the_whole_verdict_stays_after_a_run_of_some_cases_until_something_is_edited(author):
    def shown():
        return words(report(author))

    hard = {"name": "hard", "prompt": "Greet Bo", "checks": [{"answer_contains": "Avast"}]}
    author.skill([TASK, hard])
    author.run()
    whole = shown()

    author.run("--case", TASK["name"])
    assert shown() == whole and "Greet Bo" in whole
    assert "eval-hard" in author.cli("feedback", "export", "--shape", "map").stdout
    assert "is shown with all its cases" in author.cli("report").stderr

    author.skill([TASK, {**hard, "checks": [{"answer_contains": "Ahoy"}]}])
    author.run("--case", "hard")
    assert "only some of the suite" in shown() and "Avast" not in shown()

    author.run()
    author.skill([TASK, hard], body="Say nothing special.")
    author.run("--case", TASK["name"])
    assert "only some of the suite" in shown() and "Greet Bo" not in shown()


def test_a_run_of_some_cases_is_not_drawn_as_a_change_in_the_lift(author):
    record(author, task("a", "p p", "f f"), task("b", "f f", "f f"))
    record(author, task("b", "f f", "f f"), partial=True)
    assert "The lift of each version" not in report(author)
    record(author, task("a", "p p", "f f"), task("b", "p p", "f f"), version="v2")
    assert "The lift of each version" in report(author)
