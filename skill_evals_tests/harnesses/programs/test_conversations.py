"""What Claude Code and Codex have in common, on the real programs."""

import time
from pathlib import Path

import pytest

from skill_evals.cases.model import McpServer
from skill_evals.harnesses.base import Image, ProviderError, Question
from skill_evals.harnesses.registry import open_harness
from skill_evals.traces.events import (
    Damage,
    Failed,
    Finished,
    Listing,
    Model,
    SkillLoad,
    Tokens,
    ToolCall,
    ToolResult,
)
from skill_evals.trials.sandbox import open_box
from skill_evals_tests.harnesses.programs.conversation import converse, sandbox_for
from skill_evals_tests.scripted import (
    CallTool,
    Drop,
    Fail,
    LoadSkill,
    Reply,
    Say,
    Shell,
    WriteFile,
    steps,
)

SCHEMA = {"type": "object", "properties": {"passed": {"type": "boolean"}}, "required": ["passed"]}
PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d4944415478da63fccfc0500f000485018084a98c210000000049454e44ae426082"
)


def ask(target, question):
    harness = open_harness(target)
    with open_box(sandbox_for(harness)) as box:
        (box.workspace / "notes.txt").write_text("not for the judge")
        return harness.ask(question, box)


def test_a_conversation_is_traced_and_goes_nowhere_but_to_the_model(target, model):
    model.script = steps(
        LoadSkill("greet"), Shell("echo 'é'; exit 3"), WriteFile("a.txt", "a\n"), Say("Ahoy.")
    )
    seen = converse(target, "Grüße")

    assert model.requests[0].prompt == "Grüße"
    assert seen.of(Listing) == [Listing(("greet",))]
    assert seen.of(Model) == [Model(model.requests[0].model)]
    assert [(load.name, load.loaded) for load in seen.of(SkillLoad)] == [("greet", True)]
    _, command, write = seen.of(ToolCall)
    assert (command.command, command.turn) == ("echo 'é'; exit 3", 2)
    assert (seen.of(ToolResult)[1].exit_code, seen.outputs[1]) == (3, "é")
    assert (write.kind, Path(write.path).name, seen.new_files) == ("write", "a.txt", {"a.txt"})
    assert seen.usage.tokens == Tokens(input=1600, output=200, cache_read=2400)
    assert seen.events[-1] == Finished("Ahoy.")
    assert not seen.of(Damage)
    assert b"text_delta" not in seen.raw
    assert model.proxied == []


def test_a_follow_up_can_invoke_the_skill_and_its_tokens_count_once(target, model):
    model.script = steps(Shell("true"), Say("One."), Shell("true"), Say("Two."))
    seen = converse(target, "First.", open_harness(target).invoke("greet", "Second.", None))

    assert ["Say ahoy." in request.text for request in model.requests] == [False, False, True, True]
    assert seen.of(SkillLoad) == [SkillLoad("greet", loaded=True, explicit=True)]
    assert seen.of(Finished) == [Finished("One."), Finished("Two.")]
    assert len({call.id for call in seen.of(ToolCall)}) == 2
    assert seen.usage.tokens == Tokens(input=1600, output=200, cache_read=2400)


def test_both_arms_have_the_same_tools(target, model):
    converse(target)
    baseline = converse(target, skills={})

    with_skill, without = model.requests
    assert (with_skill.offers("greet"), without.offers("greet")) == (True, False)
    assert with_skill.tools == without.tools
    assert baseline.of(Listing) == [Listing(())]


def test_a_trial_stopped_at_the_load_still_has_tokens(target, model):
    load = Shell(f"sleep 0.5; cat {open_harness(target).skills_folder}/greet/SKILL.md")
    model.script = lambda request: time.sleep(30) if request.step else load
    seen = converse(target, until=SkillLoad)

    assert (seen.usage.tokens.input, seen.usage.tokens.cache_read) == (400, 600)
    assert seen.usage.cost is None
    assert not seen.of(Failed)


def test_commands_get_the_cases_variables_and_stand_ins_but_not_our_key(target, model):
    model.script = steps(Shell("env"), Shell("date"), Say("Done."))
    own_key = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY"}[target]
    env = {"X_API_TOKEN": "for the case", own_key: "the case's own"}
    seen = converse(target, env=env, home={"bin/date": "#!/bin/sh\necho yesterday"})

    assert {f"{name}={value}" for name, value in env.items()} <= set(seen.outputs[0].splitlines())
    assert "made-up" not in seen.outputs[0]
    assert model.env()[own_key] in str(model.requests[0].headers)
    assert seen.outputs[1] == "yesterday"


def test_the_agent_can_call_a_cases_mcp_server(target, model):
    model.script = steps(CallTool("mcp__sea__tide", {}), Say("Done."))
    server = McpServer("python3", ("-c", Path(__file__).with_name("tide_server.py").read_text()))
    seen = converse(target, mcp_servers={"sea": server}, env={"TIDE": "high"})

    assert [(call.name, call.kind) for call in seen.of(ToolCall)] == [("mcp__sea__tide", "mcp")]
    assert seen.outputs == ["high"]


def test_an_mcp_server_that_does_not_start_is_an_error(target, model):
    seen = converse(target, mcp_servers={"sea": McpServer("no-such-server")}, until=Failed)

    assert "sea" in seen.of(Failed)[0].message


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Fail(429), "rate_limit"),
        (Fail(500), "outage"),
        (Drop(), "outage"),
        (Fail(404, "no such model", details={"code": "model_not_found"}), "bad_model"),
    ],
    ids=["429", "500", "drop", "404"],
)
def test_a_providers_failure_is_never_an_answer(target, model, reply, cause):
    model.script = steps(reply)
    seen = converse(target, "First.", "Never sent.")

    assert [failed.cause for failed in seen.of(Failed)] == [cause]
    assert not seen.of(Finished)


def test_a_wrong_key_is_not_retried(target, model, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
    model.script = steps(Fail(401, "wrong key"))

    with pytest.raises(ProviderError) as raised:
        ask(target, Question("Judge.", "Well?", SCHEMA))

    assert raised.value.cause == "login"
    assert len(model.requests) <= 2


def test_a_question_is_answered_in_its_schema_with_nothing_else_in_sight(target, model):
    model.script = steps(Reply({"passed": True}))
    answer = ask(
        target, Question("Be fair.", "See @notes.txt", SCHEMA, (Image("image/png", PIXEL),))
    )

    (request,) = model.requests
    assert (answer.value, answer.model) == ({"passed": True}, request.model)
    assert answer.tokens == Tokens(input=400, output=50, cache_read=600)
    assert request.schema == SCHEMA
    assert "Be fair." in request.text
    assert "iVBORw0KGgo" in request.text
    assert "not for the judge" not in request.text
    assert not {"Bash", "Read", "Skill", "exec_command", "spawn_agent"} & set(request.tools)
    assert "### `exec_command`" not in request.text


def test_prose_is_no_answer_to_a_question(target, model):
    model.script = steps(Say("Looks fine to me."))

    assert ask(target, Question("Judge.", "Well?", SCHEMA)).value is None
