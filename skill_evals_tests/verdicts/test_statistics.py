import math
from itertools import product

import pytest

from skill_evals.errors import InputError
from skill_evals.verdicts.statistics import compare, relative_change


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ([[1, 1, 1]] * 3, [[0, 0, 1]] * 3, "helps"),
        ([[1, 1, 1]], [[0, 0, 0]], "helps"),
        ([[0, 0, 0]] * 3, [[1, 1, 1]] * 3, "hurts"),
        ([[1] * 10] * 5, [[1] * 10] * 5, "no_effect"),
        ([[1, 1, 1]] * 3, [[1, 1, 1]] * 3, "inconclusive"),
        ([[1]], [[0]], "inconclusive"),
    ],
)
def test_the_verdict_says_only_what_the_interval_allows(ours, theirs, verdict):
    lift = compare(ours, theirs)
    assert lift.verdict == verdict
    assert -1 <= lift.low <= lift.estimate <= lift.high <= 1


def test_a_case_with_more_repeats_weighs_no_more():
    assert compare([[1] * 9, [0]], [[0, 0], [0, 0, 0]]).estimate == 0.5


def test_swapping_the_arms_mirrors_the_lift():
    ours, theirs = [[0.8, 0.7, 0.9]], [[0.4, 0.4]]
    lift, mirrored = compare(ours, theirs), compare(theirs, ours)
    assert lift.estimate == 0.4
    assert (mirrored.low, mirrored.high) == pytest.approx((-lift.high, -lift.low))


@pytest.mark.parametrize(
    ("ours", "cause"),
    [
        ([], "has no cases"),
        ([[]], r"with_scores\[0\] has no scores"),
        ([[1], [1]], "2 cases and without_scores has 1"),
        ([[85]], "not from 0 to 1"),
        ([[math.nan]], "not from 0 to 1"),
        ([1, 0], "not a list of lists"),
        ([[None]], "not a list of lists"),
        (["10"], "not a list of lists"),
        (None, "not a list of lists"),
    ],
)
def test_bad_scores_are_refused_with_the_cause(ours, cause):
    with pytest.raises(InputError, match=cause):
        compare(ours, [[1]])


def test_one_case_holds_every_true_lift_93_times_in_100():
    """Counted exactly, where the interval is weakest."""
    passes = range(6)
    lifts = {
        (a, b): compare([[1] * a + [0] * (5 - a)], [[1] * b + [0] * (5 - b)])
        for a, b in product(passes, passes)
    }
    chances = {
        rate: [math.comb(5, k) * rate**k * (1 - rate) ** (5 - k) for k in passes]
        for rate in (step / 100 for step in range(101))
    }
    for ours, theirs in product(chances, chances):
        held = (key for key, lift in lifts.items() if lift.low <= ours - theirs <= lift.high)
        assert sum(chances[ours][a] * chances[theirs][b] for a, b in held) >= 0.93


def test_a_change_in_cost_has_students_interval():
    # Both arms vary alike, which gives 4 degrees of freedom and a t of 2.776.
    change = relative_change([[1, 2, 3]], [[2, 4, 6]])
    margin = 2.7764 * math.sqrt(2 / 12)
    assert change.estimate == -0.5
    assert change.high == pytest.approx(0.5 * math.exp(margin) - 1, abs=1e-3)


def test_one_repeat_or_a_free_model_gives_no_change_in_cost():
    assert relative_change([[1]], [[2]]) is None
    assert relative_change([[0, 0]], [[0, 0]]) is None
