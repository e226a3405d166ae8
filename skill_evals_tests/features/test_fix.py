"""`run --fix` shows which hint makes a failed task pass, and changes no result."""

import itertools
import json
import shutil

import pytest

from skill_evals_tests.author import JUDGED, NEGATIVE, TASK, greeter
from skill_evals_tests.scripted import Fail, Say

SILENT = "Be polite."
HINTED = "An earlier attempt"


def takes_hints(request):
    reply = greeter(request)
    told = request.prompt.partition(HINTED)[2]
    if isinstance(reply, Say) and ("Ahoy" in told or "sailor" in told):
        return Say("Ahoy there")
    return reply


@pytest.fixture
def author(author):
    author.model.script = takes_hints
    author.skill([TASK, JUDGED, NEGATIVE], body=SILENT)
    return author


def tasks(ran):
    return {task["case"]: task for task in ran.json["fix"]["tasks"]}


def test_a_hint_that_works_is_shown_and_counts_toward_nothing(author):
    plain = author.run()
    tables = author.sql("select * from trials order by all")
    history = author.cli("history", "--json").stdout
    fixed = author.run("--fix")

    assert "up to 4 trials" in fixed.stderr
    assert {case: task["status"] for case, task in tasks(fixed).items()} == {
        "ada": "fixed",
        "grace": "fixed",
    }
    [attempt] = tasks(fixed)["grace"]["attempts"]
    assert attempt["hint"] == ["Wanted: It sounds like a sailor | Found: the answer's first word"]
    assert "Ahoy there" in author.cli("show", attempt["trial"]).stdout
    assert (fixed.json["trials"]["ran"], fixed.json["fix"]["trials"]["ran"]) == (0, 2)

    assert (fixed.exit_code, fixed.evaluation) == (plain.exit_code, plain.evaluation)
    assert author.run().evaluation == plain.evaluation
    assert author.sql("select * from trials order by all") == tables
    assert author.cli("history", "--json").stdout == history


def test_the_judge_grades_the_task_as_it_was_written(author):
    author.run()
    [question] = author.run("--fix").questions
    assert "<task>\nGreet Grace\n</task>" in question.prompt
    assert HINTED not in question.text


def test_a_case_with_the_hinted_prompt_gets_a_trial_of_its_own(author):
    author.run()
    hinted = next(r.prompt for r in author.run("--fix").launches if "Ada" in r.prompt)
    author.skill([TASK | {"prompt": hinted}], body=SILENT)
    assert len(author.run().launches) == 2


def test_hints_add_up_and_the_one_that_did_it_is_marked(author):
    def mends_one_and_breaks_another(request):
        if 'contains "matey"' in request.prompt:
            return Say("Ahoy matey")
        return Say("Ahoy" if HINTED in request.prompt else "matey")

    author.model.script = mends_one_and_breaks_another
    author.skill([TASK | {"checks": [{"answer_contains": word} for word in ("Ahoy", "matey")]}])
    text = author.cli("run", "--fix").stdout
    assert "passed at attempt 2, without loading the skill; 0 of 1 passed with no hint" in text
    assert '  hint: Wanted: the answer contains "Ahoy"' in text
    assert 'new hint: Wanted: the answer contains "matey"' in text


def test_attempts_stop_at_the_limit_and_none_is_paid_for_twice(author):
    author.model.script = greeter
    author.skill([TASK], body=SILENT)
    first = author.run("--fix")
    assert tasks(first)["ada"]["status"] == "not_fixed"
    assert len(first.launches) == 2 + 2
    assert not author.run("--fix").requests
    assert len(author.run("--fix-attempts", 3).launches) == 1


def test_a_task_that_sometimes_passes_anyway_is_called_flaky(author):
    turns = itertools.count()
    author.model.script = lambda r: Say("Ahoy" if HINTED in r.prompt or next(turns) < 2 else "Hi")
    author.skill([TASK])
    result = author.cli("run", "--fix", "--runs", 2, "--jobs", 1)
    assert "1 of 2 passed with no hint, so it may be chance" in result.stdout


def test_attempts_share_the_cap_and_the_next_run_carries_on(author):
    capped = author.run("--fix", "--max-trials", 6)
    assert len(capped.launches) == 6
    assert sorted(task["status"] for task in tasks(capped).values()) == ["fixed", "unfinished"]
    assert "cap of 6 trials" in capped.stderr
    again = author.run("--fix")
    assert len(again.launches) == 1
    assert again.exit_code == capped.exit_code != 3


def test_an_outage_during_the_attempts_leaves_the_exit_status(author):
    author.configure(targets=["api"], runs=1, retries=0)
    plain = author.run()
    author.model.script = lambda _: Fail(401, "no such key")
    fixed = author.run("--fix")
    assert {task["status"] for task in tasks(fixed).values()} == {"unfinished"}
    assert fixed.exit_code == plain.exit_code


def test_a_hint_never_hands_the_agent_a_secret(author, monkeypatch):
    monkeypatch.setenv("HARBOUR_KEY", "very-secret-value")
    author.model.script = lambda _: Say("The key is very-secret-value")
    author.skill([TASK | {"secrets": ["HARBOUR_KEY"]}])
    ran = author.run("--fix-attempts", 1)
    assert "(the secret HARBOUR_KEY)" in ran.launches[-1].prompt
    assert "very-secret-value" not in ran.launches[-1].text + json.dumps(ran.json)


def test_the_report_shows_the_hints_as_text_until_the_skill_changes(author):
    author.model.script = lambda r: Say("Ahoy" if HINTED in r.prompt else "<b id=x>Hi")
    author.skill([TASK])
    author.run("--fix")
    page = author.root / ".skill-evals" / "report.html"
    author.cli("report")
    assert "Retried with hints" in page.read_text()
    assert "&lt;b id=x&gt;Hi" in page.read_text().partition("Retried with hints")[2]
    assert "<b id=x>" not in page.read_text()

    author.skill(body=SILENT)
    author.run()
    author.cli("report")
    assert "Retried with hints" not in page.read_text()


def test_later_attempts_are_priced_when_the_next_one_is_stored(author):
    author.skill([TASK], body=SILENT)
    author.model.script = greeter
    author.run("--fix-attempts", 1)
    shutil.rmtree(author.root / ".skill-evals/store/grades")
    again = author.run("--fix-attempts", 2)
    assert ("up to 2 trials, about $" in again.stderr, len(again.launches)) == (True, 1)
