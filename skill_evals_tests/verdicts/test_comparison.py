import pytest
from msgspec.structs import replace

from skill_evals.settings import GateRules
from skill_evals.traces.faults import Need
from skill_evals.verdicts.evaluation import decide, raised_repeats
from skill_evals.verdicts.statistics import chance_of_fall, chance_of_overall_fall
from skill_evals_tests.verdicts.made_up import (
    evaluate,
    having,
    marking,
    measure,
    task,
    tasks,
    trigger,
)


def after_edit(before, after, **fields):
    return evaluate(*after, version="v2", baseline=measure(*before), **fields)


def named(evaluation, change):
    return [case.case for case in evaluation.comparison.named(change)]


def test_one_failure_in_three_is_neither_a_regression_nor_a_pass():
    found = after_edit([task("a", "p p p")], [task("a", "p p f", "p p f")])
    assert (found.exit_status, named(found, "worse")) == (4, [])
    assert "add more tasks" in found.gate.reasons[0].text


def test_a_broken_case_is_named_among_steady_ones_and_so_is_a_mended_one():
    steady = tasks(20, "p p p", "f f f")
    found = after_edit(
        [*steady, task("broken", "p p p"), task("mended", "f f f")],
        [*steady, task("broken", "f f f", "f f f"), task("mended", "p p p", "f f f")],
    )
    assert (named(found, "worse"), named(found, "better")) == (["broken"], ["mended"])
    assert found.exit_status == 1


def test_a_suite_can_get_worse_though_no_case_does_beyond_chance():
    found = after_edit(tasks(10, "p p p"), tasks(10, "p p f", "f f f"))
    assert (found.comparison.tasks, named(found, "worse"), found.exit_status) == ("worse", [], 1)


def test_a_trigger_that_stopped_loading_fails_though_recall_is_enough():
    steady = [trigger(name, True, "yyy") for name in "abcdefghi"]
    found = after_edit([*steady, trigger("z", True, "yyy")], [*steady, trigger("z", True, "nnn")])
    assert [reason.text for reason in found.gate.reasons] == ["trigger z got worse: 100% to 0%"]


def test_one_repeat_cannot_clear_a_case_that_fell():
    assert after_edit([task("a", "p")], [task("a", "f", "f")]).exit_status == 4


def test_cases_match_by_content_and_on_the_checks_that_both_have():
    renamed = replace(task("a", "pff pff pff", "fff fff fff"), id="renamed")
    found = after_edit([task("a", "p p p")], [task("new", "f f f", "f f f"), renamed])
    [case] = found.comparison.cases
    assert (case.case, case.before, case.after) == ("renamed", 1, 1)
    assert found.comparison.unmatched == ("new",)


def test_making_a_check_required_or_not_is_no_change_in_the_skill():
    plain = task("a", "ppf ppf ppf", "fff fff fff")
    strict = marking(plain, 2, required=True)
    for before, after in ((plain, strict), (strict, plain)):
        [case] = after_edit([before], [after]).comparison.cases
        assert (case.before, case.change) == (case.after, "unchanged")


def test_shared_trials_are_not_evidence_twice():
    longer = task("a", "p p p f f f", "f f f")
    [case] = evaluate(longer, baseline=measure(task("a", "p p p"))).comparison.cases
    assert (case.before, case.after) == (1, 0)
    assert evaluate(longer, baseline=measure(longer)).gate.passed


@pytest.mark.parametrize("before", ["p p E", "M M M", "p p ?"])
def test_a_baseline_with_gaps_passes_nothing(before):
    assert after_edit([task("a", before)], [task("a", "p p p", "f f f")]).exit_status == 3


def test_a_baseline_with_no_task_in_common_is_no_free_pass():
    assert after_edit([task("old", "p p p")], [task("new", "p p p", "p p p")]).exit_status == 4


def test_a_skill_that_always_hurt_still_fails():
    cases = tasks(3, "f f f", "p p p")
    assert after_edit(cases, cases).exit_status == 1


def test_chances_are_those_of_dealing_the_scores_out_anew():
    broken = [1, 1, 1], [0, 0, 0]
    assert chance_of_fall(broken, [broken]) == pytest.approx(1 / 20 / 2)
    assert chance_of_overall_fall([broken, broken]) == pytest.approx(1 / 400 / 2)


def test_hundreds_of_repeats_can_be_compared():
    before, after = "ppp ppf pff " * 100, "ppf pff fff " * 100
    assert named(after_edit([task("a", before)], [task("a", after, after)]), "worse") == ["a"]


def test_cases_that_the_change_cannot_reach_hide_no_loss_in_those_that_it_does():
    before, after = (measure(*tasks(30, "p p p", "f f f"), version=v) for v in ("v1", "v2"))
    fallen = measure(*tasks(3, "p p f", "f f f"), version="v2").cases
    found = decide(replace(after, cases=(*fallen, *before.cases[3:])), GateRules(), before)
    assert (found.exit_status, found.undecided) == (4, ("case0", "case1", "case2"))
    assert found.comparison.change.estimate == pytest.approx(-1 / 3)


def test_a_broken_case_among_flaky_ones_gets_more_repeats_by_itself():
    before = measure(*tasks(30, "p f f"), task("broken", "p p p"), max_runs=20)
    after = [*tasks(30, "p p f", "f f f"), task("broken", "f f f", "f f f")]
    found = evaluate(*after, version="v2", baseline=before)
    assert (found.exit_status, raised_repeats(found)) == (4, {"broken": 4})


@pytest.mark.parametrize(("word", "status"), [("f f f", 3), ("p p p", 0)])
def test_a_baseline_that_fails_for_lack_of_a_program_rules_out_no_loss(word, status):
    lacking = having(task("a", word, "f f f"), missing=[(Need("program", "soffice"),)] * 3)
    cases = [lacking, *tasks(3, "p p p", "f f f")]
    found = after_edit(cases, cases)
    assert found.exit_status == status
    assert all("program soffice" in reason.text for reason in found.gate.reasons)
