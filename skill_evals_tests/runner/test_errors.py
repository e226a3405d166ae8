"""What is not the agent's doing is never scored, reused or judged."""

import threading
import time

import pytest

from skill_evals_tests.author import JUDGED, NEGATIVE, POSITIVE, TASK, greeter
from skill_evals_tests.scripted import Drop, Fail, Reply, Say, Shell, steps

real = pytest.mark.parametrize(
    "target", [pytest.param(name, marks=pytest.mark.needs("bwrap")) for name in ("claude", "codex")]
)


@real
def test_a_crash_on_each_kind_of_trigger_is_two_errors_that_a_rerun_fills_in(author, target):
    author.configure(targets=[target], runs=1, retries=0)
    author.model.script = steps(Drop())
    author.skill([POSITIVE, NEGATIVE])
    ran = author.run()
    assert (ran.exit_code, ran.json["trials"]["errors"]) == (3, 2)
    assert ran.evaluation["triggers"]["accuracy"] is None
    assert author.reasons() == {"the last attempt ended in an error"}

    author.model.script = greeter
    assert author.run().exit_code == 0


@real
def test_an_api_failure_is_an_error_and_never_reaches_the_judge(author, target):
    author.configure(targets=[target], runs=1, retries=0)
    author.model.script = steps(Fail(500))
    author.skill([JUDGED])
    ran = author.run()
    assert (ran.evaluation["verdict"], ran.evaluation["lift"]) == ("incomplete", None)
    assert ran.questions == []
    assert "error" in author.cli("show", ran.trials("grace")[0]["id"]).stdout


@real
def test_a_wrong_key_stops_the_run_with_one_message(author, target, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
    author.model.script = steps(Fail(401, "invalid key"))
    author.skill([TASK])
    ran = author.run("--target", target, "--runs", 10, "--jobs", 1)
    assert ran.exit_code == 3
    assert (ran.json["trials"]["errors"], ran.json["not_started"]) == (1, 19)
    assert len(ran.json["notes"]) == 1 and len(ran.requests) <= 2


@real
def test_a_stalled_trigger_is_neither_a_hit_nor_a_miss(author, target):
    author.configure(targets=[target], runs=1, retries=0, timeout=4)
    author.model.script = steps(Shell("sleep 60"), Shell("sleep 60"))
    author.skill([NEGATIVE])
    ran = author.run()
    assert ran.trials("sort")[0]["error"].startswith("stall")
    assert (ran.exit_code, ran.evaluation["triggers"]["accuracy"]) == (3, None)


def test_a_timeout_with_no_reply_is_the_providers_doing(author):
    author.configure(targets=["api"], runs=1, retries=0, timeout=1)
    author.model.script = lambda request: time.sleep(3) or Say("Ahoy")
    author.skill([TASK])
    assert author.run().evaluation["trials"] == {"done": 0, "errors": 2, "missing": 0}


@real
def test_tokens_are_counted_once_with_the_cache(author, target):
    author.model.script = steps(Shell("true"), Shell("true"), Say("Ahoy"))
    author.skill([TASK])
    ran = author.run("--target", target)
    tokens = author.show(ran.trials("ada")[0])["trace"]["tokens"]
    assert tokens == {"input": 1200, "cache_read": 1800, "output": 150}


def test_a_judge_that_fails_leaves_the_verdict_incomplete_until_it_answers(author):
    author.configure(targets=["api"], runs=1, retries=0)
    author.model.script = lambda r: Reply({"passed": "maybe"}) if r.schema else greeter(r)
    author.skill([TASK, JUDGED])
    ran = author.run()
    assert (ran.exit_code, ran.evaluation["verdict"]) == (3, "incomplete")
    assert "1/0/1" in author.cli("run").stdout

    author.model.script = greeter
    mended = author.run()
    assert (len(mended.launches), len(mended.questions)) == (0, 2)
    assert mended.evaluation["score"] == {"with_skill": 1, "without_skill": 0}


@pytest.mark.needs("bwrap")
def test_a_rate_limit_holds_every_launch_and_the_trial_is_retried(author):
    times, first = [], threading.Lock()

    def limited_once(request):
        times.append(time.monotonic())
        return Fail(429) if first.acquire(blocking=False) else Say("Ahoy")

    author.model.script = limited_once
    author.skill([TASK])
    ran = author.run("--target", "claude", "--runs", 2, "--jobs", 2)
    assert ran.json["trials"] == {"ran": 4, "reused": 0, "errors": 0}
    assert times[-2] - times[0] >= 2  # only the trial already in flight may have come sooner


def test_a_cap_on_trials_stops_launches_and_keeps_what_finished(author):
    author.skill([TASK])
    ran = author.run("--runs", 60, "--max-trials", 10)
    assert "120 trials to run" in ran.stderr
    assert (len(ran.launches), ran.exit_code) == (10, 3)
    assert 3 <= sum(request.offers("greeter") for request in ran.launches) <= 7
    assert author.run("--runs", 60, "--max-trials", 0).json["trials"]["reused"] == 10


def test_a_cap_on_cost_uses_the_users_prices_and_is_passed_by_one_trial_at_most(author):
    author.model.script = steps(Say("Ahoy"))
    price = {"input": 0, "output": 1000}  # five cents a reply
    author.configure(targets=["api:own-model"], runs=10, prices={"own-model": price})
    author.skill([TASK])
    ran = author.run("--max-cost", 0.22)
    assert len(ran.launches) == 5
    assert ran.json["cost"]["spent"] == pytest.approx(0.25)


def test_an_unknown_price_stays_unknown_and_is_charged_at_the_estimate(author):
    author.skill([TASK])
    ran = author.run("--target", "api:own-model", "--runs", 5, "--max-cost", 0.35)
    assert len(ran.launches) == 4
    assert author.sql("select count(cost) as n from trials") == [{"n": 0}]


@pytest.mark.needs("bwrap")
def test_a_usage_limit_stops_the_run_at_once(author):
    spent = Fail(429, "The usage limit has been reached", details={"type": "usage_limit_reached"})
    author.model.script = lambda r: spent if len(author.model.requests) > 2 else Say("Ahoy")
    author.skill([TASK])
    ran = author.run("--target", "codex", "--runs", 60, "--jobs", 1)
    assert ran.json["trials"] == {"ran": 2, "reused": 0, "errors": 1}
    assert "usage limit" in ran.stderr


@pytest.mark.needs("bwrap")
def test_a_failing_setup_command_is_named_and_costs_nothing(author):
    author.skill([{**TASK, "setup": ["echo no database; exit 7"]}, POSITIVE])
    ran = author.run()
    assert "exited 7: no database" in ran.stderr
    assert (len(ran.launches), ran.exit_code) == (1, 3)
