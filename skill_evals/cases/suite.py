"""Reads one skill and its evals, and gives the cases their ids, kinds and files."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases import answer_key, discovery
from skill_evals.cases.check_files import CheckFiles
from skill_evals.cases.each import MAX_CASES
from skill_evals.cases.environment import EnvironmentReader
from skill_evals.cases.fixtures import Finder, Found, require_within_limits, staged
from skill_evals.cases.folders import children, exists, is_file, real
from skill_evals.cases.formats.detection import UNKNOWN
from skill_evals.cases.formats.sentences import says_skill_loads
from skill_evals.cases.model import Case, Check, Problem, Skill, Suite
from skill_evals.cases.ownership import Evals, Repository, has_whole_cases, tables_of
from skill_evals.cases.service_cases import setup_warnings, with_services
from skill_evals.cases.skills import is_results_folder, read_skill
from skill_evals.cases.solutions import (
    answers_in,
    copies_of,
    require_apart,
    solution_sources,
    with_solution_files,
    withhold_solutions,
)
from skill_evals.cases.unread import passed_over
from skill_evals.cases.written import (
    EvalFile,
    Severity,
    WrittenCase,
    plain,
    problem,
    quoted,
    unreadable,
)
from skill_evals.errors import InputError
from skill_evals.records import digest
from skill_evals.settings import CONFIG_NAME
from skill_evals.shipped import manual

_FORMATS = f"{manual('formats')} lists what is read"


def read_suite(folder: Path, repository: Repository) -> Suite:
    """Never raises for what is in the skill. Its checks are as written, and not yet validated."""
    try:
        return _read(folder, repository)
    except (InputError, OSError) as error:
        fault = unreadable(error, folder, folder)
    return Suite(Skill(repository.name(folder), folder, "", {}, "", ()), (), (fault,))


def _read(folder: Path, repository: Repository) -> Suite:
    root, state = repository.root, repository.project.state
    evals = repository.evals_of(folder)
    files = sorted(evals.files, key=main_file_first)
    # A file that a case takes as its input is no eval file, whatever it holds.
    inputs = (one for file in files for c in file.cases for one in (*c.fixtures, *c.solution_files))
    named = {Path(one.source).name for one in inputs}
    files = [file for file in files if file.path.name not in named or _is_surely_evals(file)]
    sources = {
        real(file.path) for file in files if file.unread != UNKNOWN or _is_surely_evals(file)
    }
    sources |= {real(part) for file in files if not file.unread for part in file.parts}

    inside = [Path(entry) for entry in children(folder) if is_for_evals(Path(entry))]
    key = {*sources, *map(real, (*inside, *evals.places))}

    assembly = Assembly(folder, repository, {state, *key})
    for file in files:
        assembly.add(file)
    of_checks = set(files_of_checks(assembly.cases))
    used = {file.source for case in assembly.cases for file in case.files} | of_checks
    used |= {real(part) for file in files for part in file.parts}

    key |= of_checks
    key |= {Path(str(file.source)) for case in assembly.cases for file in case.service_files}
    skill = read_skill(folder, root, {state, *key})
    used |= set(CheckFiles(skill, root).sources(assembly.cases))
    used |= answers_in(skill, assembly.cases, tables_of(files), root)
    if spare := answer_key.only_for_evals(skill, used):
        key |= set(spare)
        skill = read_skill(folder, root, {state, *key})
    skill = replace(skill, plugin=repository.plugins.around(skill, key))

    cases, problems = [], [*file_problems(folder, files, evals, used), *assembly.problems]
    for written in assembly.cases:
        case, dropped = answer_key.without_the_skill(written, skill, sources | of_checks)
        cases.append(case)
        if dropped and not (case.kind == "trigger" and case.id.endswith("-trigger")):
            message = f"{quoted(dropped)} is the skill's or its evals', so no workspace gets it"
            hint = "the with-skill arm has the skill installed; keep inputs in evals/files/"
            problems.append(problem("warning", folder, case.source, message, hint, case.id))
    problems += _link_problems(skill, root)
    if not (cases or problems):
        problems += _folder_problems(folder, [*inside, *repository.unread_beside(folder)])
    problems += passed_over(folder, repository, evals.files, used)
    outermost = [path for path in key if key.isdisjoint(path.parents)]
    return Suite(skill, tuple(cases), tuple(problems), tuple(sorted(outermost)))


def main_file_first(file: EvalFile) -> tuple[bool, Path]:
    """Where ids clash, the cases of the main file keep theirs."""
    return file.path.stem.lower() not in ("eval", "evals"), file.path


def _is_surely_evals(file: EvalFile) -> bool:
    is_at_the_top = discovery.EVAL_FOLDER.fullmatch(file.path.parent.name) and has_whole_cases(file)
    return discovery.has_eval_name(file.path) or bool(file.parts or file.skills or is_at_the_top)


def is_for_evals(path: Path) -> bool:
    return bool(discovery.EVAL_FOLDER.fullmatch(path.name)) or is_results_folder(path)


def files_of_checks(cases: Sequence[Case]) -> Iterator[Path]:
    """The Python functions and schemas that their checks are graded by, and their solutions."""
    yield from solution_sources(cases)
    for case, check in ((one, check) for one in cases for check in one.checks):
        if check.kind in ("python", "json_schema", "rubric"):
            given = check.params if isinstance(check.params, dict) else {"schema": check.params}
            name = str(given.get("function") or given.get("schema")).partition(":")[0]
            if is_file(path := case.source.parent / name):
                yield real(path)


def file_problems(
    folder: Path, files: Sequence[EvalFile], evals: Evals, used: set[Path | bytes]
) -> Iterator[Problem]:
    unread = defaultdict(list)
    for file in files:
        is_input = real(file.path) in used and not _is_surely_evals(file)
        if file.unread and not (is_input and file.unread == UNKNOWN):
            unread[file.unread].append(file.path)
        if file.error and not is_input:
            # Deeper down, it may well be a fixture that is broken on purpose.
            is_error = discovery.must_hold_cases(file.path) or file.path in evals.places
            severity: Severity = "error" if is_error else "warning"
            yield problem(severity, folder, file.path, file.error.message, file.error.hint)
        yield from (problem("warning", folder, file.path, text) for text in file.warnings)
        name = file.skills[0] if len(file.skills) == 1 else ""
        if name and file.cases and plain(name) not in evals.names:
            message = f'it is read as this skill\'s, but names the skill "{name}"'
            yield problem("warning", folder, file.path, message)
    for kind, paths in unread.items():
        for path in paths:
            message = f"in {kind}, which skill-evals does not read, so none of it is run"
            yield problem("warning", folder, path, message, _FORMATS)
    if evals.unclaimed:
        first, *others = evals.unclaimed
        also = f" (nor do {len(others)} more files)" if others else ""
        message = f"not run: it does not say that it is for this skill{also}"
        hint = f'add "skill_name" to it, or name it under `evals` in {CONFIG_NAME}'
        hint += "; --whole runs a case that is for several skills"
        yield problem("warning", folder, first, message, hint)


def _folder_problems(folder: Path, places: Sequence[Path]) -> Iterator[Problem]:
    for place in places:
        if names := [entry.name for entry in children(place) if not entry.name.startswith(".")]:
            message = f"nothing here is in a format that skill-evals reads: {quoted(names)}"
            yield problem("warning", folder, place, message, _FORMATS)


def _link_problems(skill: Skill, root: Path) -> Iterator[Problem]:
    for name in skill.left_out:
        path = skill.folder / name
        if path.is_symlink() and not (real(path).is_relative_to(root) and exists(path)):
            message = "a link that is broken or leads outside the repository, so it is left out"
            yield problem("warning", skill.folder, path, message)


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
        tables = tables_of([file])
        hidden = {*self._hidden, *copies_of(tables)}
        finder = Finder(file.path, self._skill, self._name, self._root, hidden)
        environments = EnvironmentReader(file.path, self._skill, self._root, self._hidden)
        try:
            require_within_limits(file, finder)
            for table in tables:
                require_apart(table, self._skill, "the table")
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
                case = self._with_services(case)
                case = self._with_environment(case, written, environments)
                self.cases += self._by_kind(self._with_meaning(case, written, file), written)
        self.problems += withhold_solutions(self.cases, self._skill)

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
            case = staged(case, found) if found else case
            return with_solution_files(case, written.solution_files, finder, self._skill)
        except InputError as error:
            self._error(case.source, error, case.id)
            return case

    def _with_services(self, case: Case) -> Case:
        for warning in setup_warnings(case):
            self._warn(case.source, warning, case.id)
        try:
            return with_services(case, self._skill, self._root)
        except InputError as error:
            self._error(case.source, error, case.id)
            return case

    def _with_environment(
        self, case: Case, written: WrittenCase, reader: EnvironmentReader
    ) -> Case:
        try:
            return replace(case, environment=reader.read(written.environment))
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
