"""A small part of what benchmarks/week runs in full."""

import pytest

from benchmarks.week.__main__ import play
from benchmarks.week.contenders import Ours
from benchmarks.week.work import Week


@pytest.mark.needs("bwrap", "git")
def test_a_week_on_a_plugin_launches_only_what_its_edits_reach():
    launches = play(Ours, Week(skills=2, tasks=2, repeats=1))

    paid = {step: count for step, count in launches.items() if count}
    assert paid == {"first-run": 8, "reference": 1, "body": 2}
