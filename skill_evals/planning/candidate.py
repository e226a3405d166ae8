"""A baseline that is given as a path: another candidate, in the subject's place."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.discovery import find_skills
from skill_evals.cases.folders import exists, is_file
from skill_evals.cases.instructions import NAMES, is_own, read_instructions
from skill_evals.cases.members import without_files
from skill_evals.cases.model import InputFile, Skill, Suite, Taken
from skill_evals.errors import InputError
from skill_evals.patterns import lazy
from skill_evals.planning.earlier_whole import in_place_of
from skill_evals.planning.setups import Earlier
from skill_evals.planning.suites import load_suites, require_sound
from skill_evals.settings import Project

# No git ref starts so.
_PATH = lazy(r"/|\.\.?(/|$)")


def is_path(baseline: str) -> bool:
    return bool(_PATH.match(baseline))


class Candidates:
    """What is under one path: a single candidate, or a folder of them that go by name."""

    def __init__(self, path: str, project: Project, taken: Taken | None) -> None:
        self._path, self._is_a_pair = path, False
        if not exists(Path(path)):
            raise InputError(f"--baseline {path}: no such file or folder")
        try:
            self._suites = _read(Path(path), project, taken)
        except InputError as error:
            raise InputError(f"--baseline {path}: {error.message}", error.hint) from error

    def subjects_among(self, suites: Sequence[Suite]) -> list[Suite]:
        """A draft that is kept in the project is found with the rest, and is no subject now."""
        places = {one.skill.path for one in self._suites}
        subjects = [suite for suite in suites if suite.skill.path not in places]
        if not subjects:
            raise InputError(
                f"--baseline {self._path} holds all that is being evaluated",
                "give the other candidate's path here, and this one's after the command",
            )
        measured = [one for one in subjects if one.cases]
        self._is_a_pair = len(self._suites) == 1 == sum(map(self._has_kind_of, measured))
        if measured and not any(map(self._alike, measured)):
            raise InputError(
                f"--baseline {self._path} holds no counterpart of {measured[0].skill.name}",
                "give one of each, both skills or both instruction files; several go by name",
            )
        return subjects

    def rival_of(self, suite: Suite) -> Skill | None:
        if len(found := self._alike(suite)) > 1:
            raise InputError(
                f'--baseline {self._path} holds {len(found)} skills called "{suite.skill.name}"',
                "give the folder of one",
            )
        if found and not found[0].skill.files:  # its own evals are not used, so they may be broken
            require_sound(found[0])
        if found and _share_skills(suite.skill, found[0].skill):
            raise InputError(
                f"--baseline {self._path}: one side is inside the other, which has its skills too",
                "move one of them, so that neither holds the other",
            )
        return found[0].skill if found else None

    def _alike(self, suite: Suite) -> list[Suite]:
        """Only those of the same name, unless there is just one on each side."""
        named = (
            one for one in self._suites if self._is_a_pair or one.skill.name == suite.skill.name
        )
        return [one for one in named if one.skill.subject == suite.skill.subject]

    def _has_kind_of(self, suite: Suite) -> bool:
        return any(one.skill.subject == suite.skill.subject for one in self._suites)


def apart(suite: Suite, siblings: Sequence[Skill], rival: Skill) -> tuple[Suite, Earlier]:
    """The two sides. Neither has the other installed beside it, and all else is the same."""
    own = suite.skill
    if own.subject == "skill":
        own, other = _without(own, rival), replace(_without(rival, own), folder=own.folder)
        if own.plugin and not other.plugin:
            place = Path(own.plugin.skill_path).with_name(rival.name).as_posix()
            other = replace(other, plugin=replace(own.plugin, skill_path=place))
    elif own.is_several:
        own, other = _without(own, rival), _without(rival, own)
        other = replace(in_place_of(suite, other), name=own.name)
    else:
        other = replace(rival, name=own.name)
    names = {one.name for one in (rival, *rival.members)}
    private = [] if own.path.is_relative_to(rival.path) else [rival.path]
    if rival.subject == "instructions":
        private += (rival.folder / file.path for file in rival.files if is_own(file.path))
    return (
        replace(suite, skill=own, eval_paths=(*suite.eval_paths, *private)),
        Earlier(other, tuple(one for one in siblings if one.name not in names), (), None),
    )


def _read(path: Path, project: Project, taken: Taken | None) -> list[Suite]:
    """A draft of an instruction file may have any name, and needs no evals."""
    is_page = is_file(path) or any(is_file(path / name) for name in NAMES)
    if is_page and not taken and not find_skills(path):
        return [Suite(read_instructions(path, project), ())]
    return load_suites([path], project, taken)


def _share_skills(one: Skill, other: Skill) -> bool:
    """Two plugins side by side may link to one skill, which is then on both sides by design."""
    is_nested = one.folder.is_relative_to(other.folder) or other.folder.is_relative_to(one.folder)
    return is_nested and bool({m.folder for m in one.members} & {m.folder for m in other.members})


def _without(skill: Skill, other: Skill) -> Skill:
    """A draft may be kept in the subject's own folder or plugin, and a fork of the plugin may
    still have the skill that its draft is to replace."""

    def is_others(file: InputFile) -> bool:
        return str(file.source).startswith(f"{other.folder}/")

    if not skill.folder.is_relative_to(other.folder):
        skill = without_files(skill, is_others)
    if skill.plugin is None or skill.is_several:
        return skill
    namesake = f"{(Path(skill.plugin.skill_path).parent / other.name).as_posix()}/"
    rest = tuple(file for file in skill.plugin.files if not file.path.startswith(namesake))
    return replace(skill, plugin=replace(skill.plugin, files=rest))
