"""`runs: auto` where Dagster runs it. The one task is settled at 6 repeats."""

import json

import pytest

from skill_evals.defs.in_process import open_instance
from skill_evals.defs.partitions import arm_key
from skill_evals.store.store import Store
from skill_evals_tests.author import BODY, TASK
from skill_evals_tests.defs.test_launched_runs import KEY, TARGET, Daemon


@pytest.fixture
def daemon(author):
    author.configure(targets=[TARGET])
    author.skill([TASK])
    with open_instance(Store(author.root / ".skill-evals")) as instance:
        daemon = Daemon(author, instance)
        daemon.tick("observe_skills")
        yield daemon


def results(author):
    rows = author.sql("select verdict, runs from verdicts order by number")
    return [(row["verdict"], row["runs"]) for row in rows]


def test_the_launchpad_asks_for_rounds_and_the_sensor_keeps_to_them(author, daemon, monkeypatch):
    assert len(daemon.launch("evaluate", runs="auto")) == 12
    assert results(author) == [("helps", 6)]
    daemon.tick("rerun_edits")
    author.skill(body=f"{BODY} Always.")
    assert daemon.settle() == [True] * 6

    monkeypatch.setattr("skill_evals.api._materialise", lambda _, plans: plans and pytest.fail())
    assert author.run("--runs", "auto").launches == []
    assert results(author) == [("helps", 6)] * 2


def test_one_arm_cannot_go_through_rounds_alone(author, daemon):
    assert len(daemon.launch("run_arm", arm_key(KEY, "with_skill"), runs="auto")) == 12
    daemon.carry_out("follow_with_verdict", "reach_verdict")
    assert results(author) == [("helps", 6)]


def test_the_watch_compares_first_rounds_and_records_the_last(author):
    author.configure(targets=[TARGET], runs="auto")
    author.skill([TASK])
    for launched in (1 + 12, 1):
        seen = len(author.model.requests)
        [found] = json.loads(author.cli("nightly", "--json").stdout)["evaluations"]
        assert found["finding"] == "unchanged"
        assert sum(request.step == 0 for request in author.model.requests[seen:]) == launched
        assert results(author) == [("helps", 6)]
