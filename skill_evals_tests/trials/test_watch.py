import time

import pytest

from skill_evals.traces.events import (
    Backgrounded,
    Finished,
    Message,
    Refused,
    Retry,
    SkillLoad,
    ToolCall,
    ToolResult,
)
from skill_evals.trials.record import Limits, Stage, TrialSpec
from skill_evals.trials.watch import Watch


def watching(kind, *lines):
    spec = TrialSpec("", kind, ("Greet", "Again"), Stage(""), Limits(60, 2), "greeter", True, "")
    watch = Watch(spec, lambda: None, ())
    for line in lines:
        line() if callable(line) else watch.see(line)
    return watch


def test_running_out_of_time_while_working_is_the_agents_doing():
    watch = watching("task", [Message("assistant", "working")])
    watch.time_is_up()
    assert (watch.limit, watch.error) == ("time", None)


@pytest.fixture
def wait(monkeypatch):
    """Gives a step for `watching` that lets so many seconds pass."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return lambda seconds: lambda: now.__setitem__(0, now[0] + seconds)


CALL, RESULT = [ToolCall("a", "bash", "shell", 1)], [ToolResult("a", "")]
DELEGATE = [ToolCall("b", "task", "agent", 1)]


@pytest.mark.parametrize(
    ("story", "hung"),
    [
        ([CALL, RESULT, 30], True),
        ([CALL, 31, RESULT, 29], False),
        ([CALL, 60], False),
        ([CALL, RESULT, 20, [], 20, [], 20], False),
        ([CALL, RESULT, 35, CALL, 25], True),
        ([DELEGATE, 60], True),
        ([DELEGATE, CALL, 60], False),
        ([CALL, [Backgrounded("a")], 60], True),
        ([CALL, [Finished()], 60], True),
    ],
)
def test_a_timeout_is_the_providers_only_after_one_long_silence(wait, story, hung):
    watch = watching("task", *(wait(step) if isinstance(step, int) else step for step in story))
    watch.time_is_up()
    assert (watch.limit, watch.error and watch.error.cause) == (
        (None, "stall") if hung else ("time", None)
    )


def test_a_hang_that_passes_is_not_the_agents_time(wait):
    done = [Finished()]
    watch = watching("task", CALL, wait(4), RESULT, wait(40), done, wait(3), done)
    assert (watch.error, watch.seconds, watch.silence) == (None, 7, 3)


@pytest.mark.parametrize("kind", ["task", "trigger"])
def test_a_refusal_ends_a_trial_as_done(kind):
    watch = watching(kind, [Refused("refusal")])
    watch.output_is_over()
    assert (watch.limit, watch.error, watch.replied) == (None, None, True)


def test_running_out_of_time_on_retries_is_an_error():
    watch = watching("task", [Message("assistant", "working")], [Retry("outage")])
    watch.time_is_up()
    assert (watch.limit, watch.error.cause) == (None, "outage")


def test_running_out_of_time_after_the_computer_slept_is_an_error(monkeypatch):
    watch = watching("task", [Message("assistant", "working")])
    woke = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: woke)
    watch.time_is_up()
    assert "slept" in watch.error.message


def test_a_load_within_the_budget_counts_among_parallel_calls():
    calls = [ToolCall(name, name, "other", 1) for name in ("a", "skill", "c")]
    load = [ToolResult("skill", ""), SkillLoad("greeter", True, call="skill")]
    watch = watching("trigger", calls, [ToolResult("a", "")], [ToolResult("c", "")], load)
    assert (watch.ended, watch.limit, watch.turns) == (True, None, 2)
