"""What Claude Code and Codex can do beyond the conformance suite, on the real programs."""

import json
import time
from pathlib import Path

import pytest

from skill_evals.cases.model import McpServer
from skill_evals.grading.base import object_schema
from skill_evals.harnesses.base import Image, ProviderError, Question
from skill_evals.harnesses.registry import open_harness
from skill_evals.traces.events import (
    Failed,
    SkillLoad,
    ToolCall,
)
from skill_evals_tests.harnesses.programs.conversation import ask, converse
from skill_evals_tests.scripted import (
    CallTool,
    Fail,
    Reply,
    Say,
    Shell,
    steps,
)

SCHEMA = object_schema(passed={"type": "boolean"})
PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d4944415478da63fccfc0500f000485018084a98c210000000049454e44ae426082"
)


def test_a_trial_stopped_at_the_load_still_has_tokens(target, model):
    load = Shell(f"sleep 0.5; cat {open_harness(target).skills_folder}/greet/SKILL.md")
    model.script = lambda request: time.sleep(30) if request.step else load
    seen = converse(target, until=SkillLoad)

    assert (seen.usage.tokens.input, seen.usage.tokens.cache_read) == (400, 600)
    assert seen.usage.cost is None
    assert not seen.of(Failed)


def test_the_agent_can_call_a_cases_mcp_server(target, model):
    model.script = steps(CallTool("mcp__sea__tide", {}), Say("Done."))
    server = McpServer("python3", ("-c", Path(__file__).with_name("tide_server.py").read_text()))
    seen = converse(target, mcp_servers={"sea": server}, env={"TIDE": "high"})

    assert [(call.name, call.kind) for call in seen.of(ToolCall)] == [("mcp__sea__tide", "mcp")]
    assert seen.outputs == ["high"]


def test_an_mcp_server_that_does_not_start_is_an_error(target, model):
    seen = converse(target, mcp_servers={"sea": McpServer("no-such-server")}, until=Failed)

    assert "sea" in seen.of(Failed)[0].message


def test_a_model_that_does_not_exist_is_an_error(target, model):
    model.script = steps(Fail(404, "no such model", details={"code": "model_not_found"}))

    assert [failed.cause for failed in converse(target).of(Failed)] == ["bad_model"]


def test_a_wrong_key_is_not_retried(target, model, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
    model.script = steps(Fail(401, "wrong key"))

    with pytest.raises(ProviderError) as raised:
        ask(target, Question("Judge.", "Well?", SCHEMA))

    assert raised.value.cause == "login"
    assert len(model.requests) <= 2


def test_a_question_can_hold_an_image(target, model):
    model.script = steps(Reply({"passed": True}))
    ask(target, Question("Be fair.", "Well?", SCHEMA, (Image("image/png", PIXEL),)))

    assert "iVBORw0KGgo" in model.requests[0].text


def test_prose_is_no_answer_to_a_question(target, model):
    model.script = steps(Say("Looks fine to me."))

    assert ask(target, Question("Judge.", "Well?", SCHEMA)).value is None


def test_an_authors_loose_schema_can_be_answered(target, model):
    loose = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {"passed": {"type": "boolean"}, "notes": {}},
        "required": ["passed"],
    }
    model.script = steps(Reply({"passed": True}))

    assert ask(target, Question("Judge.", "Well?", loose)).value == {"passed": True}
    assert '"strict": true' not in json.dumps(model.requests[0].body.get("text"))
    assert "notes" in json.dumps(model.requests[0].body)
