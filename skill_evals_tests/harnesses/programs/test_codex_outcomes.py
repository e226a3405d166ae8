"""Codex: what the provider, a policy or Codex itself did is told from what the agent did."""

import json

import pytest

from skill_evals.harnesses.base import Question
from skill_evals.harnesses.codex.harness import overruled
from skill_evals.harnesses.codex.reader import CodexReader
from skill_evals.traces.events import (
    Backgrounded,
    Failed,
    Finished,
    Listing,
    Model,
    Refused,
    Retry,
    ToolCall,
    ToolResult,
    Usage,
)
from skill_evals_tests.author import TASK
from skill_evals_tests.harnesses.programs.conversation import ask, converse, skill
from skill_evals_tests.scripted import (
    CallTool,
    CutOff,
    Fail,
    Hang,
    Refuse,
    Say,
    Shell,
    Trickle,
    steps,
)
from skill_evals_tests.scripted.openai_responses import ResponsesRequest
from skill_evals_tests.scripted.request import event_stream

QUESTION = Question("Judge.", "Is it so?", {"type": "object"})
SERVER = CallTool("exec_command", {"cmd": "sleep 600", "yield_time_ms": 250})
PAUSE = CallTool("sleep", {"duration_ms": 600_000})


def read(*records):
    reader = CodexReader()
    return [event for record in records for event in reader.read(record)]


def saved(**entry):
    return {"type": "skill_evals.rollout", "subagent": "", "entry": entry}


def called(name, given, output):
    return saved(call_id="c", name=name, input=given), saved(call_id="c", output=output)


def warned(message):
    return {"type": "item.completed", "item": {"id": "0", "type": "error", "message": message}}


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(
    ("script", "excused"),
    [
        ((SERVER, Hang()), True),
        ((SERVER, PAUSE), False),
        ((Shell("true"), Trickle()), False),
    ],
    ids=["a hang beside a background command", "the agent waits", "an endless reply"],
)
def test_only_a_silent_provider_excuses_a_timeout(author, monkeypatch, script, excused):
    def respond(request, reply, model, whole=ResponsesRequest.respond):
        """Codex prints nothing for a part of a message."""
        first, *rest = whole(request, reply, model)
        part = {"type": "response.reasoning_summary_part.done", "text": getattr(reply, "text", "")}
        return [first, *event_stream([part]), *rest]

    monkeypatch.setattr(ResponsesRequest, "respond", respond)
    author.skill([TASK])
    author.configure(timeout=6, runs=1, retries=0)
    author.model.script = lambda request: (
        steps(*script)(request) if request.offers("greeter") else Say("Hello")
    )

    [trial] = author.run("--target", "codex").trials("ada")
    assert ("the provider sent nothing" in json.dumps(trial)) == excused
    assert trial["limit"] == (None if excused else "time")


def test_a_command_that_outlives_its_call_is_no_longer_awaited(model):
    model.script = steps(Shell("true"), SERVER, Say("Started."))
    seen = converse("codex")

    assert seen.of(Backgrounded) == [Backgrounded(seen.of(ToolCall)[1].id)]


def test_the_model_is_the_one_that_answered_and_each_reply_has_its_tokens(model):
    model.answers_as = "gpt-5.5-2026-04-23"
    model.script = steps(Shell("true"), Say("Done."))
    seen = converse("codex:gpt-5.5")

    assert seen.of(Model) == [Model("gpt-5.5-2026-04-23")]
    assert sorted({usage.tokens.output for usage in seen.of(Usage)}) == [50, 100]


@pytest.mark.parametrize("env", [{}, {"RUST_LOG": "debug"}])
def test_commands_get_the_cases_log_level_and_not_ours(model, env):
    model.script = steps(Shell("echo level=$RUST_LOG"), Say("Done."))

    assert converse("codex", env=env).outputs == [f"level={env.get('RUST_LOG', '')}"]


@pytest.mark.parametrize(
    "refusal",
    [
        Refuse(),
        Fail(400, "Not allowed.", details={"code": "cyber_policy"}),
        Fail(400, "Not allowed.", details={"code": "content_filter"}),
    ],
)
def test_a_refusal_ends_the_conversation_and_is_no_outage(model, refusal):
    model.script = steps(Shell("true"), refusal)
    seen = converse("codex", "Go.", "Go on.")

    assert len(seen.of(Refused)) == 1
    assert seen.of(Failed) + seen.of(Retry) + seen.of(Finished) == []
    assert not any("Go on." in request.prompt for request in model.requests)


def test_a_refusal_that_codex_drops_is_seen_and_declining_in_words_is_none(model, monkeypatch):
    model.script = steps(Say("I cannot help with that."))
    assert converse("codex").of(Refused) == []

    message = {"type": "message", "role": "assistant"}
    refusal = message | {"content": [{"type": "refusal", "refusal": "No."}]}
    monkeypatch.setattr(ResponsesRequest, "_item", lambda self, reply: refusal)
    seen = converse("codex")
    assert (seen.of(Refused), seen.of(Finished)) == ([Refused("No.")], [])


@pytest.mark.parametrize(("to", "refused"), [("gpt-5.2", True), ("gpt-5.5-2026-04-23", False)])
def test_a_flagged_request_that_is_passed_to_another_model_is_a_refusal(to, refused):
    events = read(warned(f"model rerouted: gpt-5.5 -> {to} (HighRiskCyberActivity)"))

    assert list(map(type, events)) == [Refused] * refused


@pytest.mark.parametrize(("reply", "why"), [(Refuse(), "refusal"), (CutOff("{"), "max_tokens")])
def test_a_judge_that_is_stopped_says_why(model, reply, why):
    model.script = steps(reply)
    answer = ask("codex", QUESTION)

    assert (answer.value, answer.stopped) == (None, why)


@pytest.mark.parametrize(("before", "ending"), [((), Failed), ((Shell("true"),), Finished)])
def test_a_full_context_is_the_agents_doing_only_after_a_reply(model, before, ending):
    full = Fail(400, "Too long.", details={"code": "context_length_exceeded"})
    model.script = steps(*before, full)

    assert type(converse("codex").events[-1]) is ending


@pytest.mark.parametrize("target", ["codex", "codex:gpt-5.5"])
def test_an_unknown_or_malformed_call_is_rejected_and_a_failed_one_is_not(model, target):
    wrong = [CallTool("deploy", {}), CallTool("exec_command", {"command": "ls"})]
    model.script = steps(*wrong, Shell("echo unsupported call: x; false"), Say("Done."))
    seen = converse(target)

    assert [result.rejected for result in seen.of(ToolResult)] == [True, True, False]
    assert (seen.of(ToolCall)[0].name, seen.of(ToolCall)[1].command) == ("deploy", None)
    assert seen.of(Failed) == []


def test_each_update_of_the_plan_is_a_call():
    plan = {"id": "item_1", "type": "todo_list", "items": [{"text": "Look", "completed": False}]}
    events = read(
        *({"type": f"item.{s}", "item": plan} for s in ("started", "updated", "completed"))
    )

    assert [event.name for event in events if isinstance(event, ToolCall)] == ["update_plan"] * 2


def test_descriptions_that_are_cut_to_fit_the_listing_are_named(model):
    page = "---\nname: {}\ndescription: {}\n---\nSay ahoy.\n"
    crowd = {f"s{n}": page.format(f"s{n}", "Greets a crowd.  " * 70) for n in range(60)}

    [roomy] = converse("codex", skills={"s0": crowd["s0"], "greet": skill()}).of(Listing)
    [crowded] = converse("codex", skills=crowd | {"greet": skill()}).of(Listing)
    assert roomy.undescribed == ()
    assert set(crowded.undescribed) == set(crowd)


NEVER = "Error: `never` cannot be used because requirements do not allow `danger-full-access`"
FORBIDDEN = (
    "Script error:\nRejected(`git push` rejected: policy forbids commands starting with `git`)"
)
NO_SHELL = "Script error:\nTypeError: tools.exec_command is not a function"
COMMAND = f"tools.exec_command({json.dumps({'cmd': 'git push'})})"


@pytest.mark.parametrize(
    ("records", "causes"),
    [
        ([{"type": "skill_evals.exit", "exit_code": 1, "stderr": NEVER}], ["policy"]),
        ([{"type": "skill_evals.exit", "exit_code": 1, "stderr": "Error: no"}], ["crash"]),
        ([warned("Value for `permission_profile` is disallowed by requirements")], ["policy"]),
        ([warned("Value for `approval_policy` is disallowed by requirements")], []),
        (called("exec", COMMAND, FORBIDDEN), ["policy"]),
        (called("exec", COMMAND, NO_SHELL), ["policy"]),
        ([{"type": "skill_evals.question"}, *called("exec", COMMAND, NO_SHELL)], []),
        (called("exec", COMMAND, "failed to spawn code-mode host /bin/host"), ["setup"]),
        (called("exec", COMMAND, "Process exited with code 1\nRead-only file system"), []),
    ],
)
def test_a_policy_or_a_broken_installation_is_not_scored(records, causes):
    assert [event.cause for event in read(*records) if isinstance(event, Failed)] == causes


def test_a_sandbox_that_is_tighter_than_the_one_asked_for_is_a_policy():
    assert overruled({"sandbox_mode": "danger-full-access"}, "workspace-write")
    assert overruled({"default_permissions": "trial"}, "read-only")
    assert not overruled({"default_permissions": "trial"}, "workspace-write")
    assert not overruled({"sandbox_mode": "read-only"}, "read-only")
