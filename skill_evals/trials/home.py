"""Keeps what setup puts in the home folder, such as packages, so that the checks have it too."""

import os
from pathlib import Path

from skill_evals.patterns import lazy
from skill_evals.store.store import Store
from skill_evals.trials import workspace
from skill_evals.trials.secrets import Secrets

# Never kept. Services pass their calls through `state`.
_PASSING = lazy(r"\.cache|\.npm|\.local/state|(.*/)?__pycache__")


def listing(home: Path) -> dict[str, bool]:
    """Its files and links, and (True) the folders that are never kept."""
    found: dict[str, bool] = {}
    for folder, folders, files in os.walk(home):
        prefix = f"{os.path.relpath(folder, home)}/".removeprefix("./")
        passing = {name for name in folders if _PASSING.fullmatch(prefix + name)}
        links = (name for name in folders if Path(folder, name).is_symlink())
        found |= {prefix + name: name in passing for name in (*files, *links, *passing)}
        folders[:] = set(folders) - passing
    return found


def keep(store: Store, home: Path, secrets: Secrets, before: dict[str, bool]) -> str:
    """The tree of what is new since the listing `before`; empty where nothing is."""
    now = listing(home)
    skip = {path for path, passing in now.items() if passing or path in before}
    return workspace.capture(store, home, secrets, skip).tree if len(skip) < len(now) else ""
