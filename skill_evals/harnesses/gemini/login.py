"""The operator's key or Google login, as variables for Gemini CLI."""

import os
import re
from pathlib import Path

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Login
from skill_evals.harnesses.credentials import (
    google_login,
    require_unexpired,
    secrets_in_urls,
)
from skill_evals.harnesses.operator_files import read_settings
from skill_evals.records import Record

VERTEX = "GOOGLE_GENAI_USE_VERTEXAI"
PROJECT = r"GOOGLE_CLOUD_(PROJECT(_ID)?|LOCATION)"
# By the name that Gemini CLI has for each way to log in.
VARIABLES = {
    "vertex-ai": rf"{VERTEX}|{PROJECT}|GOOGLE_(API_KEY|APPLICATION_CREDENTIALS|VERTEX_BASE_URL)",
    "gemini-api-key": r"GEMINI_API_KEY|GOOGLE_(GEMINI_BASE_URL|GENAI_API_VERSION)",
    "oauth-personal": PROJECT,
}


class Access(Record, frozen=True):
    kind: str
    login: Login
    env: dict[str, str]


def provider_variables() -> tuple[str, dict[str, str]]:
    """The way to log in, and the operator's variables for it."""
    kind = "gemini-api-key" if os.environ.get("GEMINI_API_KEY") else "oauth-personal"
    kind = "vertex-ai" if os.environ.get(VERTEX) == "true" else kind
    return kind, {n: v for n, v in os.environ.items() if v and re.fullmatch(VARIABLES[kind], n)}


def find_access() -> Access:
    kind, env = provider_variables()
    secrets = {name: value for name, value in env.items() if name.endswith("_KEY")}
    secrets |= secrets_in_urls(env)
    if kind == "gemini-api-key":
        return Access(kind, Login("GEMINI_API_KEY", secrets), env)
    if kind == "vertex-ai":
        secrets |= {} if "GOOGLE_API_KEY" in env else google_login(env)
        return Access(kind, Login("Google Vertex AI", secrets), env)
    home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())
    saved = read_settings(home / ".gemini/oauth_creds.json")
    if not saved.get("access_token"):
        raise SetupError(
            "Gemini CLI is not logged in, or keeps its login in the system's keyring",
            "set GEMINI_API_KEY",
        )
    require_unexpired(saved.get("expiry_date"), "gemini")
    token = {"GOOGLE_CLOUD_ACCESS_TOKEN": str(saved["access_token"])}
    env |= token | {"GOOGLE_GENAI_USE_GCA": "true"}
    return Access(kind, Login("your Google login", token), env)
