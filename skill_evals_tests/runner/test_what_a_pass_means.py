"""A pass against a baseline rests on evidence, and says what it does not cover."""

import pytest

from skill_evals.verdicts.evaluation import waived
from skill_evals_tests.author import BODY, POSITIVE, TASK
from skill_evals_tests.git import commit
from skill_evals_tests.verdicts.made_up import evaluate, measure, task, tasks

NEVER, ALWAYS = tasks(3, "f f f", "f f f"), tasks(3, "p p p", "f f f")


def against(before, after, **more):
    return evaluate(*after, version="v2", baseline=measure(*before), **more)


def test_where_no_check_passes_on_either_side_nothing_is_ruled_out():
    found = against(NEVER, NEVER)
    assert (found.exit_status, found.undecided) == (3, ())
    assert "no loss can show" in found.gate.reasons[0].text
    assert against(NEVER, ALWAYS).gate.passed
    one_hard = [*ALWAYS, task("hard", "f f f", "f f f")]
    assert against(one_hard, one_hard).gate.passed


def test_refusals_that_came_with_the_change_are_not_put_down_to_the_case_or_to_chance():
    refused = [*ALWAYS, task("new", "R R R", "f f f")]
    found = against([*ALWAYS, task("new", "p p p")], refused)
    assert found.gate.reasons[0].text.endswith("the baseline has none, so look at the change")
    assert [case.case for case in found.comparison.named("unsettled")] == ["new"]
    as_before = against(refused, refused)
    assert as_before.gate.reasons[0].text.endswith("`known_issue` in a change of its own")
    assert as_before.comparison.named("unsettled") == ()
    [alone] = evaluate(*tasks(3, "R R R", "f f f")).gate.reasons
    assert alone.text.endswith("the control has none, so look at the skill")


def test_nothing_is_waived_in_a_gate_that_fails_or_that_the_defaults_pass():
    assert waived(against(ALWAYS, NEVER)) == waived(against(ALWAYS, ALWAYS)) == ()


@pytest.mark.needs("git")
def test_a_pass_by_looser_rules_or_on_some_cases_says_so_wherever_it_is_shown(author):
    author.skill([TASK, POSITIVE])
    commit(author.root)
    author.skill(body="Say nothing special.")
    author.configure(targets=["api"], runs=3, gate={"no_regression": False})
    ran = author.run("--baseline", "HEAD", "--case", "ada", "--markdown", "m.md")
    assert ran.exit_code == 0
    assert ran.evaluation["waived"][0] == "task ada got worse: 100% to 0%"
    summary = (author.root / "m.md").read_text()
    assert "| ✅ passed, on some cases only, by a looser `gate:` |" in summary
    assert "passed only because `gate:` is looser than the default: task ada" in summary
    author.cli("report")
    assert "passed only because" in (author.root / ".skill-evals/report.html").read_text()
    author.configure(targets=["api"], runs=3)
    assert author.run("--baseline", "HEAD", "--case", "ada").exit_code == 1
    assert author.cli("history").stdout.splitlines()[2].endswith("failed")


@pytest.mark.needs("git")
def test_a_change_that_no_case_reaches_or_that_is_not_the_skills_own_is_named(author):
    author.skill([POSITIVE])
    author.skill(name="cook")
    author.configure(targets=["api"], runs=1, siblings=True)
    commit(author.root)
    author.skill(body="Say nothing special.")
    [note] = author.run("--baseline", "HEAD").evaluation["notes"]
    assert note.startswith("no case reaches what has changed")
    author.skill(body=BODY)
    author.skill(name="cook", description="Cooks.")
    [note] = author.run("--baseline", "HEAD").evaluation["notes"]
    assert note.startswith("the skill's own files are the baseline's")


@pytest.mark.needs("git")
def test_run_announces_the_same_most_as_plan(author):
    author.skill([TASK])
    author.configure(targets=["api"])
    commit(author.root)
    author.run()
    author.skill(body="Say nothing special.")
    planned = author.cli("plan", "--baseline", "HEAD").stdout
    [most] = [line for line in planned.splitlines() if line.startswith("in all, at most")]
    assert most in author.run("--baseline", "HEAD").stderr
