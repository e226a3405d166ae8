"""A service's calls, and those that it had no answer for, in everything that shows a trial."""

import json
from pathlib import Path

import pytest

from skill_evals_tests.author import TASK
from skill_evals_tests.reports.html.test_report import report, trials, words
from skill_evals_tests.scripted import Say, Shell, steps

pytestmark = pytest.mark.needs("bwrap")


def test_a_call_with_no_answer_is_shown_as_open_and_blamed_on_the_eval(author):
    author.configure(runs=1)
    author.skill([TASK | {"services": {"gh": {"command": {"pr list": "12  Fix the login"}}}}])
    author.model.script = steps(Shell("gh pr list; gh pr view 3"), Say("I could not look."))
    ran = author.cli("run", "--junit", "out.xml").stdout
    page = report(author)
    trial = trials(page)[0]
    shown = author.cli("show", trial["id"]).stdout
    [diagnosed] = json.loads(author.cli("diagnose", "--json").stdout)["evaluations"]
    exported = Path(author.cli("export", "--format", "atif").stdout.strip())
    calls = json.loads(next(exported.rglob("*.json")).read_text())["extra"]["service_calls"]

    assert "open 1 1" in " ".join(ran.split()) and "look at the body" not in ran
    assert "gaps in a service" in Path("out.xml").read_text()
    assert "gh ← pr list  → 12  Fix the login" in shown
    assert "no answer; add: " in shown and "pr view" in shown.partition("no answer; add: ")[2]
    received = [step for step in trial["steps"] if step["label"] == "The service gh received"]
    assert [step["failure"] for step in received] == ["", "no answer"]
    assert trial["open"] and 'title="1 open"' in page and "Fix the eval" in words(page)
    assert [one["bucket"] for one in diagnosed["diagnoses"]] == ["eval"]
    assert [call["request"] for call in calls] == ["pr list", "pr view 3"]
