"""The ablation's search and tests, on made-up scores."""

import random
from statistics import fmean

import pytest

from benchmarks.ablation_simulation import (
    CHECKS,
    Simulated,
    Truth,
    ablated,
    cancelling,
    judged,
    thinly,
    typical,
)
from skill_evals.features.ablate.search import LEAK, Seen, Task, UnmeasuredError
from skill_evals.features.ablate.study import study


def shares(truth, skills=30):
    results = [judged(truth, ablated(truth, seed)) for seed in range(skills)]
    return {key: fmean(result[key] for result in results) for key in results[0]}


def steady(fails, parts, tasks=3, budget=500, stop_after=None):
    """With no noise. `fails` gives a task's failed checks from the cut and the repeat."""
    asked = set()

    def measure(asks):
        asked.update((a.variant, t, n) for a in asks for t in a.tasks for n in range(a.runs))
        if stop_after is not None and len(asked) > stop_after:
            raise UnmeasuredError
        return [{t: [seen(a, int(t), n) for n in range(a.runs)] for t in a.tasks} for a in asks]

    def seen(ask, task, repeat):
        cut = ask.variant.cut
        failed = frozenset(CHECKS if cut is None else fails(cut, task, repeat))
        return Seen(1 - len(failed - {LEAK}) / len(CHECKS), failed)

    suite = [Task(str(number), CHECKS) for number in range(tasks)]
    found = study(range(parts, 0, -1), suite, measure, budget, 0.1)
    assert stop_after is not None or found.trials == len(asked) <= budget
    return found


def labels(found):
    return [part.label for part in found.parts]


def test_a_noisy_skill_gets_a_useful_answer_within_the_default_budget():
    found = shares(typical(0.95))

    assert found["needed cut"] == found["worse"] == 0
    assert found["false claim"] <= 0.05
    assert min(found["found"], found["idle cut"]) > 0.8


def test_a_loss_just_past_the_margin_is_not_called_safe():
    assert shares(thinly(0.11))["needed cut"] <= 0.05


def test_noise_is_not_called_needed_or_harmful():
    assert shares(Truth("idle", (), lambda *_: 0.7), 20)["false claim"] <= 0.05


def test_a_needed_part_is_found_behind_the_harmful_one_that_undoes_it():
    assert shares(Truth("undone", ("needed", "harmful"), cancelling))["found"] > 0.9


def test_a_part_that_carries_one_check_of_sixty_is_needed():
    found = steady(lambda cut, task, _: "a" if task == 7 and 2 in cut else "", 4, tasks=20)

    assert labels(found) == ["safe_to_cut", "safe_to_cut", "needed", "safe_to_cut"]


def test_a_rare_leak_keeps_a_part_in():
    found = steady(lambda cut, task, n: [LEAK] if (0 in cut, task, n) == (True, 1, 6) else "", 3)

    assert 0 not in found.cut


def test_a_small_budget_goes_to_the_largest_parts():
    found = steady(lambda cut, task, _: "a" if task == 0 and any(p % 3 for p in cut) else "", 40)
    tried = [part.hunch != "untried" for part in found.parts]

    assert found.parts[0].label == "safe_to_cut"
    assert tried == sorted(tried, reverse=True)
    assert not tried[-1]
    assert (found.ending, found.budget_wanted) == ("over_budget", 1000)


@pytest.mark.parametrize("limit", ["budget", "stop_after"])
def test_running_out_anywhere_gives_no_wrong_label(limit):
    def fails(cut, task, _):
        return "a" if (task == 0 and 0 in cut) or (task == 1 and 1 not in cut) else ""

    allowed = [{"needed"}, {"harmful", "safe_to_cut"}, {"safe_to_cut"}, {"safe_to_cut"}]
    for trials in range(1, 260, 7):
        found = labels(steady(fails, 4, **{limit: trials}))
        assert all(one in {"not_known", *right} for one, right in zip(found, allowed, strict=True))
    assert found == ["needed", "harmful", "safe_to_cut", "safe_to_cut"]


def test_scores_too_noisy_for_the_budget_confirm_nothing_and_name_one_that_would():
    truth = Truth("coins", (), lambda *_: 0.6, parts=3)
    tasks = [Task(str(number), CHECKS) for number in range(truth.tasks)]

    found = study([3, 2, 1], tasks, Simulated(truth, random.Random(1)), 200, 0.1)

    assert (found.cut, set(labels(found))) == ((), {"not_known"})
    assert found.budget_wanted > 300
