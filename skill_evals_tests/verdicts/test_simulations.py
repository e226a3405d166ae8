"""A quick part of what benchmarks/ runs in full."""

from itertools import product

import pytest

from benchmarks import baseline_simulation as baseline
from benchmarks import preference_simulation as preference
from benchmarks import regression_simulation as watch
from benchmarks import rounds_simulation as rounds
from benchmarks import verdict_simulation as verdicts
from skill_evals.verdicts.gate import is_no_lower
from skill_evals.verdicts.statistics import difference


@pytest.mark.parametrize(("cases", "runs"), [(1, 5), (3, 3), (30, 3)])
@pytest.mark.parametrize("scorer", [verdicts.one_check, verdicts.several_checks])
def test_a_useless_skill_is_rarely_said_to_help(cases, runs, scorer):
    held, helps = verdicts.accuracy([0.5] * cases, [0.5] * cases, runs, 600, scorer)
    assert held >= 0.93
    assert helps <= 0.035


@pytest.mark.parametrize(("cases", "runs"), [(1, 5), (1, 10), (3, 3), (10, 3)])
def test_prefer_rarely_calls_equal_arms_different_and_its_interval_holds(cases, runs):
    for judge in preference.JUDGES.values():
        assert preference.called_different([0.5] * cases, runs, judge, 1000) <= 0.05
    for rates, ties in product(([0.5] * 10, [0.9] * 10, [0.95, 0.1, 0.6] * 4), (0, 0.5)):
        assert preference.coverage(rates[:cases], runs, ties, 400) >= 0.93


def test_prefer_finds_a_clear_preference():
    assert preference.called_different([0.8] * 10, 3, preference.JUDGES["exact"], 300) >= 0.9


def test_three_cases_of_three_repeats_find_a_large_rise():
    assert verdicts.accuracy([0.9] * 3, [0.2] * 3, 3, 2000)[1] >= 0.85


def test_rounds_save_trials_and_keep_their_power_and_their_error_rate():
    useless, modest, strong = (rounds.simulate([a] * 5, [b] * 5, 1500) for a, b in rounds.THIRDS)
    fixed = [rounds.helps_with_fixed_runs([a] * 5, [b] * 5, 1500) for a, b in rounds.THIRDS[1:]]
    assert (useless.runs + modest.runs + strong.runs) / 3 <= 0.6 * rounds.FIXED_RUNS
    assert (modest.helps + strong.helps) / 2 >= sum(fixed) / 2 - 0.05
    assert useless.helps <= useless.helps_after_a_plain_run <= 0.035
    assert min(useless.holds, modest.holds, strong.holds) >= 0.95


def test_chance_rarely_makes_a_saving():
    assert verdicts.gate_passes((1, 1), 0, 3, 3, 200) <= 0.035


@pytest.mark.parametrize(("cases", "runs"), [(1, 5), (3, 3), (10, 3)])
@pytest.mark.parametrize("rates", verdicts.TWENTY_WORSE[:2])
def test_half_the_price_rarely_excuses_twenty_points(cases, runs, rates):
    assert verdicts.gate_passes(rates, 0.5, cases, runs, 150) <= 0.05


def test_no_run_of_luck_that_is_likelier_than_one_in_twenty_earns_a_saving():
    for cases, runs in product(range(1, 14), repeat=2):
        if 0.8 ** (cases * runs) > 0.05:
            perfect = [[1.0] * runs] * cases
            assert not is_no_lower(difference(perfect, perfect))


def test_rounds_let_as_good_a_skill_pass_on_its_saving():
    assert rounds.gate_passes((1, 1), 0.5, 3, 10) == 1


@pytest.mark.parametrize("cases", baseline.SIZES)
def test_the_gate_against_a_baseline_stops_a_fall_and_passes_a_typo_fix(cases):
    assert baseline.simulate(baseline.all_at(0.9, 0.5), cases, 100).passes <= 0.03
    assert baseline.simulate(baseline.one_of_steady_breaks, cases, 1).fails == 1
    assert baseline.simulate(baseline.mixed, cases, 200).passes >= 0.95
    assert baseline.simulate(baseline.all_at(1, 1), cases, 1) == (1, 0, 3)


def test_drawing_again_buys_a_useless_skill_next_to_nothing():
    first, ever = baseline.passes_by_redrawing(baseline.useless, 100)
    assert ever <= first + 0.02


def test_the_watch_is_quiet_and_catches_a_broken_case():
    assert watch.false_alarms(200, 3, 5)[0] <= 0.2
    assert watch.broken_case_caught(200, 3, 30) >= 0.9
