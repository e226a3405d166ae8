"""Reads a skill as it was at a git commit, without touching the user's checkout or index."""

import tempfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from skill_evals.cases.discovery import find_skills
from skill_evals.cases.folders import real
from skill_evals.cases.model import InputFile, Skill, Suite
from skill_evals.cases.repository import Repository
from skill_evals.cases.skills import skill_file
from skill_evals.cases.suite import read_suite
from skill_evals.errors import InputError, SetupError
from skill_evals.pipeline.git import git
from skill_evals.settings import Project

_LINK, _SUBMODULE = "120000", "160000"
_MANIFEST = ".claude-plugin/plugin.json"


def git_root(folder: Path, ref: str) -> Path:
    try:
        return real(Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n")))
    except SetupError as error:
        raise InputError(f"--baseline {ref}: {folder}: {error.message}") from error


class Commit:
    """Checks out, into a folder of its own, only the files that the skills asked for need."""

    def __init__(self, root: Path, ref: str, project: Project) -> None:
        self._root = root
        # The configuration names eval files that the copy may lack.
        self._project = replace(project, settings=replace(project.settings, evals={}))
        try:
            # In two steps, since a ref such as ":/words" takes no suffix.
            verify = ("rev-parse", "--verify", "--end-of-options")
            named = git(root, *verify, ref).strip()
            self.id = git(root, *verify, f"{named}^{{commit}}").strip()
        except SetupError as error:
            raise InputError(
                f'--baseline {ref}: {root} has no commit "{ref}"',
                "give `previous`, a branch, a tag or a commit; a shallow clone must fetch it first",
            ) from error
        self._scratch = tempfile.TemporaryDirectory(prefix="skill-evals-")
        self._copy = real(Path(self._scratch.name)) / root.name
        self._written: set[str] = set()
        self._name = Repository(self._copy, self._project).name

    def close(self) -> None:
        self._scratch.cleanup()

    def skill(self, now: Suite) -> Skill | None:
        """What `now` was then, wherever it was. None if it was not there or could not be read."""
        folder = self._find(now.skill)
        if folder is None:
            return None
        around = [above for above in folder.parents if above.is_relative_to(self._copy)]
        plugins = [above for above in around if self._inside(above / _MANIFEST) in self._paths]
        self._write_under([folder, *plugins[:1]])
        # A submodule's files are not in the commit, and a baseline without them would flatter.
        if any(self._paths[path] == _SUBMODULE for path in self._under(folder)):
            return None
        then = read_suite(folder, Repository(self._copy, self._project)).skill
        if not then.files:
            return None
        # Today's evals are kept from it too, at their places in the skill.
        own = now.skill.folder
        hidden = [path.relative_to(own) for path in now.eval_paths if path.is_relative_to(own)]
        files = [f for f in then.files if not any(map(Path(f.path).is_relative_to, hidden))]
        plugin = then.plugin and replace(then.plugin, files=_in_memory(then.plugin.files))
        return replace(then, folder=own, files=_in_memory(files), plugin=plugin)

    def _find(self, skill: Skill) -> Path | None:
        """By its name, in its place or one that it has left; else by its place; else as git
        sees a move, which also follows a skill that was renamed."""
        here = self._copy / skill.folder.relative_to(self._root)
        if self._skills.get(here) == skill.name:
            return here
        for folder, name in self._skills.items():
            still = self._root / self._inside(folder)
            if name == skill.name and not (skill_file(still) and self._name(still) == name):
                return folder
        return here if skill_file(here) else self._moves.get(here)

    @cached_property
    def _skills(self) -> dict[Path, str]:
        self._write(path for path in self._paths if _is_page(path))
        return {folder: self._name(folder) for folder in find_skills(self._copy)}

    @cached_property
    def _moves(self) -> dict[Path, Path]:
        renames = ("--find-renames", "--diff-filter=R", "--name-status", "-z")
        parts = git(self._root, "diff-index", *renames, self.id, "--", ":(icase)*SKILL.md")
        pages = [(self._copy / part).parent for part in parts.split("\0")]
        moves = zip(pages[2::3], pages[1::3], strict=True)
        return {new: old for new, old in moves if old in self._skills}

    @cached_property
    def _paths(self) -> dict[str, str]:
        """Each file of the commit, with its mode."""
        git(self._copy.parent, "init", "--quiet", "--template=", str(self._copy))
        self._git_with_own_index("read-tree", self.id)
        entries = self._git_with_own_index("ls-files", "--stage", "-z").split("\0")[:-1]
        return {entry.partition("\t")[2]: entry[:6] for entry in entries}

    def _write_under(self, places: list[Path]) -> None:
        """With whatever their links lead to in the repository."""
        for place in places:
            above = map(str, PurePosixPath(self._inside(place)).parents)
            paths = [*self._under(place), *(path for path in above if path in self._paths)]
            self._write(paths)
            links = [self._copy / path for path in paths if self._paths[path] == _LINK]
            for target in (real(path) for path in (place, *links)):
                if target.is_relative_to(self._copy) and target not in places:
                    places.append(target)

    def _write(self, paths: Iterable[str]) -> None:
        if new := set(paths) - self._written:
            self._written |= new
            into = f"--prefix={self._copy}/"
            self._git_with_own_index("checkout-index", into, "-z", "--stdin", text="\0".join(new))
            linked_pages = (path for path in new if self._paths[path] == _LINK and _is_page(path))
            self._write_under([self._copy / path for path in linked_pages])

    def _under(self, place: Path) -> list[str]:
        name = self._inside(place)
        return [path for path in self._paths if name == "." or f"{path}/".startswith(f"{name}/")]

    def _git_with_own_index(self, *arguments: str, text: str = "") -> str:
        index = str(self._copy / ".git" / "index")
        return git(self._root, *arguments, text=text, GIT_INDEX_FILE=index)

    def _inside(self, path: Path) -> str:
        return path.relative_to(self._copy).as_posix()


def _is_page(path: str) -> bool:
    return path.rpartition("/")[2].lower() == "skill.md"


def _in_memory(files: Iterable[InputFile]) -> tuple[InputFile, ...]:
    return tuple(replace(file, source=file.read()) for file in files)
