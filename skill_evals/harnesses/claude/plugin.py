"""A plugin's own MCP servers, which --strict-mcp-config would otherwise leave out."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from skill_evals.documents import read_json
from skill_evals.errors import InputError
from skill_evals.harnesses.base import Box


def plugin_servers(plugin: Path | None, box: Box) -> dict[str, Any]:
    """Under the names that Claude Code gives them."""
    if plugin is None:
        return {}
    declared = _read(plugin, ".claude-plugin/plugin.json").get("mcpServers")
    servers: dict[str, Any] = {}
    for source in (".mcp.json", *(declared if isinstance(declared, list) else [declared])):
        found = _read(plugin, source) if isinstance(source, str) else source
        if isinstance(found, dict) and isinstance(inner := found.get("mcpServers", found), dict):
            servers |= {f"plugin:{plugin.name}:{name}": how for name, how in inner.items()}
    root = json.dumps(box.inside(plugin))[1:-1]
    return dict(json.loads(json.dumps(servers).replace("${CLAUDE_PLUGIN_ROOT}", root)))


def _read(plugin: Path, name: str) -> dict[str, Any]:
    path = (plugin / name.removeprefix("${CLAUDE_PLUGIN_ROOT}/")).resolve()
    with suppress(InputError):
        if path.is_relative_to(plugin.resolve()) and isinstance(found := read_json(path), dict):
            return found
    return {}
