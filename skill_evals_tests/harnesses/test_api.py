import base64
import json
import os
import threading
import time

import pytest

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.api import loop
from skill_evals.harnesses.base import Image, Job, ProviderError, Question
from skill_evals.harnesses.registry import open_harness
from skill_evals.sandbox.sandbox import Sandbox, open_box
from skill_evals.traces.events import (
    Failed,
    Finished,
    Listing,
    Message,
    Model,
    Retry,
    SkillLoad,
    Tokens,
    ToolCall,
    ToolResult,
    Usage,
)
from skill_evals_tests.scripted import (
    CallTool,
    Drop,
    Fail,
    LoadSkill,
    ReadFile,
    Reply,
    Say,
    ScriptedModel,
    Shell,
    WriteFile,
    steps,
)
from skill_evals_tests.scripted.anthropic_messages import MessagesRequest

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
QUESTION = Question(
    "Grade.", "Is it red?", {"type": "object", "properties": {"passed": {"type": "boolean"}}}
)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(loop, "RETRY_SECONDS", (0, 0))
    with ScriptedModel() as served:
        for name, value in served.env().items():
            monkeypatch.setenv(name, value)
        yield served


@pytest.fixture
def box():
    with open_box(Sandbox("file_tools")) as opened:
        yield opened


def install(box, name, frontmatter="description: Knows the tides.", body="High tide is at 6."):
    folder = box.workspace / ".agents/skills" / name
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\n{frontmatter}\n---\n{body}\n", encoding="utf-8")
    return folder


def live_events(box, *prompts, target="api"):
    harness = open_harness(target)
    reader = harness.reader()
    for line in harness.run(Job(prompts or ("Go.",)), box):
        yield from reader.read(json.loads(line)) if line else ()


def converse(box, *prompts, target="api"):
    return list(live_events(box, *prompts, target=target))


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def result_of(model, box, call):
    model.script = steps(call, Say("Done."))
    events = converse(box)
    assert events[-1] == Finished()
    return only(ToolResult, events)[0]


def test_the_agent_loads_a_skill_reads_its_reference_and_writes_a_file(model, box):
    (install(box, "tide-table") / "ports.md").write_text("Wick: +10 min")
    model.answers_as = "claude-exact-1"
    model.script = steps(
        LoadSkill("tide-table"),
        ReadFile(".agents/skills/tide-table/ports.md"),
        WriteFile("out/tide.txt", "6:10 ☾"),
        Say("At 6:10."),
    )

    events = converse(box)

    calls = only(ToolCall, events)
    assert events[0] == Listing(("tide-table",))
    assert [(call.kind, call.turn) for call in calls] == [("skill", 1), ("read", 2), ("write", 3)]
    assert only(SkillLoad, events) == [SkillLoad("tide-table", loaded=True, call=calls[0].id)]
    assert set(only(Model, events)) == {Model("claude-exact-1")}
    assert only(Usage, events)[-1].tokens == Tokens(1600, 200, cache_read=2400)
    assert events[-2:] == [Message("assistant", "At 6:10."), Finished()]
    assert (box.workspace / "out/tide.txt").read_bytes() == "6:10 ☾".encode()
    first, last = model.requests[0], model.requests[-1]
    assert first.tools["skill_tide_table"]["description"] == "Knows the tides."
    assert "High tide" not in first.text
    assert "High tide is at 6." in last.tool_results[0]
    assert ".agents/skills/tide-table/" in last.tool_results[0]
    assert last.tool_results[1] == "Wick: +10 min"


def test_a_skill_kept_from_the_model_loads_only_when_invoked(model, box):
    install(box, "tides", "description: Tides.\ndisable-model-invocation: true")

    events = converse(box, open_harness("api").invoke("tides", "When?", None))

    assert events[:2] == [Listing(("tides",)), SkillLoad("tides", loaded=True, explicit=True)]
    assert not model.requests[0].offers("tides")
    assert "High tide is at 6." in model.requests[0].prompt
    assert model.requests[0].prompt.endswith("When?")


def test_skills_with_like_or_long_names_each_get_a_tool_the_api_accepts(model, box):
    names = ["a-b", "a_b", "a.b", "潮汐", "x" * 63 + "1", "x" * 63 + "2"]
    for name in names:
        install(box, name)

    converse(box)

    tools = [name for name in model.requests[0].tools if name.startswith("skill_")]
    assert len(tools) == len(names)
    assert all(name.isascii() and name.isidentifier() and len(name) <= 64 for name in tools)


def test_a_skill_with_broken_frontmatter_is_not_registered_and_the_listing_says_why(model, box):
    install(box, "tides", "- a list")

    listing = converse(box)[0]

    assert listing.skills == ()
    assert listing.complaint.startswith("tides: the frontmatter")


def test_a_follow_up_continues_the_conversation_and_only_then_pays_for_the_cache(model, box):
    model.script = steps(Say("One."), Say("Two."))

    events = converse(box, "First?", "Second?")

    assert len(only(Finished, events)) == 2
    assert model.requests[1].prompt == "First?\nSecond?"
    assert [request.text.count("ephemeral") for request in model.requests] == [0, 1]


@pytest.mark.parametrize("path", ["../home/.gitconfig", "{outside}/key", "link/key", "to-key"])
def test_file_tools_stay_in_the_workspace(model, box, tmp_path, path):
    (tmp_path / "key").write_text("private")
    (box.workspace / "link").symlink_to(tmp_path)
    (box.workspace / "to-key").symlink_to(tmp_path / "key")
    path = path.format(outside=tmp_path)

    for call in (ReadFile(path), WriteFile(path, "x"), CallTool("list_files", {"path": path})):
        assert result_of(model, box, call).denied

    assert (tmp_path / "key").read_text() == "private"


def test_a_listing_names_links_without_following_them(model, box, tmp_path):
    (tmp_path / "key").touch()
    (box.workspace / "link").symlink_to(tmp_path)
    (box.workspace / "src").mkdir()
    (box.workspace / "src/app.py").touch()

    assert result_of(model, box, CallTool("list_files", {})).output == "link\nsrc/\nsrc/app.py"


@pytest.mark.parametrize(
    "call",
    [
        ReadFile("pipe"),
        WriteFile("pipe", "x"),
        ReadFile("loop"),
        ReadFile("missing"),
        ReadFile("."),
        ReadFile("a\0b"),
        ReadFile("x" * 5000),
        CallTool("read_file", {}),
        CallTool("write_file", {"path": ["a"], "content": "x"}),
        CallTool("locate", {"path": "."}),
        Shell("echo no sandbox, so no shell"),
    ],
)
def test_a_bad_call_fails_and_the_conversation_goes_on(model, box, call):
    os.mkfifo(box.workspace / "pipe")
    (box.workspace / "loop").symlink_to("loop")

    result = result_of(model, box, call)

    assert result.failed
    assert str(box.workspace) not in result.output
    assert "shell" not in model.requests[0].tools


def test_a_huge_file_is_read_a_part_at_a_time(model, box):
    with (box.workspace / "log").open("wb") as log:
        log.write(b"first\n" + b"x" * 60_000)
        log.truncate(1 << 32)

    start = result_of(model, box, ReadFile("log")).output
    rest = result_of(model, box, CallTool("read_file", {"path": "log", "offset": 6})).output

    assert start == "first\n\n[the file goes on: read it with offset 6]"
    assert rest.startswith("xxx") and len(rest) < 51_000


@pytest.mark.needs("bwrap")
def test_in_a_sandbox_the_agent_has_a_shell_that_shares_its_paths(model):
    command = "seq 100000; echo made > note; exit 3"
    model.script = steps(Shell(command), ReadFile("/workspace/note"), Say("Done."))
    with open_box(Sandbox("bubblewrap"), network=False) as box:
        events = converse(box)

    ran, read = only(ToolResult, events)
    assert only(ToolCall, events)[0].command == command
    assert (ran.exit_code, ran.failed, read.output) == (3, True, "made\n")
    assert ran.output.startswith("1\n") and "\n100000\n" in ran.output
    assert len(ran.output) < 51_000


@pytest.mark.parametrize(
    ("failure", "cause", "requests"),
    [
        (Fail(401, "invalid x-api-key"), "login", 1),
        (Fail(404, "model: nope"), "bad_model", 1),
        (Fail(400, "Your credit balance is too low"), "usage_limit", 1),
        (
            Fail(429, "No.", details={"details": {"error_code": "enforced_spend_limit_reached"}}),
            "usage_limit",
            1,
        ),
        (Fail(400, "prompt is too long: 2000001 tokens"), "setup", 1),
        (Fail(429, "Later.", {"retry-after": 3600}), "usage_limit", 1),
        (Fail(429, "Slow down."), "rate_limit", 3),
        (Fail(529, "Overloaded"), "outage", 3),
        (Drop(), "outage", 3),
    ],
)
def test_a_providers_failure_is_an_error_with_its_cause(model, box, failure, cause, requests):
    model.script = steps(failure)

    events = converse(box)

    assert isinstance(events[-1], Failed)
    assert (events[-1].cause, len(model.requests)) == (cause, requests)
    assert not only(Finished, events)


def test_a_passing_outage_does_not_cost_the_turns_already_paid_for(model, box):
    replies = iter([WriteFile("a", "x"), Fail(500, "Oops"), Say("Done.")])
    model.script = lambda request: next(replies)

    events = converse(box)

    assert only(Retry, events) == [Retry("outage")]
    assert len(only(ToolCall, events)) == 1
    assert events[-1] == Finished()


def test_outgrowing_the_context_is_the_agents_doing(model, box):
    model.script = steps(ReadFile("a"), Fail(400, "prompt is too long: 2000001 tokens"))

    events = converse(box, "First?", "Second?")

    assert len(only(Finished, events)) == 2
    assert not only(Failed, events)


@pytest.mark.parametrize(("reason", "ending"), [(b'"max_tokens"', Finished), (b"null", Failed)])
def test_a_call_in_a_reply_that_was_cut_off_is_not_run(model, box, monkeypatch, reason, ending):
    respond = MessagesRequest.respond
    cut = (b'"stop_reason": "tool_use"', b'"stop_reason": ' + reason)
    monkeypatch.setattr(
        MessagesRequest, "respond", lambda *given: [part.replace(*cut) for part in respond(*given)]
    )
    model.script = steps(WriteFile("half.txt", "ha"))

    assert isinstance(converse(box)[-1], ending)
    assert not (box.workspace / "half.txt").exists()


def test_stopping_the_box_at_a_call_runs_no_tool_and_asks_nothing_more(model, box):
    model.script = steps(WriteFile("late.txt", "x"))

    for event in live_events(box):
        if isinstance(event, ToolCall):
            box.stop()

    assert not (box.workspace / "late.txt").exists()
    assert len(model.requests) == 1


def test_stopping_the_box_abandons_a_request_in_flight(model, box):
    release = threading.Event()

    def stall(request):
        box.stop()
        release.wait(60)
        return Say("Too late.")

    model.script = stall
    began = time.monotonic()
    events = converse(box)
    waited = time.monotonic() - began
    release.set()

    assert events == [Listing(())]
    assert waited < 60


def test_a_question_is_asked_with_its_schema_and_images_and_no_tools(model, box):
    model.script = steps(Reply({"passed": True}))
    question = Question(
        QUESTION.system,
        QUESTION.text,
        QUESTION.schema,
        (Image("image/gif", base64.b64decode(PIXEL)),),
    )

    answer = open_harness("api:haiku").ask(question, box)

    request = model.requests[0]
    assert (answer.value, answer.model) == ({"passed": True}, "claude-haiku-5-5")
    assert answer.tokens == Tokens(400, 50, cache_read=600)
    assert request.schema["properties"] == QUESTION.schema["properties"]
    assert request.body["messages"][0]["content"][0]["source"]["data"] == PIXEL
    assert not request.tools


def test_a_question_answered_in_prose_has_no_value_and_a_refused_one_raises(model, box):
    model.script = steps(Say("I think so."))
    assert open_harness("api").ask(QUESTION, box).value is None

    model.script = steps(Fail(401, "invalid x-api-key"))
    with pytest.raises(ProviderError) as refused:
        open_harness("api").ask(QUESTION, box)
    assert refused.value.cause == "login"


def test_a_schema_that_the_api_cannot_enforce_is_asked_for_in_words(model, box):
    model.script = steps(Say('```json\n{"passed": true}\n```'))
    untyped = {"required": ["passed"], "properties": {"passed": {}}}

    assert open_harness("api").ask(Question("Grade.", "Red?", untyped), box).value == {
        "passed": True
    }
    assert json.dumps(untyped) in model.requests[0].body["system"]
    assert "output_config" not in model.requests[0].body


def test_a_gateways_credentials_are_secrets_too(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://me:made-up-password@gateway.invalid")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: tides\nX-Auth: Bearer made-up-token")

    secrets = open_harness("api").login().secrets
    assert set(secrets.values()) == {"made-up-key", "made-up-password", "made-up-token"}


def test_a_token_logs_in_where_there_is_no_key(model, box, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "")
    with pytest.raises(SetupError, match="ANTHROPIC_API_KEY"):
        open_harness("api").login()

    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "made-up-token\n")
    converse(box)

    assert open_harness("api").login().secrets == {"ANTHROPIC_AUTH_TOKEN": "made-up-token"}
    assert model.requests[0].headers["Authorization"] == "Bearer made-up-token"


def test_the_identity_names_the_endpoint_without_its_password(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://me:hunter2@gateway.invalid/anthropic/?key=k")
    assert open_harness("api").identity().endpoint == "https://gateway.invalid/anthropic"

    monkeypatch.setenv("ANTHROPIC_BASE_URL", "gateway.invalid")
    with pytest.raises(SetupError, match="ANTHROPIC_BASE_URL"):
        open_harness("api").identity()


def test_another_version_of_the_loop_cannot_be_pinned():
    with pytest.raises(InputError, match="pin skill-evals itself"):
        open_harness("api@1.0").identity()
