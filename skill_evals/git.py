"""Runs git so that it changes nothing of the user's, also from within a hook."""

import os
import subprocess
from pathlib import Path

from skill_evals.errors import SetupError

# Git sets these for its hooks, and they would aim every command here at the user's index.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_PLAIN = ("-c", "core.fsmonitor=false", "-c", "core.splitIndex=false", "-c", "index.sparse=false")


def git(folder: Path, *arguments: str, text: str = "", **variables: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *_PLAIN, *arguments],
            cwd=folder,
            env=env | variables,
            input=os.fsencode(text),
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise SetupError(f"cannot run git: {error.strerror}") from error
    if done.returncode:
        raise SetupError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)


def git_root(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
