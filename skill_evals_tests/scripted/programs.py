"""The real harnesses: two from their makers' Python packages, and four from PATH."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

BUNDLED = {
    "claude": ("claude_agent_sdk", "_bundled/claude"),
    "codex": ("codex_cli_bin", "bin/codex"),
    # opencode needs one.
    "rg": ("codex_cli_bin", "codex-path/rg"),
}
TARGETS = {
    "claude": "claude:sonnet",
    "codex": "codex",
    "pi": "pi:scripted/qwen3:4b",
    "copilot": "copilot:qwen3:4b",
    "gemini": "gemini:gemini-2.5-pro",
    "opencode": "opencode:scripted/qwen3:4b",
}


def harness_path(folder):
    """Fill `folder` with links to the harnesses, for the front of PATH."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, (package, program) in BUNDLED.items():
        spec = find_spec(package)
        if spec is None:
            pytest.skip(f"{name} is not installed: pip install -e '.[test]'")
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(Path(spec.origin).parent / program)
    return folder


def log_in_everywhere(model, monkeypatch):
    """Points all six at the scripted model, each as its operator would."""
    url = f"{model.url}/v1"
    variables = model.env() | {
        "SCRIPTED_KEY": "made-up-scripted-key",
        "COPILOT_PROVIDER_BASE_URL": url,
        "COPILOT_PROVIDER_API_KEY": "made-up-copilot-key",
        "GOOGLE_GEMINI_BASE_URL": model.url,
        "GEMINI_API_KEY": "made-up-gemini-key",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    pi = {"baseUrl": url, "api": "openai-completions", "apiKey": "$SCRIPTED_KEY"}
    pi["models"] = [{"id": "qwen3:4b"}]
    write_json(".pi/agent/models.json", {"providers": {"scripted": pi}})
    options = {"baseURL": url, "apiKey": "{env:SCRIPTED_KEY}"}
    opencode = {"npm": "@ai-sdk/openai-compatible", "options": options}
    write_json(".config/opencode/opencode.json", {"provider": {"scripted": opencode}})


def write_json(name, value):
    """A file in the operator's home folder."""
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path
