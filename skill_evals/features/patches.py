"""Edits as a diff, and written to the user's files."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import diff_bytes, unified_diff
from io import BytesIO
from pathlib import Path, PurePosixPath

from skill_evals.cases.folders import real
from skill_evals.cases.skills import skill_file
from skill_evals.errors import InputError
from skill_evals.features.experiment import Experiment
from skill_evals.features.variants import PAGE, Edit
from skill_evals.traces.summary import SECRET_MARK


def diff(edits: Sequence[Edit], under: str = "") -> bytes:
    """For `git apply` or `patch -p1`, in the folder from which `under` leads to the skill."""
    return b"".join(line for edit in edits for line in _diff_lines(edit, under))


def write_patch(experiment: Experiment, edits: Sequence[Edit], kind: str) -> Path:
    """In the state folder. Its paths lead from the project's root, if the skill is under that."""
    plan, folder = experiment.original, experiment.suite.skill.folder
    as_named = [
        Edit(_place(folder, edit.path).relative_to(folder).as_posix(), edit.before, edit.after)
        for edit in edits
    ]
    path = experiment.project.state / "patches" / f"{plan.skill}.{kind}.patch"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(diff(as_named, "" if plan.path.startswith("..") else plan.path))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return path


def apply(experiment: Experiment, edits: Sequence[Edit]) -> None:
    """Nothing is written unless every file is still as it was measured."""
    skill = experiment.suite.skill
    measured = {file.path: file.read() for file in skill.files}
    try:
        for path in dict.fromkeys([*measured, *(edit.path for edit in edits)]):
            place = _place(skill.folder, path)
            if (place.read_bytes() if place.exists() else None) != measured.get(path):
                raise InputError(
                    f"{os.path.relpath(place)} has changed since it was measured",
                    "nothing was applied; run the command again",
                )
        contents = {
            _own_place(skill.folder, edit): _revealed(experiment, edit, measured.get(edit.path))
            for edit in edits
        }
        # Removals go last, so that an interruption leaves no link to a missing file.
        for place, content in sorted(contents.items(), key=lambda item: item[1] is None):
            _write(place, content)
    except OSError as error:
        raise InputError(f"cannot change {error.filename}: {error.strerror}") from error


def _diff_lines(edit: Edit, under: str) -> Iterator[bytes]:
    sides = {"a": edit.before, "b": edit.after}
    path = PurePosixPath(under, edit.path)
    # The tab ends a name that has spaces in it.
    old, new = (b"/dev/null" if c is None else f"{s}/{path}\t".encode() for s, c in sides.items())
    before, after = (BytesIO(content or b"").readlines() for content in sides.values())
    for line in diff_bytes(unified_diff, before, after, old, new):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _place(folder: Path, path: str) -> Path:
    return (path == PAGE and skill_file(folder)) or folder / path


def _own_place(folder: Path, edit: Edit) -> Path:
    """Removing a link leaves what it leads to, and writing to one changes that."""
    place = _place(folder, edit.path)
    changed = real(place.parent) / place.name if edit.after is None else real(place)
    if not changed.is_relative_to(folder):
        raise InputError(
            f"{os.path.relpath(place)} leads out of the skill, so nothing was applied",
            f"others may use {changed}: change it by hand",
        )
    return changed


def _revealed(experiment: Experiment, edit: Edit, measured: bytes | None) -> bytes | None:
    """With the secrets that the file held put back, and no others."""
    if edit.after is None:
        return None
    had, has = (Counter(SECRET_MARK.findall(one or b"")) for one in (edit.before, edit.after))
    if not has - had:
        if measured == edit.before or not has:
            return edit.after
        if experiment.secrets.reveal(edit.before or b"") == measured:
            return experiment.secrets.reveal(edit.after)
    raise InputError(
        f"{edit.path} would get a [secret:NAME] mark, so nothing was applied",
        "make the change by hand",
    )


def _write(place: Path, content: bytes | None) -> None:
    if content is None:
        place.unlink()
    elif not place.exists():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(content)
    else:
        with tempfile.TemporaryDirectory(dir=place.parent) as folder:
            written = Path(folder, place.name)
            written.write_bytes(content)
            shutil.copymode(place, written)
            written.replace(place)
