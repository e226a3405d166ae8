"""How pi, Copilot CLI, Gemini CLI and opencode tell of a provider that stops, and of bad calls."""

from pathlib import Path

import pytest

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.base import Job, ProviderError, Question
from skill_evals.harnesses.registry import open_harness
from skill_evals.sandbox.sandbox import open_box
from skill_evals.traces import faults
from skill_evals.traces.events import Failed, Finished, Refused, ToolResult
from skill_evals.traces.stream import EventStream
from skill_evals_tests.harnesses.programs.conversation import ask, converse, sandbox_for
from skill_evals_tests.harnesses.programs.test_sessions import DELEGATE, TASK
from skill_evals_tests.scripted import (
    CallTool,
    CutOff,
    Fail,
    Hang,
    Refuse,
    Say,
    Shell,
    Trickle,
    UsageLimit,
    steps,
)
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere, write_json

QUESTION = Question("Grade.", "Is it red?", {"type": "object"})


def on(*names):
    return pytest.mark.parametrize(
        "name", [pytest.param(n, marks=pytest.mark.needs(n)) for n in names]
    )


everywhere = on("pi", "copilot", "gemini", "opencode")


@pytest.fixture(autouse=True)
def logged_in(model, monkeypatch):
    log_in_everywhere(model, monkeypatch)


@everywhere
def test_bad_calls_are_rejected_and_a_refusal_ends_the_conversation(name, model):
    shell = "run_shell_command" if name == "gemini" else "bash"
    bad_calls = CallTool("nope", {}), CallTool(shell, {"x": 1})
    model.script = steps(*bad_calls, Shell("echo Tool nope not found; exit 1"), Refuse())
    seen = converse(TARGETS[name], "Go.", "A follow-up.")

    assert [result.rejected for result in seen.of(ToolResult)] == [True, True, False]
    assert [type(event) for event in seen.of(Refused | Finished | Failed)] == [Refused]
    assert not any("A follow-up." in request.prompt for request in model.requests)


@everywhere
def test_an_agent_that_fills_its_context_is_graded_on_what_it_left(name, model):
    full = Fail(400, "This model's maximum context length is 128000 tokens.")
    model.script = lambda request: Shell("true") if len(model.requests) == 1 else full
    assert converse(TARGETS[name]).of(Finished | Failed) == [Finished()]


@on("pi", "copilot", "opencode")
def test_a_judge_that_is_cut_off_says_so(name, model):
    model.script = steps(CutOff('{"passed": tr'))
    assert ask(TARGETS[name], QUESTION).stopped == "max_tokens"


@on("pi")
def test_a_judge_that_refuses_says_so_and_one_that_hangs_is_given_up_on(name, model, monkeypatch):
    model.script = steps(Refuse())
    assert ask(TARGETS[name], QUESTION).stopped == "refusal"

    monkeypatch.setattr(faults, "LONGEST_SILENCE", 2)
    model.script = steps(Hang(midway=True))
    with pytest.raises(ProviderError, match="sent nothing"):
        ask(TARGETS[name], QUESTION)


def signs_of_life(name, enough):
    """Counts the empty lines since the last event, and stops the harness at `enough`."""
    harness, signs = open_harness(TARGETS[name]), 0
    stream = EventStream(harness.reader().read, (), {})
    with open_box(sandbox_for(harness)) as box:
        for line in harness.run(Job(("Go.",)), box):
            if not box.stopped.is_set():
                signs = 0 if list(stream.feed(line)) else signs + 1
            if signs == enough:
                box.stop()
    return signs


@on("pi", "copilot", "gemini")
def test_a_reply_that_keeps_arriving_is_no_silence(name, model):
    model.script = steps(Trickle())
    assert signs_of_life(name, 20) == 20


@on("gemini", "opencode")
def test_a_sub_agents_command_that_is_not_yet_reported_is_no_silence(name, model):
    main, helper = steps(DELEGATE[name], Say("Done.")), steps(Shell("sleep 20"), Say("Done."))
    model.script = lambda request: (helper if TASK["prompt"] in request.prompt else main)(request)
    assert signs_of_life(name, 15) == 15
    assert len(model.requests) == 2


@on("pi", "copilot")
def test_an_effort_is_sent_and_a_usage_limit_is_told_from_a_rate_limit(name, model):
    if name == "pi":
        with pytest.raises(InputError, match="reasoning"):
            open_harness(f"{TARGETS[name]}+high").identity()
        path = Path.home() / ".pi/agent/models.json"
        path.write_text(path.read_text().replace('"id"', '"reasoning": true, "id"'))
    model.script = steps(UsageLimit())
    seen = converse(f"{TARGETS[name]}+high")

    assert model.requests[0].body["reasoning_effort"] == "high"
    assert [failed.cause for failed in seen.of(Failed)] == ["usage_limit"]


def test_the_token_of_a_claude_subscription_is_never_taken(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    saved = {"type": "oauth", "access": "access-1234", "expires": 9e12}
    write_json(".pi/agent/auth.json", {"anthropic": saved})
    with pytest.raises(SetupError, match="no login"):
        open_harness("pi:anthropic/claude-haiku-4-5").login()
