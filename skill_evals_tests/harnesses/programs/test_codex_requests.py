"""A trial's Codex asks the provider what the user's own would. docs/harnesses.md lists the rest."""

import os
import re
import ssl
import subprocess

import pytest

from skill_evals.harnesses.registry import open_harness
from skill_evals.traces.events import Finished
from skill_evals_tests.harnesses.programs.conversation import converse
from skill_evals_tests.harnesses.programs.test_codex import save, subscribe
from skill_evals_tests.scripted import ScriptedModel
from skill_evals_tests.scripted.request import strings

OF_ONE_CONVERSATION = re.compile(
    "(session|thread|x-client-request|x-codex-window)-id|x-codex-turn-metadata|content-length"
    "|client_metadata|prompt_cache_key"
)
# The scripted model reads no compressed request, and a user's sandbox is not a trial's.
SHARED = 'features.enable_request_compression = false\nsandbox_mode = "danger-full-access"\n'
LOGINS = {
    "key": 'openai_base_url = "{url}/v1"',
    "subscription": 'openai_base_url = "{url}/v1"\nchatgpt_base_url = "{url}"',
    "gateway": """
        model = "gpt-5.5"
        model_reasoning_effort = "xhigh"
        model_provider = "gateway"
        [model_providers.gateway]
        name = "Gateway"
        base_url = "{url}/v1"
        env_key = "OPENAI_API_KEY"
        http_headers = {{ X-Team = "harbour" }}
        """,
}


def comparable(request):
    headers = {name.lower(): value for name, value in request.headers.items()}
    # Without a WebSocket, Codex states the effort a second time, in an item of its own.
    items = [item for item in request.body["input"] if item["type"] != "configuration_update"]
    parts = headers | request.body | {"tools": request.tools}
    parts["input"] = [(item["type"], item.get("role")) for item in items]
    parts["system prompt"] = [t for t in strings(request.body) if t.startswith("You are Codex")]
    return {name: part for name, part in parts.items() if not OF_ONE_CONVERSATION.fullmatch(name)}


@pytest.mark.parametrize("login", LOGINS)
def test_the_request_is_that_of_plain_codex(model, monkeypatch, tmp_path, login):
    if login == "subscription":
        subscribe(model, monkeypatch)
    elif login == "key":
        monkeypatch.setenv("CODEX_API_KEY", "made-up")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_ORGANIZATION", "org-made-up")
    monkeypatch.setenv("OPENAI_PROJECT", "proj-made-up")
    save("config.toml", SHARED + LOGINS[login].format(url=model.url))

    converse("codex")
    given = {n: v for n, v in os.environ.items() if re.match("(?i)HOME|OPENAI|CODEX|.*_PROXY", n)}
    subprocess.run(
        [*open_harness("codex").program.argv, "exec", "--skip-git-repo-check", "Go."],
        cwd=tmp_path,
        env=given | {"PATH": "/usr/bin:/bin", "TERM": "dumb"},
        input=b"",
        capture_output=True,
        check=True,
    )

    ours, plain = map(comparable, model.requests)
    assert ours == plain
    assert ours["system prompt"]
    assert ("openai-project" in ours) == (login != "gateway")


@pytest.mark.needs("openssl")
def test_a_certificate_authority_of_the_users_own_is_trusted(model, monkeypatch, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure = ScriptedModel()
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    monkeypatch.setenv("OPENAI_BASE_URL", f"https://127.0.0.1:{secure.server_port}/v1")
    monkeypatch.setenv("CODEX_CA_CERTIFICATE", str(certificate))

    with secure:
        assert converse("codex").of(Finished) == [Finished("Done.")]


@pytest.mark.parametrize(
    ("target", "configured", "effort"),
    [
        ("codex", "", None),
        ("codex", 'model_reasoning_effort = "xhigh"', "xhigh"),
        ("codex", 'profile = "deep"\nprofiles.deep.model_reasoning_effort = "high"', "high"),
        ("codex", 'profiles.unused.model_reasoning_effort = "high"', None),
        ("codex+medium", 'model_reasoning_effort = "xhigh"', "medium"),
    ],
)
def test_the_effort_is_the_targets_else_the_users(model, target, configured, effort):
    save("config.toml", configured)
    converse(target)

    assert open_harness(target).identity().settings == ({"effort": effort} if effort else {})
    assert model.requests[0].body["reasoning"]["effort"] == (effort or "low")


@pytest.mark.needs("bwrap")
def test_two_efforts_stand_in_one_matrix_with_one_judge_and_a_history_each(author):
    author.skill([{"name": "ada", "prompt": "Greet Ada", "expectations": ["It is nautical"]}])
    author.configure(runs=1)

    ran = author.run("--target", "codex+medium,codex+high")
    assert [one["target"] for one in ran.json["evaluations"]] == ["codex+medium", "codex+high"]
    efforts = sorted(request.body["reasoning"]["effort"] for request in ran.launches)
    assert efforts == ["high", "high", "medium", "medium"]
    assert {request.body["reasoning"]["effort"] for request in ran.questions} == {"low"}
    history = author.cli("history", "--json", "--target", "codex+high").stdout
    assert ("codex+high" in history, "codex+medium" in history) == (True, False)

    save("config.toml", 'model_reasoning_effort = "high"')
    again = author.run("--target", "codex")
    assert (again.evaluation["target"], again.evaluation["effort"]) == ("codex", "high")
    assert again.launches == []
    assert "greeter on codex (effort high)" in author.cli("run", "--target", "codex").stdout
