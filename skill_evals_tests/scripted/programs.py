"""The real harnesses, from their makers' Python packages."""

from importlib.util import find_spec
from pathlib import Path

import pytest

BUNDLED = {
    "claude": ("claude_agent_sdk", "_bundled/claude"),
    "codex": ("codex_cli_bin", "bin/codex"),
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
