"""What is particular to Claude Code."""

import json
import time
from pathlib import Path

import pytest

from skill_evals.cases.model import Skill
from skill_evals.errors import SetupError
from skill_evals.harnesses.registry import open_harness
from skill_evals.traces.events import Failed, Finished, Listing, Model, Retry, SkillLoad, ToolCall
from skill_evals_tests.harnesses.programs.conversation import converse, skill
from skill_evals_tests.scripted import CallTool, Drop, Fail, LoadSkill, Say, Shell, WriteFile, steps

DELEGATE = CallTool("Agent", {"description": "Greet", "prompt": "Greet them."})


def save(name, content):
    path = Path.home() / ".claude" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def subscribe(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "made-up-access")
    tokens = {"accessToken": "made-up-saved", "refreshToken": "made-up-refresh"}
    save(".credentials.json", {"claudeAiOauth": tokens})


def test_a_subscription_pays_and_nothing_of_the_operators_is_used_or_changed(model, monkeypatch):
    subscribe(monkeypatch)
    save("CLAUDE.md", "the operator's memory")
    before = sorted(Path.home().rglob("*"))
    model.script = steps(
        Shell("env; grep -r -e made-up-[r]efresh -e made-up-[s]aved ~"), Say("Done.")
    )
    seen = converse("claude", env={"ANTHROPIC_API_KEY": "for the case"})

    assert model.requests[0].headers["Authorization"] == "Bearer made-up-access"
    assert "for the case" not in str(model.requests[0].headers)
    assert "ANTHROPIC_API_KEY=for the case" in seen.outputs[0]
    assert list(open_harness("claude").login().secrets.values()) == ["made-up-access"]
    assert "made-up-" not in seen.outputs[0]
    assert "the operator's memory" not in model.requests[0].text
    assert sorted(Path.home().rglob("*")) == before


def test_a_saved_subscription_is_not_taken_and_no_other_login_pays_for_it(model, monkeypatch):
    subscribe(monkeypatch)
    monkeypatch.delenv("CLAUDE_CODE_OAUTH_TOKEN")
    (state := Path.home() / ".claude.json").write_text('{"primaryApiKey": "made-up-console"}')
    with pytest.raises(SetupError, match=r"(?s)terms.*claude setup-token"):
        open_harness("claude").login()

    save(".credentials.json", {})
    assert list(open_harness("claude").login().secrets.values()) == ["made-up-console"]

    save("settings.json", {"apiKeyHelper": "print-key"})
    with pytest.raises(SetupError, match="apiKeyHelper"):
        open_harness("claude").login()

    save("settings.json", {})
    state.unlink()
    with pytest.raises(SetupError, match="not logged in"):
        open_harness("claude").login()


def test_a_usage_limit_says_when_it_resets(model, monkeypatch):
    subscribe(monkeypatch)
    limit = {"status": "rejected", "reset": int(time.time()) + 3600}
    limit["representative-claim"] = "five_hour"
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    model.script = steps(Fail(429, headers=headers))

    (failed,) = converse("claude").of(Failed)
    assert failed.cause == "usage_limit"
    assert "resets" in failed.message


def test_a_passing_outage_is_retried_within_the_trial(model, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
    model.script = lambda _: Fail(500) if len(model.requests) == 1 else Say("Done.")
    seen = converse("claude")

    assert seen.of(Retry | Finished | Failed) == [Retry("outage"), Finished("Done.")]


def test_the_identity_has_the_provider_and_no_secret(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://me:hunter22@gateway.invalid/v1/?key=hunter22")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-aws")
    behaviour = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_DEFAULT_SONNET_MODEL": "mine"}
    save("settings.json", {"env": behaviour | {"EDITOR": "vi"}})
    harness = open_harness("claude")

    assert harness.identity().endpoint == "https://gateway.invalid/v1"
    assert harness.identity().settings == behaviour
    assert harness.login().description == "Amazon Bedrock"
    assert set(harness.login().secrets.values()) == {"made-up-aws", "hunter22"}


def test_only_a_known_model_has_a_price(model):
    assert converse("claude").usage.cost > 0

    model.answers_as = "mystery-2"
    unknown = converse("claude:mystery")
    assert unknown.usage.cost is None
    assert unknown.of(Model) == [Model("mystery-2")]


def test_a_built_in_skill_is_not_taken_for_one_of_the_same_name(model):
    model.script = steps(LoadSkill("simplify"), Say("Done."))
    ours = converse("claude", skills={"simplify": skill("simplify")})
    baseline = converse("claude", skills={})

    assert (ours.of(Listing)[0].skills, ours.of(SkillLoad)[0].name) == (("simplify",), "simplify")
    assert baseline.of(Listing)[0].skills == ()
    assert baseline.of(SkillLoad)[0].name == "built-in:simplify"


def test_a_plugins_skill_goes_by_its_own_name(model):
    model.script = steps(LoadSkill("greet"), Say("Done."))
    home = {
        "kit/.claude-plugin/plugin.json": '{"name": "kit"}',
        "kit/skills/greet/SKILL.md": skill(),
    }
    invocation = open_harness("claude").invoke("greet", "Again.", "kit")
    seen = converse("claude", "Go.", invocation, skills={}, home=home, plugin="kit")

    assert seen.of(Listing) == [Listing(("greet",))]
    loads = [(load.name, load.loaded, load.explicit) for load in seen.of(SkillLoad)]
    assert loads == [("greet", True, False), ("greet", True, True)]


def test_frontmatter_decides_what_is_listed_and_what_loads_by_itself(model):
    settings = {
        "plain": {},
        "manual": {"disable-model-invocation": True},
        "background": {"user-invocable": False},
        "scoped": {"paths": "src"},
        "manual-yes": {"disable-model-invocation": "yes"},
        "manual-one": {"disable-model-invocation": 1},
        "background-no": {"user-invocable": "no"},
        "background-empty": {"user-invocable": None},
    }
    texts = {
        name: skill(name, "".join(f"{key}: {json.dumps(value)}\n" for key, value in more.items()))
        for name, more in settings.items()
    }
    model.script = steps(LoadSkill("manual"), Say("Done."))
    seen = converse("claude", skills=texts)

    harness = open_harness("claude")
    for name, more in settings.items():
        described = Skill(name, Path(name), "Hi.", {"description": "Hi."} | more, "", ())
        assert harness.lists(described) == (name in seen.of(Listing)[0].skills)
        assert harness.loads_by_itself(described) == (not name.startswith("manual"))
        assert model.requests[0].offers(name) <= harness.loads_by_itself(described)
    (attempt,) = seen.of(SkillLoad)
    assert not attempt.loaded
    assert "disable-model-invocation" in attempt.reason


def test_a_prompt_that_never_reaches_the_model_is_an_error(model):
    hidden = {"greet": skill(frontmatter="user-invocable: false\n")}
    seen = converse("claude", "/greet me", skills=hidden)

    assert [event.cause for event in seen.of(Failed | Finished)] == ["setup"]


def test_a_forked_skill_loads_before_its_sub_agent_works(model):
    main, forked = steps(LoadSkill("greet"), Say("Done.")), steps(Shell("true"), Say("Ahoy."))
    model.script = lambda request: (main if request.prompt == "Go." else forked)(request)
    seen = converse("claude", skills={"greet": skill(frontmatter="context: fork\n")})

    call, load, inner = seen.of(ToolCall | SkillLoad)
    assert load == SkillLoad("greet", loaded=True, call=call.id)
    assert (inner.command, inner.subagent, inner.turn) == ("true", True, 1)
    assert seen.usage.tokens.output == 50 * len(model.requests)


def test_a_sub_agent_ends_before_the_answer(model):
    main, child = steps(DELEGATE, Say("Done.")), steps(LoadSkill("greet"), Say("Ahoy."))
    model.script = lambda request: (main if request.prompt == "Go." else child)(request)
    seen = converse("claude")

    assert [type(event) for event in seen.of(SkillLoad | Finished)] == [SkillLoad, Finished]


@pytest.mark.parametrize(
    ("prompt", "first", "failure", "causes"),
    [
        ("Go.", DELEGATE, Fail(529, "Overloaded"), ["outage"]),
        ("Go.", LoadSkill("greet"), Fail(429, "Slow down."), ["rate_limit"]),
        ("/greet me", None, Drop(), ["outage"]),
        ("Go.", DELEGATE, Fail(400, "prompt is too long: 300000 tokens > 200000 maximum"), []),
    ],
)
def test_an_outage_in_a_sub_agent_or_a_forked_skill_is_an_error(
    model, prompt, first, failure, causes
):
    main, child = steps(first, Say("I could not.")), steps(Shell("true"), failure)
    model.script = lambda request: (main if request.prompt == "Go." else child)(request)
    seen = converse("claude", prompt, skills={"greet": skill(frontmatter="context: fork\n")})

    assert [failed.cause for failed in seen.of(Failed)] == causes


@pytest.mark.needs("bwrap")
def test_inside_our_sandbox_nothing_waits_for_an_approval(model):
    model.script = steps(WriteFile(".claude/commands/new.md", "New.\n"), Say("Done."))

    assert converse("claude").new_files == {".claude/commands/new.md"}
