"""The operator's provider for pi."""

import os
import re
from pathlib import Path
from typing import Any

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses import providers
from skill_evals.harnesses.base import Target
from skill_evals.harnesses.operator_files import (
    read_settings,
    section,
    variable_value,
    with_texts,
)

REFERENCE = re.compile(r"\$(?:([$!])|\{(\w+)\}|([A-Za-z_]\w*))")


def find_provider(target: Target) -> providers.Provider:
    folder = Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()
    settings = read_settings(folder / "settings.json")
    default = f"{settings.get('defaultProvider', '')}/{settings.get('defaultModel', '')}"
    name, model = providers.split_model(target, default)
    table = section(read_settings(folder / "models.json"), "providers", name)
    if isinstance(listed := table.get("models"), list):
        # Its other models would put every edit to them in the key.
        table["models"] = [one for one in listed if _is_model(one, model)] or listed
        thinks = any(isinstance(one, dict) and one.get("reasoning") for one in table["models"])
        if target.effort and not thinks and any(_is_model(one, model) for one in listed):
            raise InputError(
                f'target "{target}": pi sends no effort to a model that is not marked as reasoning',
                f'add "reasoning": true to it in {folder / "models.json"}',
            )
    saved = section(read_settings(folder / "auth.json"), name)
    table, saved = with_texts([table, saved], _resolved)
    return providers.find_provider(name, model, str(table.get("baseUrl", "")), table, {name: saved})


def files(provider: providers.Provider) -> dict[str, Any]:
    """The box's models.json and auth.json. A key there is in no command's environment."""
    table = provider.table | ({"baseUrl": provider.url} if provider.url else {})
    saved = provider.saved
    if provider.variable:
        saved = {"type": "api_key", "key": os.environ[provider.variable]}
    written = {
        "models.json": {"providers": {provider.name: table} if table else {}},
        "auth.json": {provider.name: saved} if saved else {},
    }
    return dict(with_texts(written, lambda text: re.sub(r"\$|^!", r"$\g<0>", text)))


def _is_model(entry: object, model: str) -> bool:
    """A model's name may end in a thinking level."""
    return isinstance(entry, dict) and entry.get("id") in (model, model.rpartition(":")[0])


def _resolved(text: str) -> str:
    if text.startswith("!"):
        raise SetupError(
            "pi gets this provider's key from a command, which cannot run in a trial",
            'put the key in a variable, and write "$NAME" in its place',
        )
    return REFERENCE.sub(
        lambda found: found[1] or variable_value(found[2] or found[3], "pi's provider"),
        text,
    )
