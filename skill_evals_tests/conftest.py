import os
import shutil
import signal
from pathlib import Path

import pytest

# Enough to find programs and download the small model; no credential is among them.
KEPT_VARIABLES = ("PATH", "HF_HUB_", "SSL_CERT_", "REQUESTS_CA_", "PYTEST_", "COVERAGE_", "CI")
KEPT_SUFFIXES = ("_PROXY", "_proxy")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
MODEL_HUB_CACHE = os.environ.get("HF_HOME") or str(CACHE / "huggingface")


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """A folder for the front of PATH, so that the tested harnesses hide the contributor's."""
    from skill_evals_tests.scripted.programs import harness_path

    return harness_path(tmp_path_factory.mktemp("programs"))


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch, programs):
    """No test sees the contributor's home folder, logins or variables."""
    for name in list(os.environ):
        if not name.startswith(KEPT_VARIABLES) and not name.endswith(KEPT_SUFFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(CACHE))
    monkeypatch.setenv("HF_HOME", MODEL_HUB_CACHE)
    monkeypatch.setenv("LANG", "C.UTF-8")
    # Dagster gives SIGTERM the handler of SIGINT, which a background job ignores. Commands that a
    # later test starts would inherit that, and never end.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): skip unless these are installed")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for program in marker.args:
            if shutil.which(program) is None:
                pytest.skip(f"{program} is not installed")


@pytest.fixture
def author(isolated, tmp_path, monkeypatch):
    """A project as the current folder, set to one repeat on `api` against a scripted model."""
    from skill_evals_tests.author import Author, greeter
    from skill_evals_tests.scripted import ScriptedModel

    with ScriptedModel(greeter) as model:
        for name, value in model.env().items():
            monkeypatch.setenv(name, value)
        author = Author(tmp_path / "project", model)
        author.configure(targets=["api"], runs=1)
        monkeypatch.chdir(author.root)
        yield author
