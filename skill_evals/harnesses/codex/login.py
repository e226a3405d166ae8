"""The operator's provider and login, in a form for a trial's Codex. Their files are only read."""

import base64
import os
import re
import time
import tomllib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Login
from skill_evals.harnesses.lines import parse
from skill_evals.harnesses.logins import section, url_secrets
from skill_evals.patterns import lazy
from skill_evals.records import Record

# Credentials get names of our own, so that hiding them hides none of a case's variables.
HIDDEN_PREFIX = "SKILL_EVALS_CODEX_"
KEY_VARIABLE = f"{HIDDEN_PREFIX}KEY"
SECRET = lazy("key|token|auth|secret", re.IGNORECASE)
# Codex's built-in provider, less its WebSockets.
OPENAI: dict[str, Any] = {
    "name": "OpenAI",
    "requires_openai_auth": True,
    "env_http_headers": {
        "OpenAI-Organization": "OPENAI_ORGANIZATION",
        "OpenAI-Project": "OPENAI_PROJECT",
    },
}


class Config(Record, frozen=True):
    """All that is taken from the operator's config.toml."""

    model: str | None = None
    model_reasoning_effort: str | None = None
    model_provider: str = "openai"
    model_providers: dict[str, dict[str, Any]] = {}
    openai_base_url: str = ""
    chatgpt_base_url: str = ""


class ChatGptTokens(Record, frozen=True):
    id_token: str
    access_token: str
    account_id: str | None = None


class Saved(Record, frozen=True, rename={"key": "OPENAI_API_KEY"}):
    """auth.json, without its refresh token: using that would log the operator out."""

    key: str | None = None
    tokens: ChatGptTokens | None = None
    auth_mode: str | None = None


class Access(Record, frozen=True):
    """`provider` is an entry of `model_providers`, or None for one that is built into Codex."""

    login: Login
    provider: dict[str, Any] | None
    env: dict[str, str] = {}
    auth_file: dict[str, Any] | None = None


def operator_config() -> Config:
    path = _codex_home() / "config.toml"
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        profile = section(settings, "profiles", str(settings.get("profile")))
        return msgspec.convert(settings | profile, Config)
    except FileNotFoundError:
        return Config()
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise SetupError(f"{path}: {error}", "Codex cannot read it either; correct it") from error


def provider_table(config: Config) -> dict[str, Any] | None:
    if config.model_provider != "openai":
        return config.model_providers.get(config.model_provider)
    # A URL that is meant for a key is never sent a subscription's token.
    url = (os.environ.get("OPENAI_BASE_URL") if _find_key() else None) or config.openai_base_url
    return OPENAI | ({"base_url": url} if url else {})


def find_access(config: Config) -> Access:
    table = provider_table(config)
    payer = f'the provider "{config.model_provider}" in your Codex configuration'
    if table is None:
        return Access(Login(payer), None)
    table = dict(table)
    env, secrets = _headers(table)
    secrets |= url_secrets("CODEX_BASE_URL", str(table.get("base_url", "")))
    key = table.pop("experimental_bearer_token", None)
    name = table.pop("env_key", None)
    if name and not (key := os.environ.get(name)):
        raise SetupError(f"{payer} needs {name}", "set that variable")
    if not key and table.get("requires_openai_auth"):
        if (found := _find_key()) is None:
            tokens = _subscription()
            secrets |= {"CODEX_TOKEN": tokens.access_token, "CODEX_ID_TOKEN": tokens.id_token}
            return Access(Login("your ChatGPT subscription", secrets), table, env, _lasting(tokens))
        name, key = found
        payer = name or "the API key saved by Codex"
    if key:
        table |= {"env_key": KEY_VARIABLE, "requires_openai_auth": False}
        env[KEY_VARIABLE] = secrets[name or "CODEX_API_KEY"] = str(key)
    return Access(Login(payer, secrets), table, env)


def _headers(table: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """Moves a provider's headers into hidden variables. Returns those, and the secrets."""
    named = table.pop("env_http_headers", {})
    given = {header: os.environ.get(name, "") for header, name in named.items()}
    headers = {name: text for name, text in (table.pop("http_headers", {}) | given).items() if text}
    variables = {header: f"{HIDDEN_PREFIX}HEADER_{n}" for n, header in enumerate(headers)}
    table["env_http_headers"] = variables
    sent = headers | table.get("query_params", {})
    secrets = {name: text.rpartition(" ")[2] for name, text in sent.items() if SECRET.search(name)}
    return {variables[header]: text for header, text in headers.items()}, secrets


def _find_key() -> tuple[str | None, str] | None:
    """The key that pays, with its variable. As in Codex, a saved login beats OPENAI_API_KEY."""
    saved = _saved()
    subscribed = saved.tokens and saved.auth_mode != "apikey"
    names = ["CODEX_API_KEY"]
    if os.environ.get("OPENAI_BASE_URL") or not (subscribed or saved.key):
        names.append("OPENAI_API_KEY")
    for name in names:
        if os.environ.get(name):
            return name, os.environ[name]
    return (None, saved.key) if saved.key and not subscribed else None


def _subscription() -> ChatGptTokens:
    tokens = _saved().tokens
    if tokens is None:
        raise SetupError(
            "Codex is not logged in, or keeps its login in the system's keyring",
            "run `codex login -c cli_auth_credentials_store=file`, or set CODEX_API_KEY",
        )
    try:
        claims = parse(base64.urlsafe_b64decode(tokens.access_token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        claims = {}
    if isinstance(expires := claims.get("exp"), int) and expires < time.time():
        raise SetupError("Codex's login has expired", "start `codex` once to renew it")
    return tokens


def _lasting(tokens: ChatGptTokens) -> dict[str, Any]:
    """An auth.json in the mode where someone else renews the tokens."""
    return {
        "auth_mode": "chatgptAuthTokens",
        "tokens": msgspec.structs.asdict(tokens) | {"refresh_token": ""},
        "last_refresh": datetime.now(UTC).isoformat(),
    }


def _saved() -> Saved:
    try:
        return msgspec.json.decode((_codex_home() / "auth.json").read_bytes(), type=Saved)
    except (OSError, msgspec.DecodeError):
        return Saved()


def _codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
