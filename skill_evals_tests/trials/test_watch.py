import time

from skill_evals.traces.events import Message, Retry, SkillLoad, ToolCall, ToolResult
from skill_evals.trials.spec import Limits, Stage, TrialSpec
from skill_evals.trials.watch import Watch


def watching(kind, *lines):
    spec = TrialSpec("", kind, ("Greet",), Stage(""), Limits(60, 2), "greeter", True, "")
    watch = Watch(spec, lambda: None, ())
    for events in lines:
        watch.see(events)
    return watch


def test_running_out_of_time_while_working_is_the_agents_doing():
    watch = watching("task", [Message("assistant", "working")])
    watch.time_is_up()
    assert (watch.limit, watch.error) == ("time", None)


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
