"""Makes a skill's cases of what its eval files say: ids, kinds and files."""

from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.fixtures import Finder
from skill_evals.cases.formats.sentences import says_skill_loads
from skill_evals.cases.model import Case, Check, InputFile, Problem
from skill_evals.cases.written import EvalFile, WrittenCase, plain, problem, quoted
from skill_evals.errors import InputError
from skill_evals.records import digest

MAX_CASES = 2000


class Assembly:
    """Collects `cases` and `problems`, one eval file after another."""

    def __init__(self, skill: Path, names: set[str], root: Path, hidden: Collection[Path]) -> None:
        self._skill, self._names, self._root, self._hidden = skill, names, root, hidden
        self._ids: dict[str, Path] = {}
        self.cases: list[Case] = []
        self.problems: list[Problem] = []

    def add(self, file: EvalFile) -> None:
        if len(file.cases) > MAX_CASES:
            self._error(file.path, InputError(f"more than the limit of {MAX_CASES:,} cases"))
            return
        finder = Finder(file.path, self._skill, self._root, self._hidden)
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
        files: dict[str, InputFile] = {}
        announced = []
        for fixture in written.fixtures:
            try:
                found = finder.stage(fixture, "\n".join((case.prompt, *case.follow_ups)))
            except InputError as error:
                self._error(case.source, error, case.id)
                continue
            for staged in found:
                for file in staged.files:
                    if fixture.target is None and files.get(file.path, file) != file:
                        clash = InputError(f'two of its files would both be at "{file.path}"')
                        self._error(case.source, clash, case.id)
                    files[file.path] = file
                if staged.announced:
                    announced.append(staged.announced)
                if staged.warning:
                    self._warn(case.source, staged.warning, case.id)
        if both := {str(above) for path in files for above in Path(path).parents} & files.keys():
            clash = InputError(f"{quoted(sorted(both))} would be both a file and a folder")
            self._error(case.source, clash, case.id)
        return replace(
            case, files=tuple(files.values()), announced_files=tuple(dict.fromkeys(announced))
        )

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
