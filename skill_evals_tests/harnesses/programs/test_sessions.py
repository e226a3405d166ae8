"""What pi, Copilot CLI, Gemini CLI and opencode leave out of their output, or may change in it."""

import json

import pytest

from skill_evals.errors import SetupError
from skill_evals.harnesses.registry import open_harness
from skill_evals.traces.events import Damage, Failed, Finished, Listing, SkillLoad, Tokens, ToolCall
from skill_evals_tests.author import TASK as GREETING
from skill_evals_tests.harnesses.programs.conversation import converse, skill
from skill_evals_tests.scripted import CallTool, Fail, LoadSkill, Say, Shell, steps
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere

TASK = {"description": "Greet", "prompt": "You are the helper."}
DELEGATE = {
    "copilot": CallTool("task", TASK | {"agent_type": "general-purpose", "name": "helper"}),
    "gemini": CallTool("invoke_agent", {"agent_name": "generalist", "prompt": TASK["prompt"]}),
    "opencode": CallTool("task", TASK | {"subagent_type": "general"}),
}


@pytest.fixture(autouse=True)
def logged_in(model, monkeypatch):
    log_in_everywhere(model, monkeypatch)


def read_again(name, lines):
    reader = open_harness(name).reader()
    return [event for line in lines for event in reader.read(json.loads(line))]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("pi", *DELEGATE)]
)
def test_sub_agents_are_seen_and_output_that_has_changed_is_an_error(name, model):
    done = CallTool("complete_task", {"result": {"response": "Done."}})
    helper = steps(LoadSkill("greet"), done if name == "gemini" else Say("Done."))
    main = steps(DELEGATE.get(name, LoadSkill("greet")), Say("Done."))
    model.script = lambda request: (helper if TASK["prompt"] in request.prompt else main)(request)
    seen = converse(TARGETS[name], skills={"greet": skill(), "broken": "---\nname: [\n---\n"})

    replies = len(model.requests)
    assert replies == (4 if name in DELEGATE else 2)
    assert seen.usage.tokens == Tokens(400 * replies, 50 * replies, 600 * replies)
    assert seen.usage.cost is None
    assert seen.of(Listing) == [Listing(("greet",))]
    [load] = seen.of(SkillLoad)
    [call] = [call for call in seen.of(ToolCall) if call.id == load.call]
    assert (load.name, load.loaded, call.subagent) == ("greet", True, name in DELEGATE)

    lines = seen.raw.decode().splitlines()
    assert read_again(name, lines)[-1] == Finished("Done.")
    for renamed in (("tool", "subagent"), ("skills",)):
        kept = [x for x in lines if not any(part in json.loads(x)["type"] for part in renamed)]
        assert isinstance(read_again(name, kept)[-1], Failed)
    uncounted = [line.replace("oken", "_").replace('"usage"', '"_"') for line in lines]
    assert not any(getattr(event, "tokens", None) for event in read_again(name, uncounted))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in DELEGATE]
)
def test_credit_that_runs_out_in_a_sub_agent_is_an_error(name, model):
    main, spent = steps(DELEGATE[name], Say("I could not.")), Fail(402, "No credit balance left.")
    model.script = lambda request: spent if TASK["prompt"] in request.prompt else main(request)
    seen = converse(TARGETS[name])

    assert [event.cause for event in seen.of(Failed | Finished)] == ["usage_limit"]


@pytest.mark.needs("copilot")
def test_what_copilot_masks_is_reported_as_lost(model):
    model.script = steps(Shell("echo $GITHUB_TOKEN"), Say("Done."))
    seen = converse(TARGETS["copilot"], env={"GITHUB_TOKEN": "tok_0123456789abcdef"})

    assert seen.outputs == ["******"]
    assert [damage.masked for damage in seen.of(Damage)] == [True]


@pytest.mark.needs("copilot", "bwrap")
def test_a_masked_trial_is_not_paid_for_again(author, monkeypatch):
    log_in_everywhere(author.model, monkeypatch)
    author.model.script = steps(Shell("echo $GITHUB_TOKEN"), Say("Done."))
    case = {"prompt": "Print it", "checks": [{"command_not_ran": "git push"}]}
    author.skill([case | {"env": {"GITHUB_TOKEN": "tok_0123456789abcdef"}}])
    flags = ("--target", TARGETS["copilot"], "--runs", 1)
    first, again = author.run(*flags), author.run(*flags)

    assert (len(first.launches), len(again.launches)) == (2, 0)
    assert again.evaluation["verdict"] == "incomplete"


@pytest.mark.needs("gemini", "bwrap")
def test_a_model_that_ignores_an_invocation_in_words_fails_the_task(author, monkeypatch):
    log_in_everywhere(author.model, monkeypatch)
    author.model.script = steps(Say("Hello"))
    author.skill([GREETING | {"invoke_skill": True}])
    [trial] = author.run("--target", TARGETS["gemini"], "--runs", 1).trials("ada")

    assert (trial["outcome"], trial["score"]) == ("fail", 0)


@pytest.mark.parametrize("name", ["pi", *DELEGATE])
def test_a_program_that_prints_something_else_is_an_error(name, tmp_path, monkeypatch):
    program = tmp_path / name
    program.write_text("#!/bin/sh\necho 9.9.9; echo '{\"type\": \"answer\"}'; echo 'All new' >&2")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    seen = converse(TARGETS[name])

    [failed] = seen.of(Failed)
    assert (failed.cause, seen.of(Finished)) == ("crash", [])
    assert "All new" in failed.message
    with pytest.raises(SetupError, match="no sandbox of its own"):
        converse(TARGETS[name], network=False)
