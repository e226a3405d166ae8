"""Makes a skill's cases of what its eval files say: ids, kinds and files."""

from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.fixtures import Finder, Found
from skill_evals.cases.limits import require_within_limits
from skill_evals.cases.load_sentences import says_skill_loads
from skill_evals.cases.model import Case, Check, Problem
from skill_evals.cases.ownership import Repository
from skill_evals.cases.staging import staged
from skill_evals.cases.written import EvalFile, WrittenCase, plain, problem
from skill_evals.errors import InputError
from skill_evals.records import digest

MAX_CASES = 2000


class Assembly:
    """Collects `cases` and `problems`, one eval file after another."""

    def __init__(self, skill: Path, repository: Repository, hidden: Collection[Path]) -> None:
        self._skill, self._root, self._hidden = skill, repository.root, hidden
        self._name, self._names = repository.name(skill), repository.names(skill)
        self._ids: dict[str, Path] = {}
        self.cases: list[Case] = []
        self.problems: list[Problem] = []

    def add(self, file: EvalFile) -> None:
        if len(file.cases) > MAX_CASES:
            self._error(file.path, InputError(f"more than the limit of {MAX_CASES:,} cases"))
            return
        finder = Finder(file.path, self._skill, self._name, self._root, self._hidden)
        try:
            require_within_limits(file, finder)
        except InputError as excess:
            self._error(file.path, excess)
            return
        for written in file.cases:
            name = self._new_id(written, file.path)
            for error in written.errors:
                self._error(file.path, error, name if written.case or written.id else None)
            for warning in written.warnings:
                self._warn(file.path, warning, name)
            if written.case:
                case = self._with_files(replace(written.case, id=name), written, finder)
                self.cases += self._by_kind(self._with_meaning(case, written, file), written)

    def _new_id(self, written: WrittenCase, path: Path) -> str:
        """The author's id, else one made from the prompt, so that a new row renames nothing."""
        of_prompt = digest(written.case.prompt if written.case else "")[:6]
        name = " ".join(written.id.split()) or f"p-{of_prompt}"
        if self._ids.get(name) == path and written.id:
            self._warn(path, f'two cases have the id "{name}"', None)
            name = f"{name}-{of_prompt}"
        elif self._ids.get(name, path) != path:
            name = f"{path.stem}-{name}"
        return self._unused(name, path)

    def _unused(self, name: str, path: Path) -> str:
        free, number = name, 1
        while free in self._ids:
            number += 1
            free = f"{name}-{number}"
        self._ids[free] = path
        return free

    def _with_files(self, case: Case, written: WrittenCase, finder: Finder) -> Case:
        found: list[Found] = []
        for fixture in written.fixtures:
            try:
                found += finder.find(fixture)
            except InputError as error:
                self._error(case.source, error, case.id)
        for warning in filter(None, (one.warning for one in found)):
            self._warn(case.source, warning, case.id)
        try:
            return staged(case, found) if found else case
        except InputError as error:
            self._error(case.source, error, case.id)
            return case

    def _with_meaning(self, case: Case, written: WrittenCase, file: EvalFile) -> Case:
        """Whether the skill should load, wherever the case says so. The judge never sees a load."""
        names = self._names | set(map(plain, file.skills[:1]))
        should_trigger = case.should_trigger
        if should_trigger is None and written.expected_skill:
            should_trigger = plain(written.expected_skill) in names
        said = [
            says_skill_loads(check.text, names) if check.kind == "judge" else None
            for check in case.checks
        ]
        if len(set(said)) == 1 and said[0] is not None and should_trigger in (None, said[0]):
            return replace(case, should_trigger=said[0], checks=())
        checks = map(_as_load_check, case.checks, said)
        return replace(case, should_trigger=should_trigger, checks=tuple(checks))

    def _by_kind(self, case: Case, written: WrittenCase) -> Iterator[Case]:
        """A task that also says whether the skill should load is a task and a trigger."""
        if not case.prompt:
            self._error(case.source, InputError("the prompt is empty"), case.id)
        if case.should_trigger is False and case.invoke_skill:
            clash = InputError("it invokes the skill, and says that the skill should not trigger")
            self._error(case.source, clash, case.id)
        if case.should_trigger is None and not (case.checks or written.errors):
            hint = "say what a good result holds, or whether the skill should_trigger"
            self._error(case.source, InputError("it has no checks", hint), case.id)
        is_task = bool(case.checks) or case.should_trigger is None
        if is_task:
            yield case
        if case.should_trigger is not None and not (is_task and case.invoke_skill):
            name = self._unused(f"{case.id}-trigger", case.source) if is_task else case.id
            yield replace(case, id=name, kind="trigger", checks=())

    def _error(self, path: Path, error: InputError, case: str | None = None) -> None:
        self.problems.append(problem("error", self._skill, path, error.message, error.hint, case))

    def _warn(self, path: Path, message: str, case: str | None) -> None:
        self.problems.append(problem("warning", self._skill, path, message, case=case))


def _as_load_check(check: Check, loads: bool | None) -> Check:
    if loads is None:
        return check
    return replace(check, kind="skill_used" if loads else "skill_not_used", params={})
