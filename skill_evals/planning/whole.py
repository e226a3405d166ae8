"""What a plugin or folder of skills, taken whole, installs."""

from collections.abc import Iterable

from msgspec.structs import replace

from skill_evals.cases.model import InputFile, Skill
from skill_evals.harnesses.base import Harness


def installed_files(
    harness: Harness, whole: Skill, siblings: Iterable[Skill]
) -> tuple[list[InputFile], list[InputFile], str | None]:
    """Its own files and those that both arms get, by where they go; and its plugin's folder."""
    shelf = f"workspace/{harness.skills_folder}"
    others = [file for one in siblings for file in _under(f"{shelf}/{one.name}", one.files)]
    if whole.plugin and harness.takes_plugins:
        folder = f"plugins/{whole.plugin.name}"
        return _under(f"home/{folder}", whole.files), others, folder
    # What its skills share, such as skills/_shared/, comes along.
    shared = (
        replace(file, path=file.path.removeprefix("skills/"))
        for file in (whole.plugin.files if whole.plugin else ())
        if file.path.startswith("skills/")
    )
    own = [file for one in whole.members for file in _under(f"{shelf}/{one.name}", one.files)]
    return [*_under(shelf, shared), *own], others, None


def _under(folder: str, files: Iterable[InputFile]) -> list[InputFile]:
    return [replace(file, path=f"{folder}/{file.path}") for file in files]
