"""Finds the secrets in what the operator has set up, to keep them out of all that is stored."""

import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from skill_evals.errors import SetupError
from skill_evals.harnesses.operator_files import read_settings

GOOGLE_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
SECRET = re.compile(r"key|token(?!s)|auth(?!Header)|secret|^access$|^refresh$", re.IGNORECASE)
# A local server's stand-in for a key, such as "ollama", is an ordinary word.
STAND_IN = re.compile("[a-zA-Z]{,12}")
# pi renews a token that has less than this left.
SECONDS_LEFT = 300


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
