"""An earlier set-up: the skill, its plugin, its siblings and its cases' instruction files.

It is given today's cases, and says which of its own those no longer cover.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.answer_key import (
    SEARCHED_BYTES,
    instruction_paths,
    instructions_in,
    is_instruction,
)
from skill_evals.cases.check_files import with_scripts_of
from skill_evals.cases.members import owner_of
from skill_evals.cases.model import Case, Check, InputFile, Plugin, Skill, Suite
from skill_evals.cases.skills import read_skill
from skill_evals.errors import InputError
from skill_evals.grading.registry import build_check
from skill_evals.planning.earlier_whole import as_asked_then, stored_whole
from skill_evals.planning.instructions import as_stored
from skill_evals.planning.plan import Plan
from skill_evals.planning.whole import decided_by_arm
from skill_evals.store.store import Store
from skill_evals.store.trees import Tree, get_tree

# How much of its prompt a case without an id keeps, for it to count as reworded.
_ALIKE = 0.8


@dataclass(frozen=True)
class Earlier:
    skill: Skill
    siblings: tuple[Skill, ...]
    # With their instruction files only.
    cases: tuple[Case, ...]
    commit: str | None
    # What today's instruction files were then, by their source, where that is known.
    sources: Mapping[Path | bytes, InputFile] = field(default_factory=dict)

    def with_cases_of(self, now: Suite) -> Suite:
        """Today's cases and fixtures, with the skill and the instruction files of then."""
        old = counterparts(now.cases, self.cases)
        # A new case gets a file as the older cases that share it had it.
        shared = {
            file.source: then
            for case in now.cases
            for then in (old[case.id].files if case.id in old else ())
            for file in case.files
            if file.path == then.path
        }
        cases = (self._as_then(case, old.get(case.id), shared) for case in now.cases)
        former = self._former_names(now)
        cases = (replace(case, member=former.get(case.member, case.member)) for case in cases)
        cases = (case for case in cases if _can_route(case, self.skill))
        asked = (as_asked_then(case, now.skill, self.skill) for case in cases)
        return replace(now, skill=self.skill, cases=tuple(asked))

    def _former_names(self, now: Suite) -> dict[str, str]:
        """A library's new skill that has most of the prompts of one that is gone was that one."""
        gone = _owned(case for case in self.cases if not _can_route(case, now.skill))
        new = _owned(case for case in now.cases if not _can_route(case, self.skill))
        return {
            name: former
            for name, ours in new.items()
            for former, theirs in gone.items()
            if 2 * len(ours & theirs) > len(theirs)
        }

    def _as_then(
        self, case: Case, old: Case | None, shared: Mapping[Path | bytes, InputFile]
    ) -> Case:
        then = {file.path: file for file in old.files} if old else {}
        today = instructions_in(case.files)
        for path, file in today.items():
            found = self.sources.get(file.source)
            if found is None and old is None:
                found = shared.get(file.source, file)
            if found and path not in then:
                then[path] = replace(found, path=path)
        ordinary = {file.path: file for file in case.files if not is_instruction(file.path)}
        files = ordinary | instructions_in((ordinary | then).values())
        gone = today.keys() - files.keys()
        announced = tuple(path for path in case.announced_files if path not in gone)
        return replace(case, files=tuple(files.values()), announced_files=announced)

    def with_own_scripts(self, now: Suite) -> Suite:
        """Today's suite, with checks that run the skill's scripts as they were then."""

        def rebound(case: Case) -> Case:
            today, then = owner_of(case, now.skill), owner_of(case, self.skill)
            if today.subject != then.subject:  # the member is new
                return case
            return replace(case, checks=tuple(with_scripts_of(c, today, then) for c in case.checks))

        return replace(now, cases=tuple(map(rebound, now.cases)))

    def dropped_by(self, now: Suite) -> list[Case]:
        """The cases that its gate rested on, and that are gone or no longer count."""
        old = counterparts(now.cases, self.cases)
        kept = {old[case.id].id for case in now.cases if case.id in old and _counts(case)}
        gone = (case for case in self.cases if _counts(case) and case.id not in kept)
        renamed = self._former_names(now).values()
        return [case for case in gone if _can_route(case, now.skill) or case.member in renamed]

    def checks_dropped_by(self, now: Suite, *, preferred: bool) -> Iterator[tuple[Case, str]]:
        """The scored checks that one of today's cases has lost, with none in their place. Under
        the rule `preferred`, its `prefer` checks too."""
        old = counterparts(now.cases, self.cases)
        for case in filter(_counts, now.cases):
            then = old.get(case.id)
            if then and _counts(then) and (kept := _checks(case)) < _checks(then):
                lost = (c for c in then.checks if c.text not in kept and not c.known_issue)
                gated = (c for c in lost if preferred or c.kind != "prefer")
                yield from ((case, c.text) for c in gated if self._is_scored(c, then))

    def _is_scored(self, check: Check, case: Case) -> bool:
        try:
            return not decided_by_arm(build_check(check), self.skill, case)
        except InputError:
            return False

    def edited_by(self, now: Suite) -> list[Case]:
        """Today's cases that ask something else, or no longer ask all that they did."""
        old = counterparts(now.cases, self.cases)
        return [
            case
            for case in filter(_counts, now.cases)
            if case.id in old and not _demands(old[case.id]) <= _demands(case)
        ]


def counterparts(now: Sequence[Case], then: Sequence[Case]) -> dict[str, Case]:
    """By the id of each of today's cases, the one that it was. Prompts come before ids, which
    may be positions in a file."""
    tests: tuple[Callable[[Case, Case], bool], ...] = (
        lambda a, b: (a.prompt, a.id) == (b.prompt, b.id),
        lambda a, b: a.prompt == b.prompt,
        lambda a, b: a.id == b.id,
        lambda a, b: SequenceMatcher(None, _words(a), _words(b)).ratio() >= _ALIKE,
    )
    found: dict[str, Case] = {}
    left = {old.id: old for old in then}
    for same in tests:
        for case in (one for one in now if one.id not in found):
            alike = (old for old in left.values() if old.kind == case.kind and same(case, old))
            if match := next(alike, None):
                found[case.id] = left.pop(match.id)
    return found


def stored_setup(store: Store, plan: Plan, now: Skill, skills_folder: str) -> Earlier:
    """From what a plan installed and staged."""
    read, folder = cache(store.read_blob), now.folder

    def files(tree: Tree, under: str = "") -> tuple[InputFile, ...]:
        return tuple(
            InputFile(path.removeprefix(under), read(entry.blob), entry.executable)
            for path, entry in tree.items()
            if path.startswith(under)
        )

    @cache
    def instructions(fixtures: str) -> tuple[InputFile, ...]:
        tree = get_tree(store, fixtures)
        paths = instruction_paths(
            tree, lambda path: store.read_blob(tree[path].blob, SEARCHED_BYTES)
        )
        return files({path: tree[path] for path in sorted(paths)})

    cases = (
        Case(
            id=case.id,
            kind=case.kind,
            prompt=case.prompt,
            source=folder,
            should_trigger=case.should_trigger,
            checks=tuple(planned.check for planned in (*case.checks, *case.preferences)),
            files=instructions(case.arms["with_skill"].spec.stage.fixtures),
            tags=case.tags,
            known_issue=case.known_issue,
            member=case.member,
        )
        for case in plan.cases
    )
    if plan.subject in ("whole", "routing"):
        both = stored_whole(plan, folder, skills_folder, lambda name: files(get_tree(store, name)))
        return Earlier(*both, tuple(cases), plan.commit)
    spec = plan.cases[0].arms["with_skill"].spec
    installed = get_tree(store, spec.installed)
    own = files(get_tree(store, plan.version))
    skill = as_stored(now, own) if now.page else _skill(plan.skill, folder, own)
    if spec.plugin:
        plugin = _plugin(Path(spec.plugin).name, files(installed, f"home/{spec.plugin}/"), skill)
        skill = replace(skill, plugin=plugin)
    shelf = files(installed, f"workspace/{skills_folder}/")
    return Earlier(skill, tuple(_siblings(shelf, skill)), tuple(cases), plan.commit)


def _skill(name: str, folder: Path, files: tuple[InputFile, ...]) -> Skill:
    with tempfile.TemporaryDirectory() as scratch:
        page = next(file for file in files if file.path == "SKILL.md")
        Path(scratch, "SKILL.md").write_bytes(page.read())
        return replace(read_skill(Path(scratch)), name=name, folder=folder, files=files)


def _plugin(name: str, files: tuple[InputFile, ...], skill: Skill) -> Plugin:
    pages = (file.path for file in files if file.path.endswith(f"/{skill.name}/SKILL.md"))
    place = next(pages).removesuffix("/SKILL.md")
    return Plugin(name, tuple(f for f in files if not f.path.startswith(f"{place}/")), place)


def _siblings(shelf: Sequence[InputFile], skill: Skill) -> Iterator[Skill]:
    """With the plugin's other skills, on a harness that takes no plugins."""
    by_name: defaultdict[str, list[InputFile]] = defaultdict(list)
    for file in shelf:
        name, _, path = file.path.partition("/")
        by_name[name].append(replace(file, path=path))
    for name, files in by_name.items():
        if name != skill.name:
            yield Skill(name, skill.folder.parent / name, "", {}, "", tuple(files))


def _can_route(case: Case, subject: Skill) -> bool:
    """A skill that is not in a library has no triggers there."""
    return subject.subject != "routing" or any(case.member == one.name for one in subject.members)


def _owned(cases: Iterable[Case]) -> dict[str, set[str]]:
    """By skill, the prompts that should load it."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for case in cases:
        if case.should_trigger:
            found[case.member].add(case.prompt)
    return found


def _counts(case: Case) -> bool:
    checked = case.kind == "trigger" or any(not check.known_issue for check in case.checks)
    return checked and not case.known_issue


def _checks(case: Case) -> set[str]:
    return {check.text for check in case.checks if not check.known_issue}


def _demands(case: Case) -> set[object]:
    return {(case.prompt, case.should_trigger), *_checks(case)}


def _words(case: Case) -> list[str]:
    return re.findall(r"\w+", case.prompt.casefold())
