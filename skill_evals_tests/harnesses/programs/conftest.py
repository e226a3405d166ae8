import pytest

from skill_evals_tests.scripted import ScriptedModel


@pytest.fixture
def model(monkeypatch):
    """Also the proxy, so that a harness can reach nothing else and any attempt is noted."""
    with ScriptedModel() as scripted:
        proxies = {"HTTPS_PROXY": scripted.url, "NO_PROXY": "127.0.0.1"}
        proxies |= {name.lower(): value for name, value in proxies.items()}
        for name, value in (scripted.env() | proxies).items():
            monkeypatch.setenv(name, value)
        yield scripted


@pytest.fixture(params=["claude", "codex"])
def target(request):
    return request.param
