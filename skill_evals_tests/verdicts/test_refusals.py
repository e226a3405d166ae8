"""A refusal is counted for the skill and against it, and what both agree on stands."""

import json

import pytest

from skill_evals.features.watch.regression import classify, loss_ruled_out
from skill_evals_tests.author import TASK, greeter
from skill_evals_tests.scripted import Refuse
from skill_evals_tests.verdicts.made_up import evaluate, having, measure, task, tasks, trigger

HELPS = tasks(5, "p p p", "f f f")


def test_a_case_refused_in_both_arms_leaves_the_others_their_verdict():
    found = evaluate(*HELPS, task("flagged", "R R R", "R R R"))
    assert (found.verdict, found.exit_status) == ("helps", 0)
    assert (found.with_skill.outcomes.refused, found.with_skill.outcomes.passed) == (3, 15)
    at_worst = evaluate(*HELPS, task("flagged", "f f f", "p p p"))
    assert found.lift.low == at_worst.lift.low


@pytest.mark.parametrize(
    "cases",
    [
        tasks(3, "R R R", "f f f"),
        tasks(3, "p R R", "p p p"),
        tasks(3, "p p p", "R R R"),
        tasks(3, "p p p", "r r r"),
        tasks(3, "pr pr pr", "pf pf pf"),
        [trigger("case0", False, "RRR")],
    ],
)
def test_a_result_that_rests_on_refusals_is_incomplete_and_names_the_cases(cases):
    found = evaluate(*cases)
    assert (found.verdict, found.lift, found.exit_status) == ("incomplete", None, 3)
    assert "case0" in found.gate.reasons[0].text


def test_refusals_excuse_no_failure_that_holds_without_them():
    found = evaluate(*tasks(5, "f f f", "p p p"), task("flagged", "R R R", "p p p"))
    assert (found.verdict, found.exit_status) == ("hurts", 1)
    assert evaluate(trigger("a", True, "nnR")).exit_status == 1
    assert evaluate(trigger("a", True, "yyR")).exit_status == 0


def test_a_refusal_is_no_pass_and_no_saving():
    case = having(task("a", "p R R", "p p p"), cost=[0.1] * 3)
    found = evaluate(having(case, "without_skill", cost=[1.0] * 3))
    assert (found.with_skill.score, found.savings) == (pytest.approx(1 / 3), ())


def test_an_edit_that_makes_the_model_refuse_does_not_pass_against_a_baseline():
    before = measure(*HELPS, task("new", "p p p"))
    found = evaluate(*HELPS, task("new", "R R R", "f f f"), version="v2", baseline=before)
    assert (found.verdict, found.exit_status, found.comparison.named("worse")) == ("helps", 3, ())
    many = tasks(10, "p p p", "f f f")
    before = measure(*many, task("new", "p p p"))
    assert evaluate(*many, task("new", "p p R", "f f f"), version="v2", baseline=before).gate.passed


def test_a_task_that_the_baseline_always_had_refused_may_have_been_broken():
    before = measure(*HELPS, task("new", "R R R"))
    found = evaluate(*HELPS, task("new", "f f f", "f f f"), version="v2", baseline=before)
    assert (found.exit_status, "in new" in found.gate.reasons[0].text) == (3, True)


def test_the_watch_sees_past_a_flagged_case_and_calls_no_refusal_a_regression():
    def finding(word):
        cases = [task("flagged", "R R R", "R R R"), task("a", "p p p", "f f f")]
        new = measure(cases[0], task("a", f"{word} " * 3, "f f f"), sample="2")
        fresh = measure(task("a", f"{word} " * 30, "f f f"), sample="3")
        return classify(measure(*cases), new, fresh, 1).status

    assert [finding(word) for word in "pfR"] == ["unchanged", "regressed", "incomplete"]


def test_the_watch_says_what_loss_it_could_have_missed():
    accepted = measure(*HELPS)
    assert loss_ruled_out(accepted, accepted) is None
    assert loss_ruled_out(accepted, measure(*HELPS, sample="2")) == pytest.approx(0.16, abs=0.01)


def test_a_flagged_case_is_named_in_the_result_the_tables_and_a_snapshot(author):
    def flags_bob(request):
        return Refuse() if "Bob" in request.prompt else greeter(request)

    author.configure(targets=["api"], runs=3)
    author.model.script = flags_bob
    others = [{**TASK, "name": f"c{n}", "prompt": f"Greet person {n}"} for n in range(4)]
    folder = author.skill([*others, {**TASK, "name": "bob", "prompt": "Greet Bob"}])
    ran = author.run()
    assert (ran.exit_code, ran.evaluation["refused"]) == (0, ["bob"])
    assert {(t["outcome"], bool(t["refusal"])) for t in ran.trials("bob")} == {("refused", True)}
    assert "the provider refused 3 trials with the skill (bob)" in author.cli("run").stdout
    query = "select count(refusal) as n from current_trials where outcome = 'refused'"
    assert author.sql(query) == [{"n": 6}]

    assert author.cli("snapshot", "--no-summaries").exit_code == 0
    assert "refused: [1, 2, 3]" in next(folder.glob("__snapshots__/*.yaml")).read_text()
    checked = author.cli("snapshot", "--check", "--json")
    [drift] = json.loads(checked.stdout)["evaluations"]
    assert (checked.exit_code, "bob" in drift["reasons"][0]) == (3, True)
    rest = author.cli("snapshot", "--check", "--case", "c*")
    assert rest.exit_code == 0 and "a loss of up to 19 points is not ruled out" in rest.stdout
