"""The operator's provider, login and settings, as Claude Code needs them. Files are only read."""

import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from skill_evals.errors import SetupError
from skill_evals.harnesses.base import Login
from skill_evals.harnesses.cache import cached
from skill_evals.harnesses.lines import parse
from skill_evals.harnesses.logins import (
    GOOGLE_FILE,
    google_login,
    header_secrets,
    secrets_in_urls,
    url_secrets,
)
from skill_evals.harnesses.programs import Program
from skill_evals.patterns import lazy
from skill_evals.records import Record, digest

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
SKIPS_AUTH = lazy(r"CLAUDE_CODE_SKIP_\w+_AUTH")
CHANGES_BEHAVIOUR = lazy(
    r"ANTHROPIC_(DEFAULT_[A-Z]+|SMALL_FAST)_MODEL(_SUPPORTED_CAPABILITIES)?|ANTHROPIC_BETAS"
    r"|MAX_THINKING_TOKENS|CLAUDE_CODE_(SUBAGENT_(MODEL|EFFORT)|EFFORT_LEVEL|MAX_OUTPUT_TOKENS)"
    r"|CLAUDE_CODE_DISABLE_(EXPERIMENTAL_BETAS|(ADAPTIVE_)?THINKING|1M_CONTEXT)"
    rf"|DISABLE_PROMPT_CACHING|ENABLE_TOOL_SEARCH|SLASH_COMMAND_TOOL_CHAR_BUDGET|{'|'.join(CLOUDS)}"
)
CONNECTS = lazy(
    r"ANTHROPIC_(BASE_URL|CUSTOM_HEADERS)|API_TIMEOUT_MS"
    r"|CLAUDE_CODE_(MAX_RETRIES|CLIENT_(CERT|KEY|KEY_PASSPHRASE)|CERT_STORE|PROXY_RESOLVES_HOSTS)"
)
CERTIFICATES = lazy(r"NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|GIT_SSL_CAINFO")
PROXIES = lazy(r"(?i)(HTTPS?|ALL|NO)_PROXY")
SECRET_FILES = lazy(r"CLAUDE_CODE_CLIENT_KEY|\w+_TOKEN_FILE")
FILES = lazy(
    rf"{CERTIFICATES.pattern}|{SECRET_FILES.pattern}|CLAUDE_CODE_CLIENT_CERT|{GOOGLE_FILE}"
)
SECRET = lazy(r"_KEY|_TOKEN(?!S)|_HEADERS")
KEYCHAIN = Path("/usr/bin/security")

EFFORT_VARIABLE = "CLAUDE_CODE_EFFORT_LEVEL"
CARRIED = (
    "alwaysThinkingEnabled",
    "modelOverrides",
    "skillListingBudgetFraction",
    "skillListingMaxDescChars",
)
ABOUT_EFFORT = ("effortLevel", "maxEffortLevel", "modelSettings")
GET_SETTINGS = {
    "type": "control_request",
    "request_id": "1",
    "request": {"subtype": "get_settings"},
}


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


def carried_settings() -> dict[str, object]:
    written = {name: value for name, value in operator_settings().items() if name in CARRIED}
    # Thinking is on by default, so `true` changes nothing, and must not change a key.
    return {name: value for name, value in written.items() if value is not True and value != {}}


def configured_effort(
    program: Callable[[], Program], model: str, env: Mapping[str, str]
) -> str | None:
    """The effort that the operator's settings give this model, if it is not the default.

    Claude Code is asked, since that depends on what an alias stands for, on caps, and on the
    model's age: `effortLevel` outside `modelSettings` does not count for the newest.
    """
    written = operator_settings()
    if not (own := {name: written[name] for name in ABOUT_EFFORT if name in written}):
        return None
    base = carried_settings()
    chosen, default = (_remembered(program(), model, env, each) for each in (base | own, base))
    return chosen if chosen and chosen != default else None


def _remembered(
    program: Program, model: str, env: Mapping[str, str], settings: dict[str, object]
) -> str:
    name = f"efforts/{digest(program.version, model, dict(env), settings)}"
    return cached(
        name, lambda path: path.write_text(_applied(program, model, env, settings))
    ).read_text()


def _applied(
    program: Program, model: str, env: Mapping[str, str], settings: dict[str, object]
) -> str:
    """With an empty home folder, no login and no prompt, so no model is asked."""
    no_login = {
        f"{switch.replace('_USE_', '_SKIP_')}_AUTH": "1" for switch in env if switch in CLOUDS
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, ".claude").mkdir()
        Path(home, ".claude/settings.json").write_text(json.dumps(settings))
        argv = [*program.argv, "--print", "--verbose", f"--model={model}", "--strict-mcp-config"]
        argv += ["--input-format=stream-json", "--output-format=stream-json"]
        try:
            done = subprocess.run(
                [*argv, "--setting-sources=user"],
                input=f"{json.dumps(GET_SETTINGS)}\n".encode(),
                cwd=home,
                env={**env, **no_login, "HOME": home, "PATH": os.defpath},
                capture_output=True,
                timeout=60,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _unknown(str(error)) from error
    for line in done.stdout.splitlines():
        match parse(line):
            case {"response": {"response": {"applied": dict(applied)}}}:
                return str(applied.get("effort") or "")
            case {"type": "control_response"}:  # a version that knows only the one setting
                return str(settings.get("effortLevel") or "")
    raise _unknown(done.stderr.decode(errors="replace").strip()[-300:])


def _unknown(why: str) -> SetupError:
    return SetupError(
        f"Claude Code did not say which effort your settings give it: {why}",
        "name one in the target, as in claude:sonnet+medium",
    )
