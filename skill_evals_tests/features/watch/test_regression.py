import pytest

from skill_evals.features.watch.regression import classify, suspect
from skill_evals_tests.verdicts.made_up import having, measure, task, tasks, trigger

STEADY = tasks(4, "p p p", "f f f")
ACCEPTED = measure(*STEADY, task("x", "p p p", "f f f"))
BROKEN = measure(*STEADY, task("x", "f f f", "f f f"), sample="2")


def fresh(*cases):
    return measure(*cases, sample="3")


def test_a_quiet_night_asks_for_nothing():
    wobbly = measure(*STEADY, task("x", "p f p", "f f f"), sample="2")
    assert suspect(ACCEPTED, wobbly, 200) is None
    assert classify(ACCEPTED, wobbly, None, 200).status == "unchanged"


@pytest.mark.parametrize("fleet", [1, 200, 5000])
def test_a_broken_case_is_confirmed_on_fresh_trials_of_that_case_alone(fleet):
    asked = suspect(ACCEPTED, BROKEN, fleet)
    assert (asked.cases, asked.arms) == (("x",), ("with_skill",))
    found = classify(ACCEPTED, BROKEN, fresh(task("x", "f " * asked.runs)), fleet)
    assert (found.status, [case.case for case in found.cases]) == ("regressed", ["x"])


def test_bad_luck_is_cleared():
    runs = suspect(ACCEPTED, BROKEN, 200).runs
    assert classify(ACCEPTED, BROKEN, fresh(task("x", "p f " * runs)), 200).status == "unchanged"


@pytest.mark.parametrize("trials", ["f f f", "f " * 40 + "E"])
def test_a_short_or_broken_sample_neither_confirms_nor_clears(trials):
    assert classify(ACCEPTED, BROKEN, fresh(task("x", trials)), 200).status == "suspected"
    assert classify(ACCEPTED, BROKEN, None, 200).status == "suspected"


def test_an_outage_is_not_a_regression():
    outage = measure(*STEADY, task("x", "E E E", "E E E"), sample="2")
    assert suspect(ACCEPTED, outage, 200) is None
    assert classify(ACCEPTED, outage, None, 200).status == "incomplete"


def test_a_whole_suite_that_sinks_is_a_regression():
    new = measure(*tasks(5, "p f p", "f f f"), sample="2")
    accepted = measure(*tasks(5, "p p p", "f f f"))
    asked = suspect(accepted, new, 200)
    found = classify(accepted, new, fresh(*tasks(5, "p f " * (asked.runs // 2))), 200)
    assert (found.status, found.suites) == ("regressed", ("task",))
    assert len(found.cases) == 5


def test_a_trigger_that_stops_loading_is_a_regression():
    accepted, new = (
        measure(trigger("t", True, "yyy")),
        measure(trigger("t", True, "nnn"), sample="2"),
    )
    confirming = fresh(trigger("t", True, "n" * suspect(accepted, new, 1).runs))
    assert classify(accepted, new, confirming, 1).status == "regressed"


def test_a_mended_case_is_an_improvement():
    confirming = fresh(task("x", "p " * suspect(BROKEN, ACCEPTED, 200).runs))
    assert classify(BROKEN, ACCEPTED, confirming, 200).status == "improved"


def test_the_model_has_caught_up_unless_the_skill_still_saves():
    accepted, new = measure(*STEADY), measure(*tasks(4, "p p p", "p p p"), sample="2")
    asked = suspect(accepted, new, 200)
    assert (len(asked.cases), asked.arms) == (4, ("with_skill", "without_skill"))
    level = tasks(4, "p " * asked.runs, "p " * asked.runs)
    cheaper = [having(having(c, cost=[1] * 9), "without_skill", cost=[2] * 9) for c in level]
    lucky = tasks(4, "p " * asked.runs, "f " + "p " * (asked.runs - 1))
    assert classify(accepted, new, fresh(*level), 200).status == "caught_up"
    assert classify(accepted, new, fresh(*cheaper), 200).status == "unchanged"
    assert classify(accepted, new, fresh(*lucky), 200).status == "unchanged"
    assert suspect(new, fresh(*level), 200) is None
