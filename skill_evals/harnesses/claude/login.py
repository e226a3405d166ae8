"""The operator's provider and login, as variables for Claude Code. Their files are only read."""

import hashlib
import os
import re
import subprocess
import time
from pathlib import Path

import msgspec

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Login
from skill_evals.harnesses.credentials import (
    google_login,
    header_secrets,
    secrets_in_urls,
)
from skill_evals.harnesses.lines import parse
from skill_evals.records import Record

KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
# A cloud's switch, its name, and its own variables.
CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": (
        "Amazon Bedrock",
        r"AWS_((DEFAULT_)?REGION|(SECRET_)?ACCESS_KEY(_ID)?|SESSION_TOKEN|BEARER_TOKEN_BEDROCK)"
        r"|ANTHROPIC_BEDROCK_\w+|CLAUDE_CODE_SKIP_BEDROCK_AUTH",
    ),
    "CLAUDE_CODE_USE_VERTEX": (
        "Google Vertex AI",
        r"CLOUD_ML_REGION|VERTEX_REGION_\w+|ANTHROPIC_VERTEX_\w+|CLAUDE_CODE_SKIP_VERTEX_AUTH"
        r"|GOOGLE_APPLICATION_CREDENTIALS",
    ),
    "CLAUDE_CODE_USE_FOUNDRY": (
        "Microsoft Foundry",
        r"ANTHROPIC_FOUNDRY_\w+|CLAUDE_CODE_SKIP_FOUNDRY_AUTH",
    ),
}
CHANGES_BEHAVIOUR = re.compile(
    r"ANTHROPIC_(DEFAULT_[A-Z]+|SMALL_FAST)_MODEL|ANTHROPIC_BETAS|MAX_THINKING_TOKENS"
    r"|CLAUDE_CODE_(USE_(BEDROCK|VERTEX|FOUNDRY)|SUBAGENT_MODEL|EFFORT_LEVEL|MAX_OUTPUT_TOKENS)"
    r"|CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS|DISABLE_PROMPT_CACHING"
)
CONNECTS = re.compile(r"ANTHROPIC_(BASE_URL|CUSTOM_HEADERS)|API_TIMEOUT_MS|CLAUDE_CODE_MAX_RETRIES")
SECRET = re.compile(r"_KEY|_TOKEN(?!S)|_HEADERS")
KEYCHAIN = Path("/usr/bin/security")


class Access(Record, frozen=True):
    login: Login
    env: dict[str, str]


class Subscription(Record, frozen=True, rename="camel"):
    access_token: str
    expires_at: float | None = None


def is_on(flag: object) -> bool:
    """What Claude Code takes for true, in a variable or in frontmatter."""
    return str(flag).lower() in ("1", "true", "yes", "on")


def provider_variables() -> dict[str, str]:
    """Those that Claude Code would take from the operator's environment and settings."""
    written = _read(_config_folder() / "settings.json").get("env")
    given = dict(os.environ) | (written if isinstance(written, dict) else {})
    given = {name: str(value) for name, value in given.items() if value != ""}
    for switch in CLOUDS:
        if not is_on(given.get(switch)):
            given.pop(switch, None)
    clouds = [names for switch, (_, names) in CLOUDS.items() if switch in given]
    wanted = "|".join((CHANGES_BEHAVIOUR.pattern, CONNECTS.pattern, *(clouds or KEYS)))
    return {name: value for name, value in given.items() if re.fullmatch(wanted, name)}


def find_access() -> Access:
    env = provider_variables()
    payers = [name for switch, (name, _) in CLOUDS.items() if switch in env]
    payers += [key for key in KEYS if key in env]
    if not payers:
        payer, variable, value = _saved_login()
        payers, env[variable] = [payer], value
    secrets = {name: value for name, value in env.items() if SECRET.search(name)}
    secrets |= header_secrets(secrets.pop("ANTHROPIC_CUSTOM_HEADERS", "")) | secrets_in_urls(env)
    if "CLAUDE_CODE_USE_VERTEX" in env:
        secrets |= google_login(env)
    return Access(Login(payers[0], secrets), env)


def _saved_login() -> tuple[str, str, str]:
    """Never the refresh token: using it would log the operator out."""
    saved = parse(_keychain("-credentials")) or _read(_config_folder() / ".credentials.json")
    try:
        subscription = msgspec.convert(saved.get("claudeAiOauth"), Subscription)
    except msgspec.ValidationError:
        subscription = None
    if subscription and (subscription.expires_at or float("inf")) / 1000 > time.time():
        return "your Claude subscription", "CLAUDE_CODE_OAUTH_TOKEN", subscription.access_token
    state = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
    if not subscription and (key := _keychain("") or _read(state).get("primaryApiKey")):
        return "the API key saved by Claude Code", "ANTHROPIC_API_KEY", str(key)
    if subscription:
        raise SetupError(
            "Claude Code's login has expired",
            "start `claude` once to renew it, or set CLAUDE_CODE_OAUTH_TOKEN to the "
            "long-lived token from `claude setup-token`",
        )
    raise SetupError(
        "Claude Code is not logged in", "run `claude auth login`, or set ANTHROPIC_API_KEY"
    )


def _keychain(suffix: str) -> str:
    """Claude Code's entry in the macOS keychain."""
    if not KEYCHAIN.exists():
        return ""
    if moved := os.environ.get("CLAUDE_CONFIG_DIR"):
        suffix += f"-{hashlib.sha256(moved.encode()).hexdigest()[:8]}"
    argv = [str(KEYCHAIN), "find-generic-password", "-w", "-s", f"Claude Code{suffix}"]
    return subprocess.run(argv, capture_output=True, text=True, check=False).stdout.strip()


def _config_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _read(path: Path) -> dict[str, object]:
    try:
        return parse(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError:
        return {}
