"""What is particular to Codex."""

import base64
import json
import time
from pathlib import Path

import pytest

from skill_evals.cases.model import InputFile, Skill
from skill_evals.errors import SetupError
from skill_evals.harnesses.registry import open_harness
from skill_evals.traces.events import Failed, Finished, Listing, SkillLoad, ToolCall
from skill_evals_tests.harnesses.programs.conversation import converse, skill
from skill_evals_tests.scripted import CallTool, Fail, LoadSkill, Say, Shell, WriteFile, steps


def save(name, text):
    path = Path.home() / ".codex" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def subscribe(model, monkeypatch, seconds_left=3600):
    """Returns the access token."""
    monkeypatch.delenv("OPENAI_API_KEY")
    claims = json.dumps({"exp": int(time.time()) + seconds_left}).encode()
    token = f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.made-up"
    tokens = {"id_token": f"{token}-id", "access_token": token, "account_id": "made-up-account"}
    tokens["refresh_token"] = "made-up-refresh"
    save("auth.json", json.dumps({"tokens": tokens, "last_refresh": "2026-01-01T00:00:00Z"}))
    save("config.toml", f'openai_base_url = "{model.url}/v1"\nchatgpt_base_url = "{model.url}"')
    return token


def test_a_subscription_pays_and_its_copy_cannot_be_renewed(model, monkeypatch):
    token = subscribe(model, monkeypatch)
    save("AGENTS.md", "the operator's memory")
    before = {path: path.read_bytes() for path in Path.home().rglob("*") if path.is_file()}
    model.script = steps(Shell("cat ~/.codex/auth.json"), Fail(401))
    seen = converse("codex")

    assert model.requests[0].headers["Authorization"] == f"Bearer {token}"
    assert json.loads(seen.outputs[0])["tokens"]["refresh_token"] == ""
    assert set(open_harness("codex").login().secrets.values()) == {token, f"{token}-id"}
    assert seen.of(Failed)[0].cause == "login"
    assert model.proxied == []
    assert "the operator's memory" not in model.requests[0].text
    assert {path: path.read_bytes() for path in Path.home().rglob("*") if path.is_file()} == before


def test_a_subscription_is_not_sent_to_a_url_meant_for_a_key(model, monkeypatch):
    subscribe(model, monkeypatch)
    save("config.toml", "")

    assert open_harness("codex").identity().endpoint == ""


def test_an_expired_or_missing_login_says_what_to_do(model, monkeypatch):
    subscribe(model, monkeypatch, seconds_left=-1)
    with pytest.raises(SetupError, match="expired"):
        open_harness("codex").login()

    save("auth.json", "{}")
    with pytest.raises(SetupError, match="codex login"):
        open_harness("codex").login()


def test_a_usage_limit_says_when_it_resets(model):
    limit = {"type": "usage_limit_reached", "resets_at": int(time.time()) + 3600}
    model.script = steps(Fail(429, details=limit))

    (failed,) = converse("codex").of(Failed)
    assert failed.cause == "usage_limit"
    assert "again at" in failed.message


def test_the_operators_provider_and_model_are_used_but_not_their_other_settings(model, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "made-up-gateway")
    save(
        "config.toml",
        f"""
        model = "gpt-5.5"
        model_provider = "gateway"
        developer_instructions = "the operator's habits"
        [model_providers.gateway]
        name = "Gateway"
        base_url = "{model.url}/gateway"
        env_key = "GATEWAY_KEY"
        http_headers = {{ X-Team-Token = "made-up-team" }}
        """,
    )
    model.script = steps(Shell("env; cat ~/.codex/config.toml"), WriteFile("a", "a\n"), Say("Ok."))
    seen = converse("codex")

    harness, request = open_harness("codex"), model.requests[0]
    assert (request.model, request.headers["X-Team-Token"]) == ("gpt-5.5", "made-up-team")
    assert request.headers["Authorization"] == "Bearer made-up-gateway"
    assert "the operator's habits" not in request.text
    assert "made-up" not in seen.outputs[0]
    assert [call.kind for call in seen.of(ToolCall)] == ["shell", "write"]
    assert set(harness.login().secrets.values()) == {"made-up-gateway", "made-up-team"}
    assert harness.identity().settings == {"model": "gpt-5.5", "model_provider": "gateway"}
    assert harness.identity().endpoint == f"{model.url}/gateway"


def test_skills_are_listed_by_folder_and_a_rejected_one_has_its_cause(model):
    skills = {"greet": skill("Greeter"), "broken": "No frontmatter."}
    (listing,) = converse("codex", skills=skills).of(Listing)

    assert listing.skills == ("greet",)
    assert "broken/SKILL.md: missing YAML frontmatter" in listing.complaint


@pytest.mark.parametrize(
    ("text", "loads"),
    [("policy: {allow_implicit_invocation: false}", False), ("policy: []", True), ("{", True)],
)
def test_a_policy_can_keep_a_skill_from_loading_by_itself(text, loads):
    files = (InputFile("agents/openai.yaml", text.encode()),)
    described, harness = Skill("greet", Path("greet"), "", {}, "", files), open_harness("codex")

    assert harness.loads_by_itself(described) == harness.lists(described) == loads


@pytest.mark.parametrize("history", ["none", "all"])
def test_a_sub_agents_calls_and_tokens_count_once(model, history):
    spawn = CallTool("spawn_agent", {"task_name": "a", "message": "Hi.", "fork_turns": history})
    main = [Shell("echo first"), spawn, CallTool("wait_agent", {}), Say("Done.")]
    child = [LoadSkill("greet"), Say("Ahoy.")]
    model.script = lambda request: (child if "x-openai-subagent" in request.headers else main).pop(
        0
    )
    seen = converse("codex")

    commands = [
        (call.command.split()[0], call.subagent) for call in seen.of(ToolCall) if call.command
    ]
    assert commands == [("echo", False), ("cat", True)]
    assert [load.name for load in seen.of(SkillLoad)] == ["greet"]
    assert seen.usage.tokens.output == 6 * 50
    assert seen.of(Finished) == [Finished("Done.")]


def test_a_quota_that_runs_out_in_a_sub_agent_is_an_error(model):
    spawn = CallTool("spawn_agent", {"task_name": "a", "message": "Hi.", "fork_turns": "none"})
    main = [spawn, CallTool("wait_agent", {}), Say("I could not.")]
    spent = Fail(429, "No more.", details={"type": "insufficient_quota"})
    model.script = lambda sent: spent if "x-openai-subagent" in sent.headers else main.pop(0)

    assert [failed.cause for failed in converse("codex").of(Failed)] == ["usage_limit"]
