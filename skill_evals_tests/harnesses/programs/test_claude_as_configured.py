"""A trial gets the operator's own Claude Code, and reads what real providers do."""

import os
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from skill_evals.harnesses.base import Question
from skill_evals.harnesses.claude import harness
from skill_evals.harnesses.registry import open_harness
from skill_evals.sandbox.sandbox import open_box
from skill_evals.traces.events import (
    Failed,
    Finished,
    Listing,
    Model,
    Refused,
    ToolResult,
    Truncated,
)
from skill_evals_tests.author import TASK
from skill_evals_tests.harnesses.programs.conversation import ask, converse, sandbox_for, skill
from skill_evals_tests.scripted import (
    CallTool,
    CutOff,
    Fail,
    LoadSkill,
    Refuse,
    Say,
    ScriptedModel,
    Shell,
    steps,
)
from skill_evals_tests.scripted.programs import write_json

QUESTION = Question("Judge.", "Is it so?", {"type": "object"})
TOO_LONG = Fail(400, "prompt is too long: 1300000 tokens > 1000000 maximum")
ENDINGS = Refused | Truncated | Finished | Failed
PER_MODEL = {"modelSettings": {"claude-sonnet-5-6": {"effortLevel": "xhigh"}}}


def configure(**settings):
    write_json(".claude/settings.json", settings)


def plain_request(model, folder, name):
    """The first request of `claude -p`, whose own traffic ends at the refusing proxy."""
    (page := folder / ".claude/skills/greet/SKILL.md").parent.mkdir(parents=True)
    page.write_text(skill())
    (folder / ".git").mkdir()
    seen = len(model.requests)
    argv = ["claude", "-p", f"--model={name}"]
    subprocess.run(argv, input=b"Go.", cwd=folder, capture_output=True, check=True, timeout=60)
    return model.requests[seen]


def comparable(request):
    """All but the prompt's text, and the differences that docs/harnesses.md lists."""
    headers = {name.lower(): value for name, value in request.headers.items()}
    del headers["content-length"], headers["x-claude-code-session-id"]
    betas = headers.pop("anthropic-beta").split(",")
    body = {k: v for k, v in request.body.items() if k not in ("messages", "system", "metadata")}
    body["thinking"] = {k: v for k, v in body["thinking"].items() if k != "display"}
    body["tools"] = {
        name: set(tool["input_schema"].get("properties", ())) - {"run_in_background"}
        for name, tool in request.tools.items()
    }
    return headers, {beta for beta in betas if not beta.startswith("thinking-display")}, body


@pytest.mark.parametrize(
    ("name", "settings", "effort"),
    [
        ("sonnet", {"effortLevel": "low", "alwaysThinkingEnabled": True}, None),
        ("sonnet", PER_MODEL | {"env": {"ANTHROPIC_CUSTOM_HEADERS": "X-Team: tide"}}, "xhigh"),
        ("claude-sonnet-4-6", {"effortLevel": "low", "alwaysThinkingEnabled": False}, "low"),
    ],
)
def test_our_request_is_that_of_plain_claude_code(model, tmp_path, name, settings, effort):
    unconfigured = open_harness(f"claude:{name}").identity()
    configure(**settings)
    plain = plain_request(model, tmp_path, name)
    converse(f"claude:{name}")
    identity = open_harness(f"claude:{name}").identity()

    assert comparable(model.requests[-1]) == comparable(plain)
    assert plain.body["output_config"]["effort"] == (effort or "medium")
    assert identity.settings.get("effort") == effort
    assert (identity == unconfigured) == (effort is None)


def test_two_efforts_stand_in_one_matrix_whatever_is_configured(author, monkeypatch):
    configure(**PER_MODEL)
    monkeypatch.setenv("CLAUDE_CODE_EFFORT_LEVEL", "low")
    author.skill([TASK])
    ran = author.run("--target", "claude,claude+high")

    sent = [request.body["output_config"]["effort"] for request in ran.launches]
    assert sorted(sent) == ["high", "high", "low", "low"]
    assert sorted(one["effort"] for one in ran.json["evaluations"]) == ["high", "low"]


def test_a_larger_listing_budget_brings_descriptions_back(model):
    page = "---\nname: s{}\ndescription: " + "d" * 900 + "\n---\nBody.\n"
    before = open_harness("claude").identity()
    configure(skillListingBudgetFraction=0.05)
    seen = converse("claude:claude-sonnet-4-5", skills={f"s{n}": page.format(n) for n in range(5)})

    assert model.requests[0].text.count("d" * 900) == 5
    assert seen.of(Listing)[-1].undescribed == ()
    assert open_harness("claude").identity() != before


@pytest.mark.parametrize("switch", ["ANTHROPIC_AWS", "MANTLE"])
def test_the_cloud_that_the_settings_name_pays(model, switch):
    own = {
        "ANTHROPIC_AWS_BASE_URL": model.url,
        "ANTHROPIC_AWS_API_KEY": "made-up-cloud-key",
        "ANTHROPIC_AWS_WORKSPACE_ID": "wrkspc_1",
    }
    if switch == "MANTLE":
        own = {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": model.url}
    aws = {"AWS_REGION": "us-east-1", "AWS_BEARER_TOKEN_BEDROCK": "made-up-cloud-key"}
    aws |= {"AWS_ACCESS_KEY_ID": "made-up-cloud-id", "AWS_SECRET_ACCESS_KEY": "made-up-cloud-sign"}
    configure(env={f"CLAUDE_CODE_USE_{switch}": "1"} | own | aws)
    model.script = steps(Shell("env"), Say("Done."))
    seen = converse("claude")

    sent = str(dict(model.requests[-1].headers))
    assert "made-up-cloud-key" in sent
    assert os.environ["ANTHROPIC_API_KEY"] not in sent
    assert "made-up-cloud" not in seen.outputs[0]
    assert "made-up-cloud-key" in open_harness("claude").login().secrets.values()


def test_the_proxy_in_the_settings_carries_the_requests(model):
    with ScriptedModel() as proxy:
        url = proxy.url.replace("//", "//me:made-up-password@")
        variables = {"HTTPS_PROXY": url, "https_proxy": url}
        configure(env=variables | {"ANTHROPIC_BASE_URL": "https://provider.invalid"})
        converse("claude")

    assert (set(proxy.proxied), model.proxied) == ({"provider.invalid:443"}, [])
    assert "made-up-password" in open_harness("claude").login().secrets.values()


@pytest.mark.needs("openssl")
def test_certificates_in_the_settings_work_from_inside_the_sandbox(model):
    cert, key = Path.home() / "cert.pem", Path.home() / "key.pem"
    argv = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=scripted"]
    argv += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(argv, capture_output=True, check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    provider = ScriptedModel(steps(Shell('head -1 "$NODE_EXTRA_CA_CERTS"'), Say("Done.")))
    provider.socket = context.wrap_socket(provider.socket, server_side=True)
    files = {"NODE_EXTRA_CA_CERTS": cert, "CLAUDE_CODE_CLIENT_CERT": cert}
    files["CLAUDE_CODE_CLIENT_KEY"] = key
    url = {"ANTHROPIC_BASE_URL": provider.url.replace("http", "https")}
    configure(env=url | {name: str(path) for name, path in files.items()})
    with provider:
        seen = converse("claude")

    assert seen.outputs == ["-----BEGIN CERTIFICATE-----"]
    assert seen.of(ENDINGS) == [Finished("Done.")]
    assert key.read_text().strip() in open_harness("claude").login().secrets.values()


@pytest.mark.parametrize(
    ("platform", "network", "trusts"),
    [("darwin", True, True), ("darwin", False, False), ("linux", True, False)],
)
def test_on_macos_the_settings_let_mktemp_and_go_programs_work(
    monkeypatch, platform, network, trusts
):
    native = sandbox_for(open_harness("claude"), "native")
    with open_box(native, network=network) as box, monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        settings = harness.sandbox_settings(box, ())

    made = Path("/private/var/folders/ab/cd/T/tmp.Xy3kQ9aB1c")
    allowed = settings["filesystem"]["allowWrite"]
    assert settings["enableWeakerNetworkIsolation"] == trusts
    assert any(map(made.match, allowed)) == (platform == "darwin")
    assert not any(map(made.with_name("notes.txt").match, allowed))


def test_a_refusal_ends_the_trial_and_no_other_request_is_made(model):
    model.script = steps(Refuse("Sure, "))
    seen = converse("claude:opus", "Go.", "Again.")

    assert [type(event) for event in seen.of(ENDINGS)] == [Refused]
    assert len(model.requests) == 1
    assert seen.usage.cost > 0


@pytest.mark.parametrize(
    ("prompt", "first"),
    [
        ("Go.", CallTool("Agent", {"description": "Greet", "prompt": "Greet them."})),
        ("Go.", LoadSkill("greet")),
        ("/greet me", None),
    ],
)
def test_a_refusal_in_a_sub_agent_or_a_forked_skill_is_the_trials(model, prompt, first):
    main = steps(first, Say("I could not."))
    model.script = lambda request: main(request) if request.prompt == "Go." else Refuse()
    seen = converse("claude", prompt, skills={"greet": skill(frontmatter="context: fork\n")})

    assert isinstance(seen.of(ENDINGS)[0], Refused)
    assert not seen.of(Failed)


def test_a_refusal_of_a_kind_that_has_a_fallback_is_no_change_of_model(model, monkeypatch):
    wire = sys.modules["skill_evals_tests.scripted.anthropic_messages"]
    events = wire.event_stream
    flagged = (b'"category": null', b'"category": "cyber"')
    monkeypatch.setattr(wire, "event_stream", lambda e: [c.replace(*flagged) for c in events(e)])
    model.script = lambda _: Refuse() if len(model.requests) == 1 else Say("Done.")
    seen = converse("claude:opus")

    assert seen.of(ENDINGS | Model) == [Refused("cyber")]
    assert len(model.requests) == 1


@pytest.mark.parametrize(("reply", "stopped"), [(Refuse(), "refusal"), (CutOff("{"), "max_tokens")])
def test_a_judge_that_was_stopped_says_why(model, reply, stopped):
    model.script = steps(reply)
    answer = ask("claude:haiku", QUESTION)

    assert (answer.value, answer.stopped) == (None, stopped)


def test_a_reply_that_is_always_cut_off_is_graded_as_it_stands(model):
    model.script = steps(CutOff("On and on"))

    assert converse("claude").of(ENDINGS) == [Truncated(), Finished()]


def test_too_long_a_conversation_is_the_agents_unless_it_began_so(model):
    model.script = lambda _: Shell("true") if len(model.requests) == 1 else TOO_LONG

    assert converse("claude").of(ENDINGS) == [Finished()]
    assert [failed.cause for failed in converse("claude").of(ENDINGS)] == ["setup"]


def read(*records):
    reader = open_harness("claude").reader()
    return [event for record in records for event in reader.read(record)]


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        ({"status": "allowed", "overageStatus": "rejected"}, "rate_limit"),
        ({"status": "allowed_warning"}, "rate_limit"),
        ({"status": "rejected", "isUsingOverage": True}, "rate_limit"),
        ({"status": "rejected"}, "usage_limit"),
    ],
)
def test_only_a_rejection_without_overage_is_a_usage_limit(info, cause):
    result = {"type": "result", "subtype": "success", "is_error": True, "api_error_status": 429}

    assert read({"type": "rate_limit_event", "rate_limit_info": info}, result)[-1].cause == cause


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("You have reached your specified API usage limits.", "usage_limit"),
        ("Server is temporarily limiting requests (not your usage limit)", "rate_limit"),
    ],
)
def test_a_keys_spending_limit_is_a_usage_limit(text, cause):
    result = {"type": "result", "subtype": "success", "is_error": True, "api_error_status": 429}

    assert read(result | {"result": f"API Error: {text}"})[-1].cause == cause


def test_an_older_versions_denials_and_tokens_are_read():
    init = {"type": "system", "subtype": "init", "skills": [], "model": "m"}
    said = {"type": "tool_result", "tool_use_id": "1", "is_error": True}
    said["content"] = "This command requires approval"
    result = {"type": "result", "subtype": "success", "is_error": False}
    result["usage"] = {"input_tokens": 3, "output_tokens": 4}
    result["permission_denials"] = [{"tool_name": "Bash", "tool_use_id": "1"}]
    user = {"type": "user", "message": {"content": [said]}}
    _, denied, usage, failed, *_ = read(init | {"permissionMode": "default"}, user, result)

    assert isinstance(denied, ToolResult)
    assert (denied.denied, usage.tokens.total, failed.cause) == (True, 7, "policy")
