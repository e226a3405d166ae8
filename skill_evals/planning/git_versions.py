"""Reads a set-up as it was at a git commit, without touching the user's checkout or index."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from skill_evals.cases import discovery
from skill_evals.cases.answer_key import instructions_in, is_instruction
from skill_evals.cases.discovery import find_skills
from skill_evals.cases.folders import exists, input_file, is_file, real
from skill_evals.cases.harbor import is_task
from skill_evals.cases.instructions import NAMES, find_instructions, read_instruction_suite
from skill_evals.cases.members import taken_as
from skill_evals.cases.model import Case, Check, InputFile, Skill, Suite, Taken
from skill_evals.cases.ownership import Repository
from skill_evals.cases.skills import PLUGIN_MANIFEST, skill_file
from skill_evals.cases.suite import read_suite
from skill_evals.errors import InputError, SetupError
from skill_evals.git import git
from skill_evals.grading.registry import build_check
from skill_evals.patterns import lazy
from skill_evals.planning.commits import is_page, is_versioned, settings_at
from skill_evals.planning.earlier_whole import in_place_of
from skill_evals.planning.setups import Earlier, counterparts
from skill_evals.planning.suites import load_whole, siblings_of
from skill_evals.settings import CONFIG_NAME, Project, open_project

_LINK, _SUBMODULE = "120000", "160000"
_TOO_LARGE = "the limit of"
_NEAR_EVALS = lazy(r"eval|test|trigger|prompts", re.IGNORECASE)


class Commit:
    """Checks out, into a folder of its own, what may be evals or instructions, and whatever else
    the skills asked for need."""

    def __init__(self, root: Path, ref: str, project: Project) -> None:
        self._root, self._today = root, project
        try:
            # In two steps, since a ref such as ":/words" takes no suffix.
            verify = ("rev-parse", "--verify", "--end-of-options")
            named = git(root, *verify, ref).strip()
            self.id = git(root, *verify, f"{named}^{{commit}}").strip()
        except SetupError as error:
            raise InputError(
                f'--baseline {ref}: {root} has no commit "{ref}"',
                "give `previous`, ./PATH, or a branch, tag or commit, "
                "which a shallow clone must fetch first",
            ) from error
        self._scratch = real(Path(tempfile.mkdtemp(prefix="skill-evals-")))
        self._copy = self._scratch / root.name
        self._written: set[str] = set()
        self._project = self._project_then()
        self._name = Repository(self._copy, self._project).name

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def setup(self, now: Suite, siblings: Sequence[str]) -> Earlier | None:
        """What `now` was then, wherever it was. None if it was not there or could not be read.
        `siblings` names today's."""
        if now.skill.subject == "instructions":
            return self._instruction_setup(now, siblings)
        if taken := taken_as(now.skill.name):
            return self._whole_setup(now, taken, siblings)
        folder = self._find(now.skill)
        if folder is None:
            return None
        around = [above for above in folder.parents if above.is_relative_to(self._copy)]
        plugins = [
            above for above in around if self._inside(above / PLUGIN_MANIFEST) in self._paths
        ]
        self._write_under([folder, *plugins[:1]])
        # A submodule's files are not in the commit, and a baseline without them would be weaker.
        if any(self._paths[path] == _SUBMODULE for path in self._under(folder)):
            return None
        sources = dict(self._instructions(now, folder))
        then = read_suite(folder, Repository(self._copy, self._project))
        if not then.skill.files:  # the configuration may name eval files that the commit lacks
            plain = replace(self._project, settings=replace(self._project.settings, evals={}))
            then = read_suite(folder, Repository(self._copy, plain))
        if not then.skill.files:
            if _TOO_LARGE in (why := then.problems[0].message):
                raise self._refusal(now, why)
            return None
        # Today's evals are kept from it too, at their places in the skill.
        own = now.skill.folder
        hidden = [path.relative_to(own) for path in now.eval_paths if path.is_relative_to(own)]
        files = [f for f in then.skill.files if not any(map(Path(f.path).is_relative_to, hidden))]
        skill = replace(then.skill, folder=own, files=tuple(files))
        return self._earlier(now, then, skill, siblings, sources)

    def _whole_setup(self, now: Suite, taken: Taken, siblings: Sequence[str]) -> Earlier | None:
        """In its place, or where its skills have moved from."""
        folder = self._whole_folder(now.skill)
        shelved = [one for one in self._skills if one.is_relative_to(folder)]
        # A plain folder may be a large repository, of which only the skills are wanted.
        has_more = now.skill.plugin or self._inside(folder / PLUGIN_MANIFEST) in self._paths
        is_harbor = is_task(now.skill.folder)
        self._write_under([folder] if has_more or is_harbor or not shelved else shelved)
        if is_harbor and not is_task(folder):
            return None  # its skills would not be where the Dockerfile puts them
        modules = [self._root / p for p in self._under(folder) if self._paths[p] == _SUBMODULE]
        sources = (file.source for file in now.skill.files if isinstance(file.source, Path))
        if any(source.is_relative_to(module) for source in sources for module in modules):
            return None  # a baseline without a submodule's files would be weaker
        instructions = dict(self._instructions(now, folder))
        plain = replace(self._project, settings=replace(self._project.settings, evals={}))
        # The configuration may name eval files that the commit lacks.
        for project in (self._project, plain):
            try:
                then = load_whole(folder, project, taken)
            except InputError:
                return None
            if why := next((p.message for p in then.problems if _TOO_LARGE in p.message), ""):
                raise self._refusal(now, why)
            if not any(one.message.startswith(CONFIG_NAME) for one in then.problems):
                break
        if not then.skill.files:
            return None
        skill = in_place_of(now, then.skill)
        return self._earlier(now, then, skill, siblings, instructions)

    def _whole_folder(self, whole: Skill) -> Path:
        here = self._copy / whole.folder.relative_to(self._root)
        for member in () if self._under(here) else whole.members:
            if member.folder.is_relative_to(whole.folder) and (then := self._find(member)):
                above = (then, *then.parents)[len(member.folder.relative_to(whole.folder).parts)]
                return above if above.is_relative_to(self._copy) else here
        return here

    def _instruction_setup(self, now: Suite, siblings: Sequence[str]) -> Earlier | None:
        """Under its name, or under another of those that harnesses read."""
        here = self._copy / now.skill.path.relative_to(self._root)
        self._write(filter(_may_be_read, self._paths))
        renamed = (name for name in NAMES if not _is_subject(now.skill.path.with_name(name)))
        page = next(filter(exists, (here, *map(here.with_name, renamed))), None)
        then = page and self._instruction_suite(page)
        if not (then and then.skill.files):
            return None
        sources = dict(self._instructions(now, self._copy))
        skill = replace(now.skill, files=then.skill.files, left_out=then.skill.left_out)
        return self._earlier(now, then, skill, siblings, sources)

    def _instruction_suite(self, path: Path) -> Suite:
        """Each reading may find imports that are not checked out yet."""
        self._write_under([path])
        while True:
            [page], written = find_instructions(path), len(self._written)
            then = read_instruction_suite(page, Repository(self._copy, self._project))
            self._write_under([self._copy / p for p in then.skill.left_out if p in self._paths])
            if len(self._written) == written:
                return then

    def without_evals(self, places: Sequence[Path]) -> Iterator[Suite]:
        """Its instruction files under `places` that are still there, and whose evals are not."""
        self._write(filter(_may_be_read, self._paths))
        for page in find_instructions(self._copy):
            today = self._root / self._inside(page)
            is_asked = exists(today) and any(map(today.is_relative_to, places))
            if is_asked and find_instructions(today)[0] not in find_instructions(today.parent):
                yield self._instruction_suite(page)

    def _earlier(
        self,
        now: Suite,
        then: Suite,
        skill: Skill,
        siblings: Sequence[str],
        sources: Mapping[Path | bytes, InputFile],
    ) -> Earlier:
        old = counterparts(now.cases, then.cases)
        today = {old[case.id].id: case for case in now.cases if case.id in old}
        cases = tuple(self._case(case, today.get(case.id)) for case in then.cases)
        return Earlier(
            skill, self._siblings(now, then, siblings) if now.cases else (), cases, self.id, sources
        )

    def without_page(self, places: Sequence[Path]) -> Iterator[Suite]:
        """Its skills under `places` whose SKILL.md is gone, with the cases whose files are not."""
        for folder in self._skills:
            today = self._root / self._inside(folder)
            if exists(today) and not skill_file(today) and any(map(today.is_relative_to, places)):
                self._write_under([folder])
                then = read_suite(folder, Repository(self._copy, self._project))
                left = (
                    case
                    for case in then.cases
                    if case.source.is_relative_to(folder)
                    and exists(self._root / self._inside(case.source))
                )
                yield replace(then, cases=tuple(left))

    def _project_then(self) -> Project:
        now = self._today
        if not now.root.is_relative_to(self._root):
            return replace(now, settings=replace(now.settings, evals={}, siblings=False))
        then = settings_at(self._root, self.id, now)
        if now.settings.siblings != open_project(now.root).settings.siblings:
            then = replace(then, siblings=now.settings.siblings)  # given in place of the file's
        return replace(now, root=self._copy / now.root.relative_to(self._root), settings=then)

    def _instructions(self, now: Suite, folder: Path) -> Iterator[tuple[Path | bytes, InputFile]]:
        """Today's instruction files as they were, or as they are where git cannot know."""
        files = {f.source: f for case in now.cases for f in instructions_in(case.files).values()}
        for source, file in files.items():
            if not isinstance(source, Path):
                continue
            if not is_versioned(self._root, source):
                yield source, file
                continue
            if source.is_relative_to(now.skill.folder):
                place = folder / source.relative_to(now.skill.folder)
            else:
                place = self._copy / source.relative_to(self._root)
            self._write_under([place])
            if is_file(place) and real(place).is_relative_to(self._copy):
                yield source, input_file(file.path, place)

    def _case(self, old: Case, now: Case | None) -> Case:
        """Without a file that is still there and that today's case no longer asks for: that is an
        edit to the case, and not to the set-up."""
        wanted = {file.path for file in now.files} if now else set()
        files = tuple(
            file
            for file in instructions_in(old.files).values()
            if file.path in wanted
            or not isinstance(file.source, Path)
            or not exists(self._root / self._inside(file.source))
        )
        return replace(old, files=files, checks=tuple(map(_described, old.checks)))

    def _siblings(self, now: Suite, then: Suite, names: Sequence[str]) -> tuple[Skill, ...]:
        """Those of then, and those of today that no commit of this repository could hold."""
        settings, wanted = self._project.settings, self._project.settings.siblings
        found: dict[str, Skill] = {}
        for one in [wanted] if isinstance(wanted, bool) else [(pattern,) for pattern in wanted]:
            project = replace(self._project, settings=replace(settings, siblings=one))
            try:
                siblings, written = siblings_of(then, project), len(self._written)
                folders = (sibling.folder for sibling in siblings)
                self._write_under([f for f in folders if f.is_relative_to(self._copy)])
                if len(self._written) > written:
                    siblings = siblings_of(then, project)
                found = {sibling.name: sibling for sibling in siblings} | found
            except InputError as error:  # a pattern may well match nothing in the commit
                if _TOO_LARGE in error.message:
                    raise self._refusal(now, error.message) from error
        in_repository = self._today.root.is_relative_to(self._root)
        for sibling in siblings_of(now, self._today) if set(names) - found.keys() else ():
            page = sibling.folder / "SKILL.md"
            if sibling.name not in found and not (in_repository and is_versioned(self._root, page)):
                found[sibling.name] = sibling
        return tuple(found.values())

    def _refusal(self, now: Suite, why: str) -> InputError:
        where = f"--baseline {self.id[:8]}: {now.skill.name}"
        return InputError(f"{where}: {why}", "choose another baseline")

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
        wanted = list(filter(_may_be_read, self._paths))
        links = {path for path, mode in self._paths.items() if mode == _LINK}
        self._write([*wanted, *links])
        places = [self._copy / path for path in wanted if path in links]
        for given in self._project.settings.evals.values():
            for pattern in (given,) if isinstance(given, str) else given:
                places.append(real(self._project.root / re.split(r"[^/]*[*?[{]", pattern)[0]))
        self._write_under([place for place in places if place.is_relative_to(self._copy)])
        found = (folder for folder in find_skills(self._copy) if folder.is_relative_to(self._copy))
        return {folder: self._name(folder) for folder in found}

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
        objects = git(self._root, "rev-parse", "--git-path", "objects").rstrip("\n")
        # So that git can say of the copy, too, which line endings it converted.
        (self._copy / ".git/objects/info/alternates").write_bytes(bytes(self._root / objects))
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

    def _under(self, place: Path) -> list[str]:
        name = self._inside(place)
        inside = "" if name == "." else f"{name}/"
        return [path for path in self._paths if path == name or path.startswith(inside)]

    def _git_with_own_index(self, *arguments: str, text: str = "") -> str:
        index = str(self._copy / ".git" / "index")
        return git(self._root, *arguments, text=text, GIT_INDEX_FILE=index)

    def _inside(self, path: Path) -> str:
        return path.relative_to(self._copy).as_posix()


def _is_subject(page: Path) -> bool:
    """Whether it is there with a text of its own."""
    return exists(page) and find_instructions(page) == [page]


def _may_be_read(path: str) -> bool:
    """As a skill's page, an instruction file, an eval file or a rule on what is left out."""
    if path.endswith((".md", ".gitignore")) or is_page(path) or is_instruction(path):
        return True
    if discovery.is_instruction_evals(Path(path)):
        return True
    return bool(_NEAR_EVALS.search(path)) and discovery.may_hold_cases(Path(path), in_evals=True)


def _described(check: Check) -> Check:
    with suppress(InputError):
        return replace(check, text=check.text or build_check(check).describe())
    return check
