"""Who is blamed for a library's misses, by itself and against a baseline."""

from benchmarks.routing_simulation import outcomes
from skill_evals.settings import GateRules
from skill_evals.verdicts.evaluation import decide
from skill_evals.verdicts.measurement import Listed
from skill_evals.verdicts.routing import routing_of
from skill_evals_tests.verdicts.libraries import library, prompt

LENIENT = GateRules(min_recall=0, min_precision=0)


def thefts(*cases):
    return [(t.thief, t.owner, t.trials) for t in routing_of(library("abgt", *cases)).thefts]


def against(before, after, skills):
    """One prompt of the skill `a`, with a word for each repeat."""
    then = library("ag", prompt("a", "one", before))
    now = library(skills, prompt("a", "one", after, version="now"))
    return [reason.text for reason in decide(now, LENIENT, then).gate.reasons]


def test_a_prompt_is_stolen_only_where_its_owner_does_not_load_and_the_worst_comes_first():
    cases = prompt("a", "one", "ta t -"), prompt("a", "two", "a a a"), prompt("b", "six", "t t a")

    assert thefts(*cases) == [("t", "b", 2), ("a", "b", 1), ("t", "a", 1)]


def test_two_owners_take_nothing_from_each_other():
    assert thefts(prompt("a", "one", "a a ab"), prompt("b", "one", "a a ab")) == []


def test_a_guide_is_not_a_thief_but_a_skill_that_keeps_every_prompt_is():
    assert thefts(prompt("a", "one", "ga ga g"), prompt("b", "two", "g gt g")) == [("t", "b", 1)]
    assert thefts(prompt("a", "one", "ta t t"), prompt("b", "two", "t t t")) == [
        ("t", "b", 3),
        ("t", "a", 2),
    ]


def test_a_new_skill_that_loads_where_the_owner_never_did_has_taken_nothing():
    assert against("- - -", "t t t", "agt") == []


def test_a_guide_is_not_blamed_for_an_edit_to_the_owner():
    edited = [Listed("a", "other"), "g"]

    assert against("ga ga ga", "g g g", edited) == [
        "a (edited) loads less often on 1 prompt: a/one 100% to 0%"
    ]
    assert against("ga ga ga", "gt gt gt", "agt") == [
        "t (new) takes 1 prompt from a: a/one 100% to 0%"
    ]


def test_one_repeat_cannot_show_a_theft_or_rule_it_out():
    [reason] = against("a", "t", "agt")

    assert reason.startswith("t (new) takes 1 prompt from a")
    assert reason.endswith("which takes more repeats to be sure of")


def test_in_simulation_noise_seldom_fails_and_a_theft_among_flaky_prompts_does():
    assert outcomes(60, 3, "all 50%", rounds=True)[0] <= 0.05
    assert outcomes(20, 3, "mixed", rounds=True, stolen=1)[0] == 1
