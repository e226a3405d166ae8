"""The operator's provider and login, as variables for Claude Code. Their files are only read.

Anthropic's terms forbid other programs to collect, store or intermediate Claude.ai tokens, so the
one that Claude Code saves for a subscription is never taken.
"""

import hashlib
import os
import re
import subprocess
from pathlib import Path

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Login
from skill_evals.harnesses.credentials import (
    GOOGLE_FILE,
    google_login,
    header_secrets,
    secrets_in_urls,
    url_secrets,
)
from skill_evals.harnesses.lines import parse
from skill_evals.records import Record

KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
FEDERATION = "ANTHROPIC_FEDERATION_RULE_ID"
FIRST_PARTY = (
    *KEYS,
    FEDERATION,
    r"ANTHROPIC_((ORGANIZATION|SERVICE_ACCOUNT|WORKSPACE)_ID|IDENTITY_TOKEN(_FILE)?)",
)
AWS = (
    r"AWS_((DEFAULT_)?REGION|(SECRET_)?ACCESS_KEY(_ID)?|SESSION_TOKEN|BEARER_TOKEN_BEDROCK"
    r"|ROLE_ARN|WEB_IDENTITY_TOKEN_FILE|ENDPOINT_URL\w*|USE_FIPS_ENDPOINT)"
)
# A provider's switch, its name, and its own variables.
CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("Amazon Bedrock", rf"{AWS}|ANTHROPIC_BEDROCK_\w+"),
    "CLAUDE_CODE_USE_MANTLE": ("Amazon Bedrock (Mantle)", rf"{AWS}|ANTHROPIC_BEDROCK_\w+"),
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": ("Claude Platform on AWS", rf"{AWS}|ANTHROPIC_AWS_\w+"),
    "CLAUDE_CODE_USE_VERTEX": (
        "Google Vertex AI",
        rf"CLOUD_ML_REGION|VERTEX_REGION_\w+|ANTHROPIC_VERTEX_\w+|{GOOGLE_FILE}",
    ),
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": (
        "Claude Platform on Google Cloud",
        rf"ANTHROPIC_GOOGLE_CLOUD_\w+|GOOGLE_CLOUD_PROJECT|{GOOGLE_FILE}",
    ),
    "CLAUDE_CODE_USE_FOUNDRY": ("Microsoft Foundry", r"ANTHROPIC_FOUNDRY_\w+"),
    "CLAUDE_CODE_USE_GATEWAY": ("your gateway", "ANTHROPIC_AUTH_TOKEN"),
}
# A gateway in front of a cloud does the cloud's login, and may want a token of its own.
SKIPS_AUTH = re.compile(r"CLAUDE_CODE_SKIP_\w+_AUTH")
CHANGES_BEHAVIOUR = re.compile(
    r"ANTHROPIC_(DEFAULT_[A-Z]+|SMALL_FAST)_MODEL(_SUPPORTED_CAPABILITIES)?|ANTHROPIC_BETAS"
    r"|MAX_THINKING_TOKENS|CLAUDE_CODE_(SUBAGENT_(MODEL|EFFORT)|EFFORT_LEVEL|MAX_OUTPUT_TOKENS)"
    r"|CLAUDE_CODE_DISABLE_(EXPERIMENTAL_BETAS|(ADAPTIVE_)?THINKING|1M_CONTEXT)"
    rf"|DISABLE_PROMPT_CACHING|ENABLE_TOOL_SEARCH|SLASH_COMMAND_TOOL_CHAR_BUDGET|{'|'.join(CLOUDS)}"
)
CONNECTS = re.compile(
    r"ANTHROPIC_(BASE_URL|CUSTOM_HEADERS)|API_TIMEOUT_MS"
    r"|CLAUDE_CODE_(MAX_RETRIES|CLIENT_(CERT|KEY|KEY_PASSPHRASE)|CERT_STORE|PROXY_RESOLVES_HOSTS)"
)
CERTIFICATES = re.compile(r"NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|GIT_SSL_CAINFO")
PROXIES = re.compile(r"(?i)(HTTPS?|ALL|NO)_PROXY")
SECRET_FILES = re.compile(r"CLAUDE_CODE_CLIENT_KEY|\w+_TOKEN_FILE")
FILES = re.compile(
    rf"{CERTIFICATES.pattern}|{SECRET_FILES.pattern}|CLAUDE_CODE_CLIENT_CERT|{GOOGLE_FILE}"
)
SECRET = re.compile(r"_KEY|_TOKEN(?!S)|_HEADERS")
KEYCHAIN = Path("/usr/bin/security")


class Access(Record, frozen=True):
    """`env` is for Claude Code alone, and `network` for its commands too."""

    login: Login
    env: dict[str, str]
    network: dict[str, str]


def is_on(flag: object) -> bool:
    """What Claude Code takes for true, in a variable or in frontmatter."""
    return str(flag).lower() in ("1", "true", "yes", "on")


def operator_settings() -> dict[str, object]:
    return _read(_config_folder() / "settings.json")


def provider_variables() -> dict[str, str]:
    """Those that Claude Code would take from the operator's environment and settings."""
    given = {name: value for name, value in (dict(os.environ) | _written()).items() if value}
    for switch in CLOUDS:
        if not is_on(given.get(switch)):
            given.pop(switch, None)
    own = [names for switch, (_, names) in CLOUDS.items() if switch in given]
    if own and any(is_on(given[name]) for name in given if SKIPS_AUTH.fullmatch(name)):
        own += [SKIPS_AUTH.pattern, "ANTHROPIC_AUTH_TOKEN"]
    wanted = "|".join((CHANGES_BEHAVIOUR.pattern, CONNECTS.pattern, *(own or FIRST_PARTY)))
    return {name: value for name, value in given.items() if re.fullmatch(wanted, name)}


def find_access() -> Access:
    env = provider_variables()
    payers = [name for switch, (name, _) in CLOUDS.items() if switch in env]
    payers += [key for key in (*KEYS, FEDERATION) if key in env]
    if not payers:
        payers, env["ANTHROPIC_API_KEY"] = ["the API key saved by Claude Code"], _saved_key()
    # A box has those of the operator's environment already.
    network = {
        name: value
        for name, value in _written().items()
        if PROXIES.fullmatch(name) or CERTIFICATES.fullmatch(name)
    }
    for variables in (env, network):
        files = [name for name in variables if FILES.fullmatch(name) and variables[name]]
        variables |= {name: os.path.realpath(variables[name]) for name in files}
    secrets = {name: value for name, value in env.items() if SECRET.search(name)}
    secrets |= {
        name: _text(Path(env[name])).strip() for name in filter(SECRET_FILES.fullmatch, env)
    }
    secrets |= header_secrets(secrets.pop("ANTHROPIC_CUSTOM_HEADERS", "")) | secrets_in_urls(env)
    for name in filter(PROXIES.fullmatch, network):
        secrets |= url_secrets(name, network[name])
    if any(switch in env and GOOGLE_FILE in names for switch, (_, names) in CLOUDS.items()):
        secrets |= google_login(env)
    return Access(Login(payers[0], {k: v for k, v in secrets.items() if v}), env, network)


def files_named(env: dict[str, str]) -> list[Path]:
    """The certificates and credentials that Claude Code must be able to read."""
    named = (Path(value) for name, value in env.items() if value and FILES.fullmatch(name))
    return [path for path in named if os.path.exists(path)]  # noqa: PTH110 - that one may raise


def _saved_key() -> str:
    """Only where it is what Claude Code itself would use, so that nobody else pays."""
    if operator_settings().get("apiKeyHelper") or os.environ.get("ANTHROPIC_PROFILE"):
        raise SetupError(
            "Claude Code's `apiKeyHelper` and ANTHROPIC_PROFILE do not work in a trial",
            "set ANTHROPIC_API_KEY",
        )
    saved = _text(_config_folder() / ".credentials.json")
    if "claudeAiOauth" in saved or _keychain("-credentials"):
        raise SetupError(
            "Claude Code's saved subscription login is not used, since Anthropic's terms do not "
            "let another program take its token",
            "run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN, or set ANTHROPIC_API_KEY",
        )
    state = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
    if key := _keychain("", "-w") or _read(state).get("primaryApiKey"):
        return str(key)
    raise SetupError(
        "Claude Code is not logged in",
        "set ANTHROPIC_API_KEY, or run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN",
    )


def _keychain(suffix: str, *flags: str) -> str:
    """Claude Code's entry in the macOS keychain: its attributes, or with -w its secret."""
    if not KEYCHAIN.exists():
        return ""
    if moved := os.environ.get("CLAUDE_CONFIG_DIR"):
        suffix += f"-{hashlib.sha256(moved.encode()).hexdigest()[:8]}"
    argv = [str(KEYCHAIN), "find-generic-password", *flags, "-s", f"Claude Code{suffix}"]
    return subprocess.run(argv, capture_output=True, text=True, check=False).stdout.strip()


def _written() -> dict[str, str]:
    written = operator_settings().get("env")
    return {name: str(written[name]) for name in written} if isinstance(written, dict) else {}


def _config_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _read(path: Path) -> dict[str, object]:
    return parse(_text(path))


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""
