"""A quick part of what benchmarks/ runs in full."""

import pytest

from benchmarks import regression_simulation as watch
from benchmarks import rounds_simulation as rounds
from benchmarks import verdict_simulation as verdicts


@pytest.mark.parametrize(("cases", "runs"), [(1, 5), (3, 3), (30, 3)])
@pytest.mark.parametrize("scorer", [verdicts.one_check, verdicts.several_checks])
def test_a_useless_skill_is_rarely_said_to_help(cases, runs, scorer):
    held, helps = verdicts.accuracy([0.5] * cases, [0.5] * cases, runs, 600, scorer)
    assert held >= 0.93
    assert helps <= 0.035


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


def test_fixing_a_typo_rarely_fails_against_a_baseline():
    def truth(rng):
        return verdicts.unchanged(verdicts.mixed_rates(rng, 5))

    assert verdicts.baseline_gate_fails(truth, 3, 200) <= 0.05


def test_the_watch_is_quiet_and_catches_a_broken_case():
    assert watch.false_alarms(200, 3, 5)[0] <= 0.2
    assert watch.broken_case_caught(200, 3, 30) >= 0.9
