"""The operator's providers and logins, for harnesses that can use many. Files are only read."""

import os
import re
from collections.abc import Mapping
from typing import Any

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.base import Identity, Login, Target
from skill_evals.harnesses.credentials import (
    SECRET,
    require_unexpired,
    secrets_in,
    url_secrets,
    without_credentials,
)
from skill_evals.harnesses.operator_files import section
from skill_evals.records import Record, digest

# Those that are not the provider's name followed by _API_KEY.
KEY_VARIABLES = {
    "google": ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
    "huggingface": ("HF_TOKEN",),
    "moonshotai": ("MOONSHOT_API_KEY",),
    "opencode-go": ("OPENCODE_API_KEY",),
}
URL_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}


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
