import pytest
from msgspec.structs import replace

from skill_evals.reports.notes import next_step
from skill_evals.reports.terminal import render
from skill_evals.verdicts.advice import to_settle, with_overfitting_note
from skill_evals.verdicts.arms import Outcomes
from skill_evals.verdicts.evaluation import exit_status
from skill_evals.verdicts.history import Mark
from skill_evals_tests.verdicts.made_up import evaluate, having, marking, task, tasks, trigger

HELPS = tasks(3, "p p p", "f f f")


def reasons(evaluation):
    return " | ".join(reason.text for reason in evaluation.gate.reasons)


def priced(cases, ours, theirs=(1.0, 1.1, 0.9), quantity="cost"):
    cases = [having(case, **{quantity: ours}) for case in cases]
    return [having(case, "without_skill", **{quantity: theirs}) for case in cases]


def test_a_skill_that_helps_ships():
    found = evaluate(*HELPS)
    assert (found.verdict, found.gate.passed, found.exit_status) == ("helps", True, 0)


def test_a_skill_that_hurts_fails():
    found = evaluate(*tasks(3, "f f f", "p p p"))
    assert (found.verdict, found.exit_status) == ("hurts", 1)


def test_the_order_of_the_arms_does_not_decide_their_roles():
    case = task("a", "ppppf", "ppfff")
    assert evaluate(case).lift.estimate == 0.4
    assert evaluate(replace(case, trials=case.trials[::-1])).lift.estimate == 0.4


def test_one_arm_gives_no_lift_and_no_usage_is_not_zero():
    found = evaluate(task("a", "p p p"))
    assert (found.lift, found.verdict, found.without_skill.score) == (None, None, None)
    assert (found.with_skill.tokens, found.with_skill.cost, found.exit_status) == (None, None, 4)


def test_a_failed_judge_is_counted_and_never_scored():
    found = evaluate(task("a", "p p f f f f ? ?", "f f"))
    assert found.with_skill.outcomes == Outcomes(passed=2, failed=4, errors=2, missing=0)
    assert found.with_skill.score == pytest.approx(1 / 3)
    assert (found.verdict, found.lift, found.exit_status) == ("incomplete", None, 3)


@pytest.mark.parametrize(
    "gap",
    [
        task("x", "p p E", "f f f"),
        task("x", "p p p", "f f M"),
        task("x", "M M M", "M M M"),
        task("x", "", ""),
        trigger("x", False, "nnE"),
        having(task("x", "p p p", "f f f"), model=["old", "new", None]),
    ],
)
def test_any_gap_leaves_the_verdict_incomplete(gap):
    found = evaluate(*HELPS, gap)
    assert (found.verdict, found.exit_status) == ("incomplete", 3)


def test_an_unknown_model_is_not_a_second_one():
    assert evaluate(having(HELPS[0], model=["m", None, "m"])).verdict == "helps"


def test_crashed_triggers_neither_pass_nor_fail():
    found = evaluate(trigger("yes", True, "E"), trigger("no", False, "E"))
    assert (found.counts.errors, found.triggers.accuracy, found.exit_status) == (2, None, 3)


def test_a_skill_that_loops_scores_nothing():
    assert evaluate(*tasks(3, "T T T", "p p p")).verdict == "hurts"
    assert evaluate(task("a", "T T T", "T T T")).with_skill.score == 0
    finished_late = having(task("a", "p ? p", "p p p"), limit=["turns"] * 3)
    assert evaluate(finished_late).verdict == "hurts"


def test_a_failed_required_check_costs_the_whole_trial():
    assert evaluate(marking(task("a", "ppf ppp"), 2, required=True)).with_skill.score == 0.5


@pytest.mark.parametrize("mark", [{"depends_on_arm": True}, {"known_issue": "slow"}])
def test_unscored_checks_move_nothing(mark):
    case = marking(task("a", "pp pp p?", "pf pf pf"), 1, required=True, **mark)
    assert evaluate(case).lift.estimate == 0


def test_a_known_issue_is_not_gated():
    known = [task("k", "f f E", "p p p", known_issue="x"), trigger("t", True, "n", known_issue="x")]
    found = evaluate(*HELPS, *known)
    assert (found.with_skill.score, found.triggers, found.gate.passed) == (1, None, True)


@pytest.mark.parametrize(
    "cases",
    [
        [],
        [task("a", "p p p", "f f f", known_issue="x")],
        [marking(task("a", "p p p"), 0, depends_on_arm=True)],
        [trigger("a", True, "yyy", explicit=True)],
    ],
)
def test_a_suite_with_nothing_to_gate_on_does_not_pass(cases):
    found = evaluate(*cases)
    assert found.exit_status == 4
    assert "nothing to gate on" in reasons(found)


def test_triggers_go_by_majority_and_a_tie_is_wrong_either_way():
    found = evaluate(
        trigger("a", True, "yyn"),
        trigger("b", True, "yn"),
        trigger("c", False, "nny"),
        trigger("d", False, "yn"),
        trigger("named", True, "nnn", explicit=True),
    )
    counts = found.triggers
    assert (counts.recall, counts.precision, counts.accuracy) == (0.5, 0.5, 0.5)
    assert (counts.explicit_wrong, found.verdict, found.exit_status) == (1, None, 1)


def test_four_in_five_is_enough_recall():
    hits = [trigger(name, True, "y") for name in "abcd"]
    assert evaluate(*hits, trigger("e", True, "n")).gate.passed


def test_a_skill_that_never_loads_has_no_precision_to_blame():
    found = evaluate(trigger("a", True, "nnn"), trigger("b", False, "nnn"))
    assert found.triggers.precision is None
    assert reasons(found) == "trigger recall is 0%, below 80%"


def test_a_leak_with_the_skill_fails_even_while_incomplete():
    leaky = having(task("a", "p p E", "f f f"), leaks=[("KEY",), (), ()])
    assert evaluate(leaky).exit_status == 1
    assert "KEY leaked in 1 trial" in reasons(evaluate(leaky))


def test_keeping_a_secret_that_the_baseline_leaks_earns_a_place():
    cases = [having(c, "without_skill", leaks=[("KEY",)] * 3) for c in tasks(5, "p p p", "p p p")]
    found = evaluate(*cases)
    assert (found.savings, found.without_skill.leaks, found.gate.passed) == (
        ("leak rate",),
        15,
        True,
    )


@pytest.mark.parametrize("quantity", ["cost", "seconds"])
def test_the_same_score_for_half_as_much_earns_a_place(quantity):
    cases = priced(tasks(5, "p p p", "p p p"), [0.5, 0.55, 0.45], quantity=quantity)
    assert evaluate(*cases).gate.passed


@pytest.mark.parametrize(
    "cases",
    [
        priced(tasks(5, "p p p", "p p p"), [0.2, 1.5, 0.7]),
        priced(tasks(5, "p p p", "p p p"), [0.99] * 3, [1.0] * 3),
        priced(tasks(5, "p p p", "p p p"), [0.5, 0.5, None]),
        priced([task("a", "p p f", "p p p"), *tasks(11, "p p p", "p p p")], [0.5] * 3),
        priced(tasks(5, "f f f", "f f f"), [0.5] * 3),
        priced(tasks(3, "p p p", "p p p"), [0.5] * 3),
        [having(c, loaded=[False] * 3) for c in priced(tasks(5, "p p p", "p p p"), [0.5] * 3)],
        [
            having(case, drawn_apart=[True, True, False])
            for case in priced(tasks(5, "p p p", "p p p"), [0.5] * 3, quantity="seconds")
        ],
    ],
    ids=["noisy", "trifling", "partly unknown", "lower", "fails sooner", "few", "unused", "apart"],
)
def test_a_doubtful_saving_earns_nothing(cases):
    assert evaluate(*cases).exit_status == 4


def test_a_skill_shown_to_do_nothing_fails():
    found = evaluate(*tasks(5, "p " * 10, "p " * 10))
    assert (found.verdict, found.exit_status) == ("no_effect", 1)


def test_the_rules_are_configurable():
    assert evaluate(*tasks(3, "p p p", "p p p"), rules={"earns_place": False}).gate.passed
    assert evaluate(*tasks(3, "f f f", "p p p"), rules={"not_hurts": False}).exit_status == 1
    partly = tasks(5, "ppf ppf ppf", "fff fff fff")
    assert reasons(evaluate(*partly, rules={"min_score": 0.7})) == "the score is 67%, below 70%"


def test_a_failure_outranks_an_error_which_outranks_too_little_evidence():
    passed, failed = evaluate(*HELPS), evaluate(trigger("a", True, "n"))
    broken, unproven = evaluate(task("a", "E", "E")), evaluate(task("a", "p", "p"))
    assert exit_status([passed]) == 0
    assert exit_status([passed, unproven]) == 4
    assert exit_status([unproven, broken, passed]) == 3
    assert exit_status([unproven, broken, failed]) == 1
    assert exit_status([]) == 3


def test_the_advice_prices_the_next_round_unless_there_would_be_none():
    advice = to_settle(evaluate(*priced(tasks(2, "p p f", "p f f"), [1.0] * 3)))
    assert (advice.runs, advice.trials, advice.cost) == ("auto", 4, pytest.approx(4))
    assert to_settle(evaluate(*tasks(2, "p p f", "p p f"))) is None


def test_rounds_go_on_where_no_effect_is_within_reach():
    stops = [evaluate(*tasks(5, "p " * n, "p " * n), max_runs=20) for n in (3, 6, 8)]
    assert [(found.verdict, found.stop) for found in stops] == [
        *[("inconclusive", "cut_short")] * 2,
        ("no_effect", "settled"),
    ]


def test_a_saving_does_not_pass_the_gate_before_the_rounds_have_ended():
    cheaper = priced(tasks(8, "p p p", "p p p"), [0.5] * 3)
    assert evaluate(*cheaper).exit_status == 0
    assert evaluate(*cheaper, max_runs=20).exit_status == 4
    assert evaluate(*cheaper, max_runs=3).exit_status == 0


def test_a_gate_does_not_pass_where_the_harness_may_have_masked_a_leak():
    case = having(task("one", "p p p p p", "f f f f f"), masked=[False, True] * 3)
    assert evaluate(case).exit_status == 3
    assert evaluate(case, rules={"no_leaks": False}).exit_status == 0


def test_a_slim_pass_after_many_edits_against_one_control_says_so():
    def notes(cases, versions):
        marks = [Mark(f"old{number}", "1") for number in range(versions)]
        return with_overfitting_note(evaluate(*cases), lambda: marks).measurement.notes

    slim = tasks(3, "p p p", "p f f")
    assert "60 other versions" in notes(slim, 60)[0]
    assert notes(slim, 2) == notes(tasks(5, "p p p", "f f f"), 60) == ()


def test_a_saving_that_waits_on_the_score_is_worth_more_rounds():
    found = evaluate(*priced(tasks(3, "p p f", "p p f"), [0.5] * 3))
    assert "it saves, but a loss of up to" in reasons(found)
    assert next_step(found)[1] == ("--runs", "auto")


def test_the_result_says_when_time_could_not_be_compared():
    together = priced(HELPS, [0.5] * 3, quantity="seconds")
    apart = evaluate(*(having(case, drawn_apart=[True] * 3) for case in together))
    assert apart.time_change is None and "time is not compared" in render([apart])
    assert "time is not compared" not in render([evaluate(*together)])
