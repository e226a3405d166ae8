"""The operator's provider for opencode."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skill_evals.documents import read_text
from skill_evals.errors import SetupError
from skill_evals.harnesses import providers
from skill_evals.harnesses.base import Target
from skill_evals.harnesses.operator_files import (
    merged,
    read_settings,
    section,
    variable_value,
    with_texts,
)

REFERENCE = re.compile(r"\{(env|file):([^}]+)\}")
USUAL_URLS = {"anthropic": "https://api.anthropic.com/v1", "openai": "https://api.openai.com/v1"}


def find_provider(target: Target) -> providers.Provider:
    folder = _folder("XDG_CONFIG_HOME", ".config")
    paths = [folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
    paths += map(Path, filter(None, [os.environ.get("OPENCODE_CONFIG")]))
    settings: dict[str, Any] = {}
    for path in paths:
        settings = merged(settings, read_settings(path))
    name, model = providers.split_model(target, settings.get("model"))
    table = section(settings, "provider", name)
    # Its other models would put every edit to them in the key.
    table["models"] = {model: section(table, "models", model)}
    table = with_texts(table, lambda text: _resolved(text, folder))
    logins = read_settings(_folder("XDG_DATA_HOME", ".local/share") / "auth.json")
    url = str(section(table, "options").get("baseURL", ""))
    return providers.find_provider(name, model, url, table, logins)


def provider_table(provider: providers.Provider, case_env: Mapping[str, str]) -> dict[str, Any]:
    """For the box's configuration. A key there is in no command's environment."""
    options = section(provider.table, "options")
    if provider.variable:
        options["apiKey"] = os.environ[provider.variable]
    if provider.url and "baseURL" not in options:
        url = provider.url.rstrip("/")
        options["baseURL"] = f"{url}/v1" if provider.name == "anthropic" else url
    # A case's own URL is for its commands, and must not get the operator's key.
    if providers.URL_VARIABLES.get(provider.name) in case_env:
        options.setdefault("baseURL", USUAL_URLS[provider.name])
    return provider.table | {"options": options}


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default, "opencode")


def _resolved(text: str, folder: Path) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] == "env":
            return variable_value(found[2], "opencode's provider")
        if not (path := folder / Path(found[2]).expanduser()).is_file():
            raise SetupError(f"there is no file {path}", "opencode's provider names it")
        return read_text(path).strip()

    return REFERENCE.sub(value, text)
