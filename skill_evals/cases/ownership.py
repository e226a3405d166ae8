"""Decides which eval files, and which of their cases, belong to which skill."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases import discovery
from skill_evals.cases.discovery import find_skills
from skill_evals.cases.folders import children, is_file, is_folder, matching, real
from skill_evals.cases.formats import agent_exam
from skill_evals.cases.formats.detection import UNKNOWN, is_vercel_eval, read_eval_file
from skill_evals.cases.frontmatter import read_page
from skill_evals.cases.skills import (
    RESOURCE_FOLDERS,
    Plugins,
    is_results_folder,
    skill_file,
    skill_name,
)
from skill_evals.cases.written import EvalFile, WrittenCase, plain
from skill_evals.documents import read_json
from skill_evals.errors import InputError
from skill_evals.records import Record
from skill_evals.settings import CONFIG_NAME, Project


class Evals(Record, frozen=True):
    """A skill's `files`; `unclaimed` ones that name no skill; every `places` that holds evals."""

    names: set[str]
    files: tuple[EvalFile, ...]
    unclaimed: tuple[Path, ...]
    places: tuple[Path, ...]


class Repository:
    """Remembers what it has read, so make a new one to see a change."""

    def __init__(self, root: Path, project: Project) -> None:
        self.root = root
        self.project = project
        self.plugins = Plugins(root, project.state)
        self.name = cache(_name)
        self.skills_under = cache(find_skills)
        self._places_beside = cache(discovery.places_beside)
        self.collections_in = cache(discovery.collections_in)
        self._files_in = cache(_files_in)
        self._by_name = cache(self._index)
        self.read = cache(self._read_file)
        self._strays = cache(self._find_strays)
        self._spoken_for = cache(self._named_in)
        self._authored = cache(self._names_authored)

    def names(self, folder: Path) -> set[str]:
        return {plain(self.name(folder)), plain(folder.name)}

    def evals_of(self, skill: Path) -> Evals:
        configured = self._configured(skill)
        files = {real(path): self.read(path, skill) for path in configured}
        places, unclaimed = [*configured], []
        for path, scope, place in self._around(skill):
            if real(path) not in files and not path.is_relative_to(self.project.state):
                file, is_unclaimed = self._claim(path, scope, skill)
                if file:
                    is_copy = any(_is_copy(file, other) for other in files.values())
                    files[real(path)] = EvalFile(path) if is_copy else file
                if is_unclaimed and not self._is_taken_whole(scope):
                    unclaimed.append(path)
                is_outside = scope != skill
                if is_unclaimed or (
                    is_outside and (file or discovery.is_meant_as_evals(path.relative_to(scope)))
                ):
                    places.append(place if _holds_only_evals(place) else path)
        tables = tables_of(files.values())
        own = tuple(file for path, file in files.items() if path not in tables)
        unclaimed = [path for path in unclaimed if real(path) not in tables]
        return Evals(self.names(skill), own, tuple(unclaimed), tuple(places))

    def evals_of_whole(self, folder: Path, name: str, members: Sequence[Path]) -> Evals:
        """The cases at the top of a plugin or folder that are for none of its skills, or for
        several."""
        configured = self._configured(folder, name) if folder not in members else []
        places = [*configured, *(() if folder in members else self._places_beside(folder))]
        paths = [path for place in places for path in self._files_in(place)]
        files = []
        for path in dict.fromkeys(p for p in paths if not p.is_relative_to(self.project.state)):
            file = self.read(path, folder)
            is_marked = file.skills or file.parts or discovery.has_eval_name(path)
            if not (
                path in configured
                or discovery.is_meant_as_evals(path.relative_to(folder))
                or (is_marked and _shows_itself(file))
            ):
                continue
            claims = [claim for one in members if (claim := self._claim_of(path, folder, one))]
            takers = Counter(id(case) for claim in claims for case in claim.cases)
            own = {_prompt(case) for case in file.cases if takers[id(case)] != 1}
            if own or not claims:
                cases = tuple(case for case in file.cases if _prompt(case) in own)
                files.append(replace(file, cases=cases, skills=()))
        only_evals = (place for place in places if _holds_only_evals(place))
        tables = tables_of(self.read(path, folder) for path in paths)
        files = [file for file in files if real(file.path) not in tables]
        return Evals({plain(name)}, tuple(files), (), tuple(only_evals))

    def _claim_of(self, path: Path, scope: Path, skill: Path) -> EvalFile | None:
        if path in self._configured(skill):
            return self.read(path, scope)
        return self._claim(path, scope, skill)[0] if path.is_relative_to(scope) else None

    def is_taken(self, path: Path, scope: Path) -> bool:
        """Whether the file is some skill's by configuration, or by the name that it gives."""
        is_stray = any(path in paths for paths in self._strays().values())
        return (is_stray and not skill_file(scope)) or self._is_configured(path)

    def unread_beside(self, skill: Path) -> Iterator[Path]:
        """Evals folders above the skill that name no skill, and hold nothing that we read."""
        by_place: dict[Path, list[EvalFile]] = {}
        for path, scope, place in self._around(skill):
            if scope != skill and discovery.EVAL_FOLDER.fullmatch(place.name):
                is_named = self._by_name(scope).keys() & discovery.names_in(path.relative_to(scope))
                file = EvalFile(path) if is_named else self.read(path, scope)
                by_place.setdefault(place, []).append(file)
        for place, files in by_place.items():
            if all((file.unread and not file.skills) or file.error for file in files):
                yield place

    def _configured(self, skill: Path, whole: str = "") -> list[Path]:
        """For a `whole`, whose name is given, only a key that is its path or `NAME+whole`."""
        found: list[Path] = []
        for key, patterns in self.project.settings.evals.items():
            is_path = "/" in key and real(self.project.root / key) == skill
            is_named = key == "*" or ("/" not in key and plain(key) in self.names(skill))
            if not (is_path or (key == f"{whole}+whole" if whole else is_named)):
                continue
            for pattern in (patterns,) if isinstance(patterns, str) else patterns:
                filled = pattern.replace("{skill}", self.name(skill))
                matches = matching(filled, self.project.root)
                if not matches and key != "*":
                    raise InputError(f'{CONFIG_NAME}: evals: no file matches "{filled}"')
                for match in matches:
                    found += _files_in(real(self.project.root / match))
        return found

    def _around(self, skill: Path) -> Iterator[tuple[Path, Path, Path]]:
        """Each file that may be the skill's, the folder whose skills it serves, and its place."""
        seen = set()
        for path, scope, place in self._by_layout(skill):
            seen.add(path)
            yield path, scope, place
        for name in sorted(self.names(skill)):
            for path in self._strays().get(name, ()):
                if path not in seen and skill in self._by_name(self.root).get(name, ()):
                    yield path, self.root, path

    def _find_strays(self) -> dict[str, list[Path]]:
        """Eval files that name a skill, wherever they are, with the trigger sets beside them."""
        found: dict[str, list[Path]] = {}
        for path in discovery.strays_under(self.root):
            if not path.is_relative_to(self.project.state):
                file = self._with_neighbours_name(self.read(path, self.root), self.root)
                for name in file.skills if has_whole_cases(file) else ():
                    found.setdefault(plain(name), []).append(path)
        return found

    def _with_neighbours_name(self, file: EvalFile, scope: Path) -> EvalFile:
        """A trigger set has no place for a name, so it is for the skill that its folder is for."""
        names_nobody = not any(case.skills or case.expected_skill for case in file.cases)
        if file.skills or not (names_nobody and _is_trigger_set(file)):
            return file
        if self._by_name(scope).keys() & discovery.names_in(file.path.relative_to(scope)):
            return file
        names = self._spoken_for(file.path.parent, scope)
        return replace(file, skills=tuple(names)) if len(names) == 1 else file

    def _named_in(self, folder: Path, scope: Path) -> set[str]:
        names: set[str] = set()
        for file in self._files_beside(folder, scope):
            names |= set(map(plain, chain(file.skills, *(one.skills for one in file.cases))))
            names |= self._by_name(scope).keys() & discovery.names_in(Path(file.path.name))
        return names & self._by_name(scope).keys() if len(names) == 1 else set()

    def _files_beside(self, folder: Path, scope: Path) -> Iterator[EvalFile]:
        for path in (Path(entry) for entry in children(folder) if not is_folder(entry)):
            if discovery.may_hold_cases(path, bool(discovery.EVAL_FOLDER.fullmatch(folder.name))):
                yield self.read(path, scope)

    def _by_layout(self, skill: Path) -> Iterator[tuple[Path, Path, Path]]:
        for path in discovery.files_under(skill, in_evals=False):
            yield path, skill, path
        for above in skill.parents:
            if above.is_relative_to(self.root):
                apart = [one / self.name(skill) / "evals" for one in self.collections_in(above)]
                apart = [one for one in apart if is_folder(one) and not skill_file(one.parent)]
                for place in (*self._places_beside(above), *apart):
                    if not skill.is_relative_to(place):
                        yield from ((path, above, place) for path in self._files_in(place))

    def _claim(self, path: Path, scope: Path, skill: Path) -> tuple[EvalFile | None, bool]:
        """The file with only this skill's cases, and whether it has cases that nobody claims."""
        relative = path.relative_to(scope)
        known = self._by_name(scope)
        named = next((name for name in discovery.names_in(relative) if name in known), None)
        if named and not self._is(named, skill, scope, path) and not agent_exam.is_task(path):
            return None, False
        file = self.read(path, scope)
        if scope != skill:
            file = self._with_neighbours_name(file, scope)
        is_marked = named or scope == skill or file.skills or discovery.has_eval_name(path)
        if not (discovery.is_meant_as_evals(relative) or (is_marked and _shows_itself(file))):
            return None, False
        by_place = self._is(named, skill, scope, path) if named else self._owns(file, scope, skill)

        def is_ours(said: tuple[str, ...]) -> bool | None:
            """None where nothing says whose it is."""
            if recognised := [name for name in map(plain, said) if name in known]:
                if any(self._is(name, skill, scope, path) for name in recognised):
                    return True
                # The skill that it names would never look in a place named for this one.
                return None if named and not agent_exam.is_task(path) else False
            if by_place and (named or scope == skill or _alike(said, self.names(skill))):
                return True
            return False if named or (scope != skill and skill_file(scope)) else None

        def about(case: WrittenCase) -> tuple[str, ...]:
            expected: tuple[str, ...] = ()
            if case.expected_skill and not by_place:
                expected = (case.expected_skill,)
            if case.case and case.case.should_trigger is False and not (expected or by_place):
                # A prompt for no skill is a negative for each that the file routes to.
                expected = tuple(filter(None, (one.expected_skill for one in file.cases)))
            return case.skills or file.skills or expected

        if not file.cases:
            verdict = is_ours(file.skills)
            if verdict is None and file.unread not in ("", UNKNOWN) and not file.skills:
                # It may be for any skill, so each is told, unless it may be an application's.
                verdict = is_vercel_eval(path) or not _is_installed(skill, scope) or None
            is_broken = file.error and discovery.has_eval_name(path)
            return file if verdict else None, verdict is None and bool(is_broken) and scope != skill
        verdicts = [is_ours(about(case)) for case in file.cases]
        ours = tuple(case for case, verdict in zip(file.cases, verdicts, strict=True) if verdict)
        is_unclaimed = None in verdicts and not self._is_configured(path)
        return replace(file, cases=ours) if ours else None, is_unclaimed

    def _owns(self, file: EvalFile, scope: Path, skill: Path) -> bool:
        """Whether a file that no path assigns is this skill's because of where it lies."""
        relative = file.path.relative_to(scope)
        if scope == skill:
            return relative.parts[0] not in RESOURCE_FOLDERS
        if skill_file(scope) or relative.parts[0].endswith(("-workspace", "-evals")):
            return False
        if self._authored(scope) != {self.name(skill)}:
            return False
        # An application's own evals are not those of a skill that it keeps in .claude/skills.
        about_skills = any(one.case and one.case.should_trigger is not None for one in file.cases)
        if _is_installed(skill, scope):
            return about_skills
        is_known_format = file.parts or file.skills or file.unread not in ("", UNKNOWN)
        if about_skills or discovery.has_eval_name(file.path) or is_known_format:
            return True
        beside = self._files_beside(file.path.parent, scope)
        return has_whole_cases(file) and any(map(_is_trigger_set, beside))

    def _names_authored(self, scope: Path) -> set[str]:
        """The skills under `scope`, less any that its lock file has from other repositories."""
        names = {self.name(one) for one in self.skills_under(scope)}
        return names - _installed_from_elsewhere(scope / "skills-lock.json") or names

    def _is(self, name: str, skill: Path, scope: Path, path: Path) -> bool:
        """Whether `name`, in the file at `path`, means `skill` rather than a namesake."""
        namesakes = self._by_name(scope)[name]
        if skill not in namesakes:
            return False
        parts = set(path.relative_to(scope).parts)
        shared = {one: len(parts & set(one.relative_to(scope).parts)) for one in namesakes}
        return shared[skill] == max(shared.values())

    def _index(self, scope: Path) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        for folder in self.skills_under(scope):
            for name in self.names(folder) if folder.is_relative_to(scope) else ():
                index.setdefault(name, []).append(folder)
        return index

    def _read_file(self, path: Path, scope: Path) -> EvalFile:
        near, anywhere = (partial(self._skill_names, one) for one in (scope, self.root))
        return read_eval_file(path, self.root, near, anywhere)

    def _skill_names(self, scope: Path) -> list[str]:
        return sorted({self.name(folder) for folder in self.skills_under(scope)})

    def _is_taken_whole(self, folder: Path) -> bool:
        root = self.project.root
        matches = (one for glob in self.project.settings.whole for one in matching(glob, root))
        return any(real(root / match) == folder for match in matches)

    def _is_configured(self, path: Path) -> bool:
        if not self.project.settings.evals:
            return False
        try:
            return any(path in self._configured(one) for one in self.skills_under(self.root))
        except InputError:
            return False


def _name(folder: Path) -> str:
    try:
        return skill_name(folder, read_page(skill_file(folder) or folder).fields.get("name"))
    except InputError:
        return skill_name(folder, None)


def _files_in(place: Path) -> list[Path]:
    if not is_folder(place):
        return [place]
    if is_results_folder(place):
        beside = discovery.places_beside(place)
        return [path for one in beside if one.name != "tests" for path in _files_in(one)]
    return list(discovery.files_under(place, in_evals=True))


def tables_of(files: Iterable[EvalFile]) -> set[Path]:
    """Those that `each` makes cases from. They are no eval files, even with a prompt column."""
    parts = (part for file in files if file.cases for part in file.parts)
    return {real(part) for part in parts if part.suffix.lower() in (".csv", ".tsv")}


def _prompt(written: WrittenCase) -> str:
    return written.case.prompt if written.case else written.id


def _is_installed(skill: Path, scope: Path) -> bool:
    return any(part.startswith(".") for part in skill.relative_to(scope).parts)


def _installed_from_elsewhere(lock: Path) -> set[str]:
    try:
        document = read_json(lock) if is_file(lock) else {}
    except InputError:
        return set()
    skills = document.get("skills") if isinstance(document, dict) else None
    entries = skills.items() if isinstance(skills, dict) else ()
    return {
        name for name, one in entries if isinstance(one, dict) and one.get("sourceType") != "local"
    }


def _is_trigger_set(file: EvalFile) -> bool:
    cases = [written.case for written in file.cases if written.case]
    return bool(cases) and all(case.should_trigger is not None for case in cases)


def _is_copy(file: EvalFile, of: EvalFile) -> bool:
    """The same cases in two places would be paid for twice, and count as twice the evidence."""
    if file.path.name != of.path.name or not 0 < len(file.cases) == len(of.cases):
        return False
    # The same words may mean other files, from another folder.
    return all(
        one.case
        and not (one.fixtures or one.environment or one.case.services)
        and all(check.kind == "judge" for check in one.case.checks)
        and replace(one, case=replace(one.case, source=of.path)) == other
        for one, other in zip(file.cases, of.cases, strict=True)
    )


def _holds_only_evals(place: Path) -> bool:
    return not discovery.TEST_FOLDER.fullmatch(place.name)


def has_whole_cases(file: EvalFile) -> bool:
    cases = [written.case for written in file.cases if written.case]
    return any(case.checks or case.should_trigger is not None for case in cases)


def _shows_itself(file: EvalFile) -> bool:
    """Whether a file is plainly evals, wherever it lies. One that is broken goes by its name."""
    if file.error:
        return bool(re.search("eval|test[_-]?cases|^prompts.csv", file.path.name, re.IGNORECASE))
    return has_whole_cases(file) or file.unread not in ("", UNKNOWN)


def _alike(said: tuple[str, ...], names: set[str]) -> bool:
    """Whether the file names nobody, or what may be an earlier name of the skill."""
    return not said or any(
        plain(one) in name or name in plain(one) for one in said for name in names
    )
