"""The operator's provider or GitHub login, as variables for Copilot CLI."""

import os
import re
from pathlib import Path

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Login
from skill_evals.harnesses.credentials import secrets_in, url_secrets
from skill_evals.harnesses.operator_files import read_settings, section

URL = "COPILOT_PROVIDER_BASE_URL"
KEYS = ("COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_API_KEY")
HEADERS = "COPILOT_PROVIDER_HEADERS"
TOKENS = ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")


def provider_variables() -> dict[str, str]:
    """Empty unless the operator brings a provider of their own."""
    given = {n: v for n, v in os.environ.items() if v and n.startswith("COPILOT_PROVIDER_")}
    return given if URL in given else {}


def github_host() -> str:
    return os.environ.get("COPILOT_GH_HOST") or os.environ.get("GH_HOST") or "github.com"


def configured_model() -> str:
    saved = read_settings(_folder() / "settings.json").get("model")
    return os.environ.get("COPILOT_MODEL") or str(saved or "")


def find_access() -> tuple[Login, dict[str, str]]:
    env = provider_variables()
    if not env:
        payer, token = _github_token()
        env = {TOKENS[0]: token, "COPILOT_GH_HOST": github_host()}
        return Login(payer, {TOKENS[0]: token}), env
    if "COPILOT_PROVIDER_API_KEY_COMMAND" in env:
        raise SetupError(
            "COPILOT_PROVIDER_API_KEY_COMMAND cannot run in a trial", f"set {KEYS[1]} in its place"
        )
    keys = {name: env[name] for name in KEYS if name in env}
    headers = dict(re.findall(r"([\w-]+): *(.*)", env.get(HEADERS, "").replace("\\n", "\n")))
    secrets = keys | dict(secrets_in(headers, "copilot")) | url_secrets(URL, env[URL])
    payer = next(iter(keys), f"the provider at {URL}")
    return Login(payer, secrets), env | {"COPILOT_OFFLINE": "true"}


def _github_token() -> tuple[str, str]:
    for name in TOKENS:
        if os.environ.get(name):
            return f"the Copilot plan of {name}", os.environ[name]
    match list(section(read_settings(_folder() / "config.json"), "copilotTokens").values()):
        case [str(token)]:
            return "your Copilot plan", token
    raise SetupError(
        "Copilot CLI is not logged in, or keeps its login in the system's keyring",
        f"set {TOKENS[0]}, for example to `gh auth token`, or set {URL}",
    )


def _folder() -> Path:
    return Path(os.environ.get("COPILOT_HOME") or Path.home() / ".copilot")
