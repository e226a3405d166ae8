"""The config.toml of a trial's or a question's Codex."""

import sys
from typing import Any

from skill_evals.cases.model import McpServer
from skill_evals.harnesses.base import Box, Confinement, Job
from skill_evals.harnesses.codex.log import LOG_VARIABLE
from skill_evals.harnesses.codex.login import HIDDEN_PREFIX, Access, Config
from skill_evals.harnesses.programs import Program

# Codex asks again five times by itself, and each request would be tried five times too.
RETRIES = {"request_max_retries": 0}
ALWAYS: dict[str, Any] = {
    "approval_policy": "never",
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "check_for_update_on_startup": False,
    "cli_auth_credentials_store": "file",
    "features": {
        "unbounded_connection_retries": False,
        "enable_request_compression": False,
        # The account's connectors and plugins are the operator's own.
        "apps": False,
        "plugins": False,
        # A snapshot of the shell would hold the key.
        "shell_snapshot": False,
    },
    # Codex lists a built-in skill beside one of the same name, and then invokes neither.
    "skills": {"bundled": {"enabled": False}},
    # A login shell would reset PATH.
    "allow_login_shell": False,
    "shell_environment_policy": {
        "ignore_default_excludes": True,
        "exclude": [f"{HIDDEN_PREFIX}*", LOG_VARIABLE],
    },
}
NO_TOOLS: dict[str, Any] = {
    "sandbox_mode": "read-only",
    "web_search": "disabled",
    "skills": {"include_instructions": False},
    "project_doc_max_bytes": 0,
    "include_permissions_instructions": False,
    "include_environment_context": False,
    "agents": {"enabled": False},
    "features": dict.fromkeys(
        ("shell_tool", "multi_agent", "goals", "view_image", "image_generation", "sleep_tool"),
        False,
    ),
}


def provider_settings(access: Access, config: Config, version: str) -> dict[str, Any]:
    """Codex's own OpenAI provider cannot be told to fail quickly, so ours stands in for it."""
    settings: dict[str, Any] = {"model_provider": config.model_provider}
    if access.provider is not None:
        table = RETRIES | access.provider
        if config.model_provider == "openai":
            table["http_headers"] = {"version": version}
        settings = {"model_provider": "ours", "model_providers": {"ours": table}}
    if config.chatgpt_base_url:
        settings["chatgpt_base_url"] = config.chatgpt_base_url
    return settings


def trial_settings(job: Job, box: Box, program: Program) -> dict[str, Any]:
    own = box.own_sandbox
    settings: dict[str, Any] = {
        "mcp_servers": {name: _mcp_server(server, job) for name, server in job.mcp_servers.items()},
        "shell_environment_policy": {"set": _displaced(job)},
    }
    if not job.network or (own and not own.network):
        settings["web_search"] = "disabled"
    if own is None:
        return settings | {"sandbox_mode": "danger-full-access"}
    profile = {"filesystem": _files(own, box, program), "network": {"enabled": own.network}}
    return settings | {"default_permissions": "trial", "permissions": {"trial": profile}}


def overruled(settings: dict[str, Any], sandbox_mode: str) -> str:
    """Why the sandbox in force is tighter than a trial's `settings` ask for, if it is."""
    asked = settings.get("sandbox_mode")
    tighter = {"danger-full-access": ("workspace-write", "read-only"), None: ("read-only",)}
    return f"its sandbox is {sandbox_mode}" if sandbox_mode in tighter.get(asked, ()) else ""


def _files(own: Confinement, box: Box, program: Program) -> dict[str, str]:
    """The deeper of two paths decides."""
    # On Linux, Codex can neither open nor deny a path inside a denied one. So there it starts
    # from nothing, and no rule is given that only repeats the one above it.
    from_nothing = bool(own.denied) and sys.platform == "linux"
    rules = {path.resolve(): "read" for path in (*own.shown, *program.needs) if own.denied}
    rules |= {path.resolve(): "deny" for path in own.denied}
    files = {":minimal" if from_nothing else ":root": "read", ":tmpdir": "write"}
    for path, rule in rules.items():
        above = (rules[parent] for parent in path.parents if parent in rules)
        if rule != next(above, "deny" if from_nothing else "read"):
            files[str(path)] = rule
    writable = (box.workspace, box.workspace / ".git", box.home)
    files |= {box.inside(path): "write" for path in writable if path.exists()}
    return files | {box.inside(box.home / ".codex"): "read"}


def _displaced(job: Job) -> dict[str, str]:
    """The case's own value for the variable that Codex gets from us."""
    return {name: value for name, value in job.env.items() if name == LOG_VARIABLE}


def _mcp_server(server: McpServer, job: Job) -> dict[str, Any]:
    local = {
        "command": server.command,
        "args": server.args,
        "env": _displaced(job) | server.env,
        "env_vars": [name for name in job.env if name != LOG_VARIABLE],
    }
    reach = {"url": server.url} if server.url else local
    return {**reach, "required": True, "default_tools_approval_mode": "approve"}
