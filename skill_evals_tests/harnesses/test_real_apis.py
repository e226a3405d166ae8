"""What real providers turn down or charge for, and that the scripted model is as strict."""

import json
from io import BytesIO
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import PIL.Image
import pytest
from jsonschema import Draft202012Validator

from skill_evals.grading.base import object_schema
from skill_evals.harnesses.base import Image, Question
from skill_evals.harnesses.questions import content_of, is_strict
from skill_evals.harnesses.registry import open_harness
from skill_evals.traces.events import Failed, Tokens, ToolResult, Usage
from skill_evals.traces.trace import Summary
from skill_evals.trials.prices import known_cost, trial_cost
from skill_evals_tests.harnesses.test_api import QUESTION, box, converse, model, only
from skill_evals_tests.scripted import (
    CallTool,
    CutOff,
    ReadFile,
    Refuse,
    Reply,
    Say,
    UsageLimit,
    rules,
    steps,
)

__all__ = ["box", "model"]

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "a"}]}


def asking(content="Well?", **more):
    messages = [{"role": "user", "content": content}]
    return {"model": "m", "max_tokens": 9, "messages": messages} | more


def with_images(count, side, media_type="image/png"):
    PIL.Image.new("1", (side, 1)).save(content := BytesIO(), "PNG")
    images = (Image(media_type, content.getvalue()),) * count
    return asking(content_of(Question("", "Well?", {}, images)))


def in_schema(**properties):
    return asking(output_config={"format": {"schema": object_schema(**properties)}})


def strict(schema):
    return {"input": [], "text": {"format": {"strict": True, "schema": schema}}}


@pytest.mark.parametrize(
    ("path", "body", "complaint"),
    [
        ("messages", asking(" "), "non-whitespace"),
        ("messages", asking("word " * 900), "prompt is too long"),
        ("messages", asking(messages=[CALL]), "needs its `tool_result`"),
        ("messages", asking(tools=[{"name": "a b"}]), "should match"),
        ("messages", with_images(1, 8001), "8000 pixels"),
        ("messages", with_images(21, 2001), "2000 pixels"),
        ("messages", with_images(101, 1), "too many images"),
        ("messages", with_images(1, 1, "image/jpeg"), "does not match"),
        ("messages", in_schema(score=NUMBER | {"minimum": 0}), "'minimum' is not supported"),
        ("messages", in_schema(more={"$ref": "#"}), "recursive"),
        ("responses", strict(object_schema(a=TEXT) | {"required": []}), "'required' must list"),
        ("responses", {"input": [{"type": "function_call", "call_id": "a"}]}, "No tool output"),
        ("chat/completions", {"messages": [{"role": "tool", "tool_call_id": "a"}]}, "must answer"),
        ("models/m:generateContent", {"contents": [{"parts": []}]}, "must not be empty"),
    ],
)
def test_the_scripted_model_rejects_what_is_invalid(model, path, body, complaint):
    model.context_tokens = 1000
    with pytest.raises(HTTPError) as rejected:
        build_opener(ProxyHandler({})).open(
            Request(f"{model.url}/v1/{path}", json.dumps(body).encode())
        )
    with rejected.value as response:
        assert (response.status, complaint in response.read().decode()) == (400, True)


@pytest.mark.parametrize(
    ("schema", "value", "enforced"),
    [
        (object_schema(score=NUMBER | {"minimum": 0, "maximum": 100}), {"score": 7}, True),
        (
            object_schema(a={"$ref": "#/definitions/note"}) | {"definitions": {"note": TEXT}},
            {"a": "fine"},
            False,
        ),
        (
            object_schema(a={"type": "object", "additionalProperties": NUMBER}),
            {"a": {"b": 1}},
            False,
        ),
        (object_schema(a={"type": "object"}), {"a": {"b": 1}}, False),
        ({"type": "object", "required": ["a"]}, {"a": 1}, False),
        ({"type": "object", "required": ["a"], "properties": {"b": TEXT}}, {"a": 1}, False),
        (object_schema(a={"type": "array", "items": {"$ref": "#"}}), {"a": []}, False),
        ({"type": "object", "properties": {f"a{n}": TEXT for n in range(25)}}, {"a0": ""}, False),
    ],
)
def test_any_schema_can_be_satisfied_by_the_judge(model, box, schema, value, enforced):
    model.script = steps(Reply(value))
    assert open_harness("api").ask(Question("Grade.", "Well?", schema), box).value == value
    request = model.requests[-1]
    assert Draft202012Validator(request.schema or schema).is_valid(value)
    assert (json.dumps(schema) not in request.body["system"]) == enforced == bool(request.schema)


@pytest.mark.parametrize(
    "part",
    [
        NUMBER | {"minimum": 0},
        TEXT | {"format": "uri"},
        TEXT | {"not": {"const": ""}},
        {"type": "array", "items": TEXT, "uniqueItems": True},
        {"properties": {"b": TEXT}, "required": ["b"], "additionalProperties": False},
    ],
)
def test_only_a_schema_that_openai_takes_counts_as_strict(part):
    schema = object_schema(a=part)
    assert is_strict(schema) == (not list(rules.responses(strict(schema))))


@pytest.mark.parametrize(
    ("reply", "stopped"),
    [(Refuse(), "refusal"), (CutOff('{"pas'), "max_tokens"), (Say("Yes."), None)],
)
def test_a_judge_says_why_it_was_stopped(model, box, reply, stopped):
    model.script = steps(reply)
    for target in ("api", f"local:{model.url}#m"):
        answer = open_harness(target).ask(QUESTION, box)
        assert (answer.value, answer.stopped) == (None, stopped)


def test_a_usage_limit_is_not_waited_for(model, box):
    model.script = steps(UsageLimit())
    assert [failed.cause for failed in only(Failed, converse(box))] == ["usage_limit"]
    assert len(model.requests) == 1


def test_only_a_call_that_ran_nothing_is_rejected(model, box):
    model.script = steps(CallTool("nope", {}), CallTool("read_file", {}), ReadFile("a"), Say("No."))
    assert [result.rejected for result in only(ToolResult, converse(box))] == [True, True, False]


def test_an_effort_is_sent_and_is_part_of_the_identity(model, box):
    converse(box, target="api+low")
    assert model.requests[0].body["output_config"] == {"effort": "low"}
    assert open_harness("api+low").identity() != open_harness("api").identity()


def test_a_long_context_is_priced_by_request():
    name, short, long = "claude-sonnet-4-5", Tokens(90_000, 100), Tokens(270_000, 300)

    def cost(*totals):
        summary = Summary()
        for tokens in totals:
            summary.add(Usage(tokens))
        return trial_cost(name, summary)

    assert cost(short, short + short, long) == pytest.approx(3 * known_cost(name, short, None))
    assert cost(Tokens(270_000, 1), long) == known_cost(name, long, None) > 4 * cost(short)
