"""Reads a plugin or folder of skills as one subject, with its skills' cases and its own."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases import answer_key, discovery
from skill_evals.cases.check_files import CheckFiles
from skill_evals.cases.folders import children, exists, is_file, real
from skill_evals.cases.members import place_of
from skill_evals.cases.model import Case, InputFile, Plugin, Problem, Skill, Suite, Taken
from skill_evals.cases.ownership import Repository, tables_of
from skill_evals.cases.skills import PLUGIN_MANIFEST, is_credential, skill_file, skill_name
from skill_evals.cases.suite import (
    Assembly,
    file_problems,
    files_of_checks,
    is_for_evals,
    main_file_first,
)
from skill_evals.cases.written import problem, quoted, unreadable
from skill_evals.documents import read_json
from skill_evals.errors import InputError

_COMPONENTS = ("commands", "agents", "hooks", ".claude-plugin")


def is_plugin(folder: Path) -> bool:
    """A manifest is optional, but without one every skill must be where a plugin has it."""
    if is_file(folder / PLUGIN_MANIFEST):
        return True
    pages = (entry.name for part in ("commands", "agents") for entry in children(folder / part))
    has_parts = is_file(folder / "hooks/hooks.json") or any(
        name.endswith(".md") and name.lower() != "readme.md" for name in pages
    )
    return has_parts and all(
        one.is_relative_to(folder / "skills") for one in discovery.find_skills(folder)
    )


def parts_of(folder: Path, repository: Path) -> list[Path]:
    """What to keep out of a checkout of `repository`, so that the control has none of it."""
    if not is_plugin(folder):
        return discovery.find_skills(folder)
    if folder != repository:
        return [folder]
    return [*discovery.find_skills(folder), *(folder / name for name in _COMPONENTS)]


class Whole:
    """`suites` are those of the skills under `folder`, each read by itself."""

    def __init__(
        self, folder: Path, repository: Repository, suites: Sequence[Suite], taken: Taken
    ) -> None:
        self._folder, self._repository, self._taken = folder, repository, taken
        self._found, self._suites = suites, list(suites)
        self._name = skill_name(folder, None)
        # The cases, by file and prompt, that are no single skill's.
        self._shared: set[tuple[Path, str]] = set()
        self._own_files: set[str] = set()
        self._tables: set[Path] = set()

    def own_suite(self) -> Suite:
        """The subject with only its own cases, whose checks are not yet validated. Never raises
        for what is in the folder."""
        folder = self._folder
        try:
            return self._read()
        except (InputError, OSError) as error:
            fault = unreadable(error, folder, folder)
        self._suites = []
        return Suite(self._skill((), None, ()), (), (fault,))

    def joined(self, own: Suite) -> Suite:
        """With each skill's tasks, or for routing its triggers, as `skill/id`."""
        kind = "task" if self._taken == "whole" else "trigger"
        cases = [case for case in own.cases if case.kind == kind]
        problems = list(own.problems)
        for suite in self._suites:
            name = suite.skill.name
            mine = [
                case
                for case in suite.cases
                if case.kind == kind and (real(case.source), case.prompt) not in self._shared
            ]
            others = {case.id for case in suite.cases} - {case.id for case in mine}
            cases += (replace(case, id=f"{name}/{case.id}", member=name) for case in mine)
            found = (self._moved(p, suite.skill) for p in suite.problems if p.case not in others)
            # Among them is the warning that no skill runs its own cases.
            problems += (p for p in found if p.case or p.file not in self._own_files)
        problems += self._clashes(cases)
        fair = [self._without_the_subject(case, own.skill, problems) for case in cases]
        return replace(own, cases=tuple(fair), problems=tuple(dict.fromkeys(problems)))

    def _read(self) -> Suite:
        folder, repository = self._folder, self._repository
        problems: list[Problem] = []
        if as_plugin := is_plugin(folder):
            problems += self._read_manifest()
        else:
            self._require_one_subject()
        self._require_own_names()

        members = [suite.skill.folder for suite in self._suites]
        evals = repository.evals_of_whole(folder, self._name, members)
        files = sorted(evals.files, key=main_file_first)
        key = {path for suite in self._found for path in suite.eval_paths}
        key |= {real(path) for file in files for path in (file.path, *file.parts)}
        inside = (Path(entry) for entry in children(folder))
        key |= set(map(real, (*filter(is_for_evals, inside), *evals.places)))
        assembly = Assembly(folder, repository, {repository.project.state, *key})
        for file in files:
            assembly.add(file)
        self._tables = tables_of(files)
        self._own_files = {os.path.relpath(file.path, folder) for file in files}
        if self._taken == "whole":
            self._shared = {(real(case.source), case.prompt) for case in assembly.cases}
            used = {file.source for case in assembly.cases for file in case.files}
            problems += (*file_problems(folder, files, evals, used), *assembly.problems)
            problems += self._own_problems(assembly.cases)
        key |= set(files_of_checks(assembly.cases))
        key |= {Path(str(file.source)) for case in assembly.cases for file in case.service_files}
        key |= set(self._scripts_of_checks(assembly.cases))

        skills = tuple(suite.skill for suite in self._suites if suite.skill.files)
        plugin = self._plugin(skills, key) if as_plugin else None
        # A member keeps its plugin only where that is this one, with all the others in it.
        if not (plugin and all(_is_on_the_shelf(skill, folder) for skill in skills)):
            skills = tuple(replace(skill, plugin=None) for skill in skills)
        installed = [
            replace(file, path=f"{place_of(skill, folder, in_plugin=as_plugin)}{file.path}")
            for skill in skills
            for file in skill.files
        ]
        skill = self._skill((*(plugin.files if plugin else ()), *installed), plugin, skills)
        cases = assembly.cases if self._taken == "whole" else ()
        outermost = sorted(path for path in key if key.isdisjoint(path.parents))
        return Suite(skill, tuple(cases), tuple(problems), tuple(outermost))

    def _scripts_of_checks(self, cases: Sequence[Case]) -> Iterator[Path]:
        """Those that are not part of a skill, or among the plugin's own scripts and hooks."""
        used = CheckFiles(self._skill((), None, ()), self._repository.root).sources(cases)
        parts = (self._folder / "hooks", *(suite.skill.folder for suite in self._suites))
        for source in used:
            if isinstance(source, Path) and not any(map(source.is_relative_to, parts)):
                yield source

    def _skill(
        self, files: tuple[InputFile, ...], plugin: Plugin | None, members: tuple[Skill, ...]
    ) -> Skill:
        name = f"{self._name}+{self._taken}"
        return Skill(
            name, self._folder, "", {}, "", files, (), plugin, self._taken, members=members
        )

    def _read_manifest(self) -> Iterator[Problem]:
        """Takes the plugin's name, and keeps only the skills that it ships."""
        folder = self._folder
        written = read_json(folder / PLUGIN_MANIFEST) if is_file(folder / PLUGIN_MANIFEST) else {}
        manifest = written if isinstance(written, dict) else {}
        self._name = skill_name(folder, manifest.get("name"))
        declared = manifest.get("skills", [])
        declared = declared if isinstance(declared, list) else [declared]
        shelves = [real(folder / one) for one in ("skills", *declared) if isinstance(one, str)]
        linked = {real(Path(entry)) for entry in children(folder / "skills")}

        def is_shipped(suite: Suite) -> bool:
            place = suite.skill.folder
            return place in (folder, *linked) or any(map(place.is_relative_to, shelves))

        self._suites = list(filter(is_shipped, self._found))
        if others := [suite.skill.name for suite in self._found if not is_shipped(suite)]:
            message = f"not among the plugin's skills, so left out: {quoted(others)}"
            yield problem("warning", folder, folder, message)

    def _require_one_subject(self) -> None:
        folder = self._folder
        if skill_file(folder) and len(self._found) == 1:
            raise InputError(
                "this is one skill, not a plugin or a folder of skills",
                f"leave out --{self._taken}, or give the folder that holds it",
            )
        above = (one for suite in self._found for one in suite.skill.folder.parents)
        below = sorted({one for one in above if folder in one.parents})
        plugins = [os.path.relpath(one) for one in below if is_file(one / PLUGIN_MANIFEST)]
        if plugins and self._taken == "whole":
            raise InputError(
                "it holds plugins, and a trial installs one at a time",
                f"name one: {quoted(plugins)}",
            )

    def _require_own_names(self) -> None:
        first: dict[str, Path] = {}
        for skill in (suite.skill for suite in self._suites):
            if first.setdefault(skill.name, skill.folder) != skill.folder:
                where = " and ".join(map(os.path.relpath, (first[skill.name], skill.folder)))
                raise InputError(
                    f'the skills in {where} are both called "{skill.name}"',
                    "rename one of them, or give a folder that holds only one",
                )

    def _plugin(self, skills: Sequence[Skill], key: Collection[Path]) -> Plugin:
        """Without its skills, which are installed under their own names."""
        unwanted = tuple(f"{path}/" for path in (*(skill.folder for skill in skills), *key))
        files = self._repository.plugins.files(self._folder)
        kept = (file for file in files if not f"{file.source!s}/".startswith(unwanted))
        return Plugin(self._name, tuple(kept), "")

    def _own_problems(self, cases: Sequence[Case]) -> Iterator[Problem]:
        tasks = {(case.source, case.prompt) for case in cases if case.kind == "task"}
        for case in cases:
            if case.invoke_skill:
                message = "`invoke_skill` does not say which of the skills to invoke"
                hint = "start the prompt with /NAME instead"
                yield problem("error", self._folder, case.source, message, hint, case.id)
            if (case.source, case.prompt) not in tasks:
                message = "not run: it is a trigger, and --whole runs tasks"
                hint = "move it to the evals of the skill that it is about"
                yield problem("warning", self._folder, case.source, message, hint, case.id)

    def _clashes(self, cases: Sequence[Case]) -> Iterator[Problem]:
        counts = Counter(case.id for case in cases)
        for case in cases:
            if counts[case.id] > 1 and not case.member:
                message = "a case of one of the skills has this id too"
                yield problem("error", self._folder, case.source, message, "rename it", case.id)

    def _moved(self, found: Problem, member: Skill) -> Problem:
        file = os.path.relpath(member.folder / found.file, self._folder)
        return replace(found, file=file, case=found.case and f"{member.name}/{found.case}")

    def _without_the_subject(self, case: Case, subject: Skill, problems: list[Problem]) -> Case:
        """A fixture must not bring any part of it into the control."""
        if not (case.files and subject.members + subject.files):
            return case
        shipped = subject.plugin.files if subject.plugin else ()
        parts = {f.source for f in shipped if f.path.partition("/")[0] in _COMPONENTS}
        unfair = {real(case.source), *self._tables, *(p for p in parts if isinstance(p, Path))}
        dropped: list[str] = []
        nobody = replace(subject, files=(InputFile("SKILL.md", b"\0"),))
        for member in subject.members or (nobody,):
            case, paths = answer_key.without_the_skill(case, member, unfair)
            dropped += paths
        if dropped:
            message = f"{quoted(dropped)} is part of what is evaluated, so no workspace gets it"
            problems.append(problem("warning", self._folder, case.source, message, case=case.id))
        return case


def _is_on_the_shelf(skill: Skill, plugin: Path) -> bool:
    depth = skill.plugin.skill_path.count("/") if skill.plugin else None
    return depth is not None and skill.folder.parents[depth] == plugin


class WholeCheckFiles(CheckFiles):
    """For its own cases, whose checks may run the scripts of any member, and of the plugin."""

    def __init__(self, whole: Skill, root: Path) -> None:
        super().__init__(replace(whole, files=()), root)
        self._own = {file.path: file for file in whole.files}
        self._paths = {file.source: file.path for file in whole.files}
        self._page = "\n".join(m.files[0].read().decode(errors="replace") for m in whole.members)
        self._folders = {n: m.folder for m in whole.members for n in (m.folder.name, m.name)}
        names = "|".join(map(re.escape, self._folders)) or "(?!)"
        self._installed = re.compile(
            rf"(?:(?:.*/)?skills/(?P<member>{names})|\$\{{?\w*PLUGIN_ROOT\}}?)(/|$)"
        )

    def _locate(self, path: str, case: Case, *, is_run: bool) -> Path | None:
        if (found := self._installed.match(path)) and found["member"]:
            place = real(self._folders[found["member"]] / path[found.end() :])
            is_usable = place.is_relative_to(self._root) and not is_credential(place)
            return place if is_usable and exists(place) else None
        return super()._locate(path, case, is_run=is_run)

    def _held(self, source: Path) -> str:
        return self._paths.get(source) or super()._held(source)
