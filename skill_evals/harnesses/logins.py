"""The operator's settings, providers and logins, and the secrets in them. Files are only read."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from skill_evals.documents import read_text
from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.base import Identity, Login, Target
from skill_evals.patterns import lazy
from skill_evals.records import Record, digest

GOOGLE_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
SECRET = lazy(r"key|token(?!s)|auth(?!Header)|secret|^access$|^refresh$", re.IGNORECASE)
# A local server's stand-in for a key, such as "ollama", is an ordinary word.
STAND_IN = lazy("[a-zA-Z]{,12}")
# pi renews a token that has less than this left.
SECONDS_LEFT = 300

# Those that are not the provider's name followed by _API_KEY.
KEY_VARIABLES = {
    "google": ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
    "huggingface": ("HF_TOKEN",),
    "moonshotai": ("MOONSHOT_API_KEY",),
    "opencode-go": ("OPENCODE_API_KEY",),
}
URL_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}


def read_settings(path: Path) -> dict[str, Any]:
    """JSON that may have comments. Empty where there is no file."""
    if not path.exists():
        return {}
    import pyjson5

    try:
        found = pyjson5.decode(read_text(path).strip() or "{}")
    except InputError as error:
        raise SetupError(error.message, error.hint) from error
    except pyjson5.Json5Exception as error:
        raise SetupError(f"{path} is not JSON", "correct it, or move it away") from error
    return found if isinstance(found, dict) else {}


def section(settings: Mapping[str, Any], *path: str) -> dict[str, Any]:
    for name in path:
        found = settings.get(name)
        settings = found if isinstance(found, dict) else {}
    return dict(settings)


def merged(earlier: Any, later: Any) -> Any:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    return earlier | {name: merged(earlier.get(name), value) for name, value in later.items()}


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def variable_value(name: str, needed_by: object) -> str:
    if not os.environ.get(name):
        raise SetupError(f"{name} is not set", f"{needed_by} names it")
    return os.environ[name]


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=host, query="", fragment="").geturl().rstrip("/")


def url_secrets(name: str, url: str) -> dict[str, str]:
    password = urlsplit(url).password
    return {f"{name}_PASSWORD": password} if password else {}


def secrets_in_urls(variables: Mapping[str, str]) -> dict[str, str]:
    urls = {name: value for name, value in variables.items() if name.endswith("_URL")}
    return dict(secret for name, url in urls.items() for secret in url_secrets(name, url).items())


def header_secrets(headers: str) -> dict[str, str]:
    """Those in lines of `Name: value`, without a scheme such as Bearer."""
    pairs = (line.partition(":") for line in headers.splitlines())
    return {
        name.strip(): value.split()[-1]
        for name, _, value in pairs
        if re.search("key|token|auth|secret", name, re.IGNORECASE) and value.strip()
    }


def secrets_in(value: object, provider: str, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for field, item in value.items():
            yield from secrets_in(item, provider, field)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, provider, name)
    elif isinstance(value, str) and SECRET.search(name) and not STAND_IN.fullmatch(value):
        yield re.sub(r"\W", "_", f"{provider}_{name}").upper(), value.rpartition(" ")[2]


def require_unexpired(milliseconds: object, harness: str) -> None:
    if isinstance(milliseconds, int | float) and milliseconds / 1000 < time.time() + SECONDS_LEFT:
        raise SetupError(f"{harness}'s login has expired", f"use `{harness}` once to renew it")


def google_login(env: dict[str, str]) -> dict[str, str]:
    """The secrets in Google's credentials file. `env` is left naming it, if there is one."""
    default = Path.home() / ".config/gcloud/application_default_credentials.json"
    path = Path(env.pop(GOOGLE_FILE, default)).resolve()
    if saved := read_settings(path):
        env[GOOGLE_FILE] = str(path)
    fields = ("private_key", "refresh_token", "client_secret")
    return {f"GOOGLE_{field.upper()}": str(saved[field]) for field in fields if saved.get(field)}


class Provider(Record, frozen=True):
    """`table` is its entry in the harness's configuration, and `saved` in its logins."""

    name: str
    model: str
    url: str
    table: dict[str, Any]
    saved: dict[str, Any]
    # The variable that pays, if one does.
    variable: str | None

    def identity(self, version: str, target: Target) -> Identity:
        settings = {} if target.model else {"model": f"{self.name}/{self.model}"}
        if behaviour := _behaviour(self.table):
            settings["provider"] = digest(behaviour)[:16]
        if target.effort:
            settings["effort"] = target.effort
        return Identity(version, without_credentials(self.url), settings)

    def login(self, harness: str, configuration: str) -> Login:
        secrets = dict(secrets_in(self.table | self.saved, self.name))
        secrets |= url_secrets(self.name.upper(), self.url)
        if self.variable:
            return Login(self.variable, secrets | {self.variable: os.environ[self.variable]})
        if self.saved.get("type") == "oauth" and not self.saved.get("refresh"):
            require_unexpired(self.saved.get("expires"), harness)
        if self.saved:
            return Login(f"the {self.name} login saved by {harness}", secrets)
        if self.url or secrets:
            return Login(f"the provider {self.name} in {configuration}", secrets)
        raise SetupError(
            f'{harness} has no login for the provider "{self.name}"',
            "set ANTHROPIC_API_KEY; the login of a Claude subscription may not be used here"
            if self.name == "anthropic"
            else f"log in with {harness}, set {_key_variables(self.name)[0]}, "
            f"or describe the provider in {configuration}",
        )


def find_provider(
    name: str, model: str, url: str, table: dict[str, Any], logins: Mapping[str, Any]
) -> Provider:
    """A URL in a variable goes with the key in a variable, never with a saved login."""
    variable = next((known for known in _key_variables(name) if os.environ.get(known)), None)
    if variable and not url and (given := os.environ.get(URL_VARIABLES.get(name, ""))):
        return Provider(name, model, given, table, {}, variable)
    saved = section(logins, name)
    # Anthropic's terms do not let another program hold the token of a Claude subscription.
    if name == "anthropic" and saved.get("type") == "oauth":
        saved = {}
    # Using a refresh token would log the operator out; GitHub's is a plain, lasting token.
    if "refresh" in saved and name != "github-copilot":
        saved = saved | {"refresh": ""}
    has_key = saved or "apiKey" in table or "apiKey" in section(table, "options")
    return Provider(name, model, url, table, saved, None if has_key else variable)


def split_model(target: Target, configured: object) -> tuple[str, str]:
    provider, _, model = str(target.model or configured or "").partition("/")
    if not (provider and model):
        raise (InputError if target.model else SetupError)(
            f'target "{target}": {target.harness} needs a provider and a model',
            f"write {target.harness}:provider/model, such as {target.harness}:ollama/qwen3:4b",
        )
    return provider, model


def _key_variables(provider: str) -> tuple[str, ...]:
    return KEY_VARIABLES.get(provider, (f"{provider.upper().replace('-', '_')}_API_KEY",))


def _behaviour(value: object) -> object:
    """Without what only says who pays or where."""
    if isinstance(value, list):
        return [_behaviour(item) for item in value]
    if isinstance(value, str) and re.match("https?://", value):
        return without_credentials(value)
    if not isinstance(value, dict):
        return value
    kept = {k: _behaviour(v) for k, v in value.items() if not SECRET.search(k) and k != "name"}
    return {name: item for name, item in kept.items() if item not in ({}, [])}
