"""A provider that hangs, refuses or asks for a wait, and a trial that is interrupted."""

import signal
import time

import psutil
import pytest

from skill_evals.harnesses.api import loop
from skill_evals.traces import faults
from skill_evals_tests.author import JUDGED, NEGATIVE, TASK, greeter
from skill_evals_tests.scripted import Fail, Hang, Refuse, Say, Shell, Trickle, steps

NEVER_RUDE = {
    "name": "polite",
    "prompt": "Greet Bob",
    "checks": [{"answer_contains": {"text": "Oi", "negate": True}}],
}


@pytest.mark.parametrize("midway", [False, True])
def test_a_provider_that_answers_once_and_hangs_is_an_error_that_a_rerun_fills_in(author, midway):
    author.configure(targets=["api"], runs=1, retries=0, timeout=2)
    author.model.script = lambda request: Hang(midway) if request.step else greeter(request)
    author.skill([TASK])
    ran = author.run()
    assert "the provider sent nothing" in ran.trials("ada")[0]["error"]
    assert (ran.exit_code, ran.evaluation["lift"]) == (3, None)

    author.model.script = greeter
    assert author.run().json["trials"] == {"ran": 1, "reused": 1, "errors": 0}


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    "replies", [[Shell("true"), Shell("sleep 60")], [Shell("true"), Trickle()], [Trickle()]]
)
def test_an_agent_whose_command_hangs_or_whose_reply_never_ends_still_fails(author, replies):
    author.configure(targets=["api"], runs=1, retries=0, timeout=3)
    author.model.script = steps(*replies)
    author.skill([TASK])
    assert author.run().evaluation["score"] == {"with_skill": 0, "without_skill": 0}
    assert author.run().requests == []


def test_a_judge_that_hangs_midway_gives_no_result(author, monkeypatch):
    monkeypatch.setattr(faults, "LONGEST_SILENCE", 1)
    author.configure(targets=["api"], runs=1, retries=0)
    author.model.script = lambda request: Hang(midway=True) if request.schema else greeter(request)
    author.skill([JUDGED])
    ran = author.run()
    assert (ran.exit_code, ran.evaluation["verdict"]) == (3, "incomplete")
    assert "the provider sent nothing" in str(author.show(ran.trials("grace")[0]))


def test_a_refusal_is_no_pass_and_is_not_asked_again(author):
    author.model.script = steps(Refuse())
    author.skill([NEVER_RUDE, NEGATIVE])
    ran = author.run()
    assert (len(ran.requests), ran.json["trials"]["errors"]) == (3, 0)
    assert author.show(ran.trials("polite")[0])["trace"]["refusal"] == "refusal"
    assert ran.exit_code != 0
    assert author.run().requests == []


@pytest.mark.parametrize("limited", ["agent", "agent's next attempt", "judge"])
def test_retry_after_is_honoured(author, monkeypatch, limited):
    monkeypatch.setattr("skill_evals.trials.pool.FIRST_PAUSE", {})
    monkeypatch.setattr(loop, "RETRY_SECONDS", (0,) if limited == "agent" else ())
    author.configure(targets=["api"], runs=1, jobs=1)
    times = []

    def limited_once(request):
        if bool(request.schema) == (limited == "judge"):
            times.append(time.monotonic())
            if len(times) == 1:
                return Fail(429, "Slow down.", {"retry-after": 1})
        return greeter(request)

    author.model.script = limited_once
    author.skill([JUDGED])
    assert author.run().evaluation["score"] == {"with_skill": 1, "without_skill": 0}
    assert times[1] - times[0] >= 1


def sandbox_of_a_command(run):
    """The child of `run` that holds the agent's command, once that has started."""
    while run.poll() is None:
        for child in psutil.Process(run.pid).children():
            try:
                if any(inner.name() == "sleep" for inner in child.children(recursive=True)):
                    return child
            except psutil.Error:
                continue
        time.sleep(0.05)
    raise AssertionError(run.communicate())


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("whom", ["the run", "the command"])
def test_an_interrupted_trial_is_dropped_and_run_again(author, whom):
    author.configure(targets=["api"], runs=1, retries=0, trigger_budget=2)
    # Two calls use up a trigger's budget, which ends it without another word from the model.
    author.model.script = steps(Shell("true"), Shell("sleep 60"), Say("Hello"))
    author.skill([NEGATIVE])
    with author.start("run") as run:
        sandbox = sandbox_of_a_command(run)
        (run if whom == "the run" else sandbox).send_signal(signal.SIGTERM)
        run.communicate()
    assert len(author.model.requests) == 2

    author.model.script = greeter
    assert author.run().json["trials"] == {"ran": 1, "reused": 0, "errors": 0}


@pytest.mark.needs("bwrap")
def test_an_agent_that_kills_its_own_command_goes_on(author):
    author.model.script = steps(Shell("kill $$"), Say("Ahoy"))
    author.skill([TASK])
    assert author.run().evaluation["score"] == {"with_skill": 1, "without_skill": 1}
