"""The example skills, which ship in the package."""

import shutil
from pathlib import Path

from skill_evals.cases.folders import is_litter
from skill_evals.documents import suggest
from skill_evals.errors import InputError
from skill_evals.shipped import examples

# Short enough for the local model.
FOR_LOCAL = "ferry-desk"


def known_examples() -> dict[str, Path]:
    return {page.parent.name: page.parent for page in sorted(examples().glob("*/SKILL.md"))}


def copy_examples(name: str | None, into: Path) -> list[Path]:
    """One example, or all of them. Nothing is copied if any is already there."""
    known = known_examples()
    if name and name not in known:
        raise InputError(f'no example is called "{name}"', suggest(name, known))
    copies = [into / one for one in ([name] if name else known)]
    for copy in copies:
        if copy.exists():
            raise InputError(f"{copy} already exists, so nothing was copied", "give another PATH")
    try:
        for copy in copies:
            shutil.copytree(known[copy.name], copy, ignore=lambda _, ns: set(filter(is_litter, ns)))
    except OSError as error:
        raise InputError(f"cannot copy into {into}: {error.strerror or error}") from error
    return copies
