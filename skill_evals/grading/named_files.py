"""Finds a file that a check names beside its eval file."""

from pathlib import Path

from skill_evals.errors import InputError


def named_file(name: str, folder: Path, root: Path) -> Path:
    path = (folder / name).resolve()
    if not path.is_relative_to(root.resolve()):
        raise InputError(f'"{name}" is outside {root}', "keep it beside the eval file")
    if not path.is_file():
        raise InputError(f'no file "{name}"', f"looked in {folder}")
    return path
