"""`skill-evals snapshot`."""

import json
from itertools import count

import pytest
import yaml
from msgspec.structs import replace

from skill_evals.runner import measuring
from skill_evals_tests.author import BODY, POSITIVE, TASK, greeter
from skill_evals_tests.scripted import Fail, ReadFile, Reply, Say

SUMMARY = "It loaded the skill: and said\n# Ahoy."


def narrator(request):
    return Reply({"summary": SUMMARY}) if request.schema else greeter(request)


def check(author, *arguments):
    result = author.cli("snapshot", "--check", "--json", *arguments)
    return result.exit_code, json.loads(result.stdout)["evaluations"][0]


@pytest.fixture
def saved(author):
    author.configure(targets=["api"], runs=3)
    author.model.script = narrator
    folder = author.skill([TASK, POSITIVE])
    assert author.cli("snapshot").exit_code == 0
    [path] = folder.glob("__snapshots__/*.yaml")
    return path


def test_a_snapshot_is_small_stable_and_no_part_of_the_skill(author, saved):
    text, seen = saved.read_text(), len(author.model.requests)
    found = yaml.safe_load(text)
    ada = found["cases"]["ada"]
    assert found["score"] == {"with_skill": 1, "without_skill": 0}
    assert (ada["skills"], len(ada["tools"]), ada["summary"]) == (["greeter"], 1, SUMMARY)
    assert (len(ada["tokens"]), len(ada["seconds"])) == (3, 3)
    assert len(text) < 1500

    author.cli("snapshot")
    assert saved.read_text() == text
    ran = author.run()
    assert ran.evaluation["version"].startswith(found["version"])
    assert (check(author)[0], len(author.model.requests), ran.stderr) == (0, seen, "")


def test_a_snapshot_in_the_evals_folder_is_not_read_as_cases(author):
    folder = author.skill()
    author.write(folder / "evals/EVAL.yaml", yaml.safe_dump({"cases": [TASK]}))
    before = author.cli("list", "--json").stdout
    assert "evals/__snapshots__/api" in author.cli("snapshot", "--no-summaries").stdout
    assert author.cli("list", "--json").stdout == before
    assert not any(request.schema for request in author.model.requests)


def test_a_broken_case_fails_the_check_even_with_no_store(author, saved, monkeypatch, tmp_path):
    monkeypatch.setenv("SKILL_EVALS_HOME", str(tmp_path / "elsewhere"))
    saved.write_bytes(b"\xef\xbb\xbf" + saved.read_bytes().replace(b"\n", b"\r\n"))
    text = saved.read_bytes()
    author.skill([{**TASK, "name": "renamed"}, POSITIVE], body="Say nothing special.")
    status, found = check(author)
    assert (status, found["reasons"]) == (1, ["task renamed got worse: 100% to 0%"])
    assert "worse than its snapshot" in author.cli("snapshot", "--check").stdout
    assert saved.read_bytes() == text


def test_one_unlucky_repeat_is_noise(author, saved):
    answers = count()
    author.model.script = lambda r: Say("Hi") if r.step and not next(answers) else narrator(r)
    author.skill(body=f"{BODY} Be brief.")
    status, found = check(author)
    assert (status, found["improved"]) == (0, False)
    assert found["cases"][0]["after"] == pytest.approx(2 / 3)


def test_a_mended_case_is_an_improvement(author, saved):
    author.skill(body="Say nothing special.")
    author.cli("snapshot")
    author.skill()
    status, found = check(author)
    assert (status, found["improved"]) == (0, True)


def test_far_more_tokens_fail_the_check_and_a_new_tool_is_named(author, saved):
    author.model.script = lambda r: ReadFile("x.txt") if 0 < r.step < 4 else narrator(r)
    author.skill(body=f"{BODY} Look around first.")
    status, found = check(author)
    assert status == 1
    assert "more tokens" in found["reasons"][0]
    assert found["notes"][0].startswith("ada now uses ")


def test_a_case_that_the_snapshot_lacks_does_not_pass_unseen(author, saved):
    author.skill([{**TASK, "prompt": "Greet Bob"}, POSITIVE])
    status, found = check(author)
    assert (status, found["reasons"]) == (4, ["the snapshot lacks ada: write it again"])


def test_a_check_that_became_required_is_no_regression(author, saved):
    rank = {"answer_contains": "Captain"}
    author.skill([TASK | {"checks": [*TASK["checks"], rank]}])
    author.cli("snapshot")
    author.skill([TASK | {"checks": [*TASK["checks"], rank | {"required": True}]}])
    status, found = check(author)
    assert (status, found["reasons"]) == (0, [])


def test_the_check_does_not_pass_where_a_leak_may_be_masked(author, saved, monkeypatch):
    read = measuring.trial_result
    monkeypatch.setattr(measuring, "trial_result", lambda one: replace(read(one), masked=True))
    status, found = check(author)
    assert status == 3 and "masked" in found["reasons"][0]


def test_an_incomplete_result_neither_passes_nor_replaces_the_snapshot(author, saved):
    text = saved.read_text()
    author.skill(body="Say nothing special.")
    assert check(author, "--max-trials", 1)[0] == 3
    author.model.script = lambda request: Fail(401)
    assert author.cli("snapshot").exit_code == 3
    assert saved.read_text() == text


def test_a_missing_or_damaged_snapshot_is_named_before_anything_is_spent(author, saved):
    text, seen = saved.read_text(), len(author.model.requests)
    author.skill(body="Say nothing special.")
    for damaged in ("", f"<<<<<<< HEAD\n{text}", text.replace("pass, pass, pass", "pass"), None):
        saved.unlink() if damaged is None else saved.write_text(damaged)
        result = author.cli("snapshot", "--check")
        assert (result.exit_code, len(author.model.requests)) == (2, seen)
        assert saved.name in result.stderr and "skill-evals snapshot" in result.stderr


def test_drawing_a_case_again_does_not_pass_a_check_that_failed(author, saved):
    author.skill(body=f"{BODY} Be brief.")
    author.model.script = lambda request: Say("Hello")
    assert check(author)[0] == 1
    author.model.script = narrator
    author.run("--fresh", "--case", "ada")
    status, found = check(author)
    assert status == 4
    assert "an earlier sample of this version was worse" in found["reasons"][-1]
    assert check(author, "--runs", 12, "--case", "ada")[0] == 0
