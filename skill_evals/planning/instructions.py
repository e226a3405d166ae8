"""Puts an instruction file in the form, and under the name, that a harness reads."""

import posixpath
from collections.abc import Iterator

from msgspec.structs import replace

from skill_evals.cases.instructions import INSTRUCTIONS, is_own, reachable, with_imports
from skill_evals.cases.model import InputFile, Skill
from skill_evals.cases.written import quoted
from skill_evals.errors import InputError
from skill_evals.harnesses.base import Harness, Instructions


def read_by(harness: Harness) -> Instructions:
    if harness.instructions is None:
        raise InputError(f"{harness.name} reads no instruction file", "choose another target")
    return harness.instructions


def as_installed(skill: Skill, name: str) -> list[InputFile]:
    """The file as `name` at the workspace's root, where the agent starts, and its imports at
    their places in the repository. An import that is an instruction file itself is written out in
    place, or a harness would read it twice, or in place of the subject."""
    contents = {file.path: file.read() for file in skill.files}
    start = skill.files[0].path
    wanted = reachable(contents, start)
    written_out = {start}

    def text(path: str, place: str) -> str:
        """The file at `path`, as it must read at `place`."""
        folder = posixpath.dirname(place)

        def written(target: str) -> str | None:
            if target not in wanted:
                return None
            if target in written_out:
                return ""
            if INSTRUCTIONS.search(target):
                written_out.add(target)
                return text(target, place).strip()
            if folder == posixpath.dirname(path):
                return None
            return "@" + posixpath.relpath(target, folder or ".").replace(" ", "\\ ")

        plain = contents[path].decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
        return with_imports(plain, path, written)

    def installed(path: str, place: str) -> InputFile:
        if path != start and not is_own(path):
            return InputFile(place, contents[path])
        return InputFile(place, text(path, place).encode("utf-8", "surrogateescape"))

    others = [path for path in wanted if path != start and not INSTRUCTIONS.search(path)]
    return [installed(start, name), *(installed(path, path) for path in others)]


def lost_on(harness: Harness, skill: Skill) -> Iterator[str]:
    """What of it this harness does not show the model. Its users get no more, so it is measured
    as it is."""
    how = read_by(harness)
    page, *others = files = as_installed(skill, how.name)
    hops = reachable({file.path: file.read() for file in files}, how.name)
    if unread := [file.path for file in others if hops.get(file.path, 0) > how.import_depth]:
        what = f"only {how.import_depth} imports deep" if how.import_depth else "no @imports"
        yield f"{harness.name} follows {what}, so the model is not shown {quoted(unread)}"
    if how.most_bytes and (cut := page.read()[how.most_bytes :].strip()):
        first = cut.decode(errors="ignore").partition("\n")[0][:60]
        yield (
            f"{harness.name} reads only the first {how.most_bytes:,} of its {len(page.read()):,} "
            f'bytes, so the model gets nothing from "{first}" on'
        )


def as_stored(now: Skill, files: tuple[InputFile, ...]) -> Skill:
    """An earlier version, from its files in any order. Its text is what leads to all the rest."""
    contents = {file.path: file.read() for file in files}

    def rank(file: InputFile) -> tuple[int, bool]:
        return -len(reachable(contents, file.path)), file.path != now.files[0].path

    return replace(now, files=tuple(sorted(files, key=rank)), left_out=())
