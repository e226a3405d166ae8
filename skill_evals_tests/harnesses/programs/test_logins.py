"""Who pays on pi, Copilot CLI, Gemini CLI and opencode, and what of it is in a trial's key."""

import time

import pytest

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.base import ProviderError, Question
from skill_evals.harnesses.registry import open_harness
from skill_evals.records import encode
from skill_evals.sandbox.sandbox import open_box
from skill_evals_tests.harnesses.programs.conversation import ask, sandbox_for
from skill_evals_tests.scripted import Say, steps
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere, write_json

FOUR = [
    pytest.param(name, marks=pytest.mark.needs(name))
    for name in ("pi", "copilot", "gemini", "opencode")
]
PI, COPILOT, GEMINI, OPENCODE = FOUR
SAVED_AT = {"pi": ".pi/agent/auth.json", "opencode": ".local/share/opencode/auth.json"}


def subscribe(name, hours):
    expires = (time.time() + hours * 3600) * 1000
    if name == "gemini":
        tokens = {"access_token": "access-1234", "refresh_token": "refresh-1234"}
        write_json(".gemini/oauth_creds.json", tokens | {"expiry_date": expires})
        return open_harness(name)
    tokens = {"type": "oauth", "access": "access-1234", "refresh": "refresh-1234"}
    other = {"type": "api", "key": "another-providers-key"}
    write_json(SAVED_AT[name], {"openai": tokens | {"expires": expires}, "groq": other})
    return open_harness(f"{name}:openai/gpt-5.5")


@pytest.mark.parametrize("name", [PI, GEMINI, OPENCODE])
def test_a_subscription_pays_and_its_copy_cannot_be_renewed(name, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1/meant-for-a-key")
    harness = subscribe(name, hours=1)
    with open_box(sandbox_for(harness)) as box:
        env = harness.session(box, {}, None).launch.env
        files = [path for path in box.home.rglob("*.json") if path.is_file()]
        given = " ".join((*env.values(), *(path.read_text() for path in files)))

    assert list(harness.login().secrets.values()) == ["access-1234"]
    assert "access-1234" in given
    assert not any(kept in given for kept in ("refresh-1234", "another-provider", "meant-for"))
    with pytest.raises(SetupError, match="expired"):
        subscribe(name, hours=-1).login()


@pytest.mark.parametrize("name", FOUR)
def test_the_identity_has_the_endpoint_and_no_key(name, model, monkeypatch):
    harness = open_harness(TARGETS[name])
    with pytest.raises(SetupError, match=r"not logged in|no login"):
        harness.login()
    log_in_everywhere(model, monkeypatch)
    before = harness.identity()
    for variable in ("SCRIPTED_KEY", "COPILOT_PROVIDER_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(variable, "made-up-second-key")

    assert harness.identity() == before
    assert before.endpoint.startswith(model.url)
    assert b"made-up" not in encode(before)
    assert list(harness.login().secrets.values()) == ["made-up-second-key"]


@pytest.mark.needs("pi")
def test_only_the_settings_of_the_model_in_use_are_in_the_identity():
    def identity(*models):
        table = {"baseUrl": "http://127.0.0.1/v1", "apiKey": "not-needed", "models": models}
        path = write_json(".pi/agent/models.json", {"providers": {"ollama": table}})
        path.write_text(f"\ufeff// Mine\r\n{path.read_text()}", encoding="utf-8")
        return open_harness("pi").identity()

    write_json(".pi/agent/settings.json", {"defaultProvider": "ollama", "defaultModel": "qwen3:4b"})
    used = {"id": "qwen3:4b"}

    assert identity(used).settings["model"] == "ollama/qwen3:4b"
    assert identity(used) == identity(used, {"id": "another"})
    assert identity(used) != identity(used | {"maxTokens": 100})


@pytest.mark.parametrize("name", [PI, OPENCODE])
def test_a_providers_usual_variables_need_no_configuration(name, model):
    model.script = steps(Say('```json\n{"passed": true}\n```'))

    answer = ask(f"{name}:anthropic/claude-haiku-4-5", Question("Judge.", "Well?", {}))

    (request,) = model.requests
    assert request.path == "/v1/messages"
    assert request.headers["x-api-key"] == model.env()["ANTHROPIC_API_KEY"]
    assert answer.value == {"passed": True}
    assert answer.cost == pytest.approx((400 * 1 + 600 * 0.1 + 50 * 5) / 1e6)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"providers": {"x": {"apiKey": "!pass show x"}}}', "from a command"),
        ('{"providers": {"x": {"apiKey": "${X_KEY}"}}}', "X_KEY is not set"),
        ('{"providers": ', "models.json is not JSON"),
        ('{"providers": []}', 'no login for the provider "x"'),
    ],
)
def test_a_provider_that_cannot_work_says_why(text, complaint):
    write_json(".pi/agent/models.json", {}).write_text(text)

    with pytest.raises(SetupError, match=complaint):
        open_harness("pi:x/model").login()


def test_a_model_without_its_provider_is_bad_input():
    with pytest.raises(InputError, match="needs a provider and a model"):
        open_harness("opencode:sonnet").login()


def test_copilot_is_paid_by_a_token_or_its_saved_login(monkeypatch):
    write_json(".copilot/config.json", {"copilotTokens": {"https://github.com:me": "saved-1234"}})
    assert list(open_harness("copilot").login().secrets.values()) == ["saved-1234"]

    monkeypatch.setenv("GH_TOKEN", "given-1234")
    assert list(open_harness("copilot").login().secrets.values()) == ["given-1234"]


@pytest.mark.needs("copilot")
def test_a_token_that_copilot_cannot_confirm_is_a_failed_login(model, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "gho_madeup0123456789")

    with pytest.raises(ProviderError, match="could not be validated") as raised:
        ask("copilot", Question("Judge.", "Well?", {}))

    assert (raised.value.cause, set(model.proxied)) == ("login", {"api.github.com:443"})
