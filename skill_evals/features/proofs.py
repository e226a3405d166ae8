"""Proves a task's checks for `lint`: its solution passes them, and doing nothing does not."""

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from skill_evals.cases.model import Case, Problem, Solution, Suite
from skill_evals.cases.written import problem
from skill_evals.errors import InputError, SetupError
from skill_evals.grading.base import JudgedCheck
from skill_evals.grading.registry import check_types
from skill_evals.planning.plan import Plan, PlannedCase, PlannedCheck
from skill_evals.records import Record
from skill_evals.reports.text import case_name, one_line
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import draft_plan
from skill_evals.runner.grading import finding_of
from skill_evals.runner.rehearsal import (
    IDLE_HINT,
    NOTHING,
    ON_FILES,
    ON_THE_ANSWER,
    passes_idle,
    rehearse,
    scored_checks,
)
from skill_evals.settings import Project
from skill_evals.verdicts.gate import counted

# Its plans need no login and no installed program. It is never started.
_TARGET = "api"
_WANTED_NETWORK = re.compile(
    r"(?i)(not|to) resolve|failure (in name resolution|resolving)|service not known|unreachable"
    r"|ENOTFOUND|EAI_AGAIN|failed to (fetch|download|connect)|no matching distribution|ProxyError"
)
_TRUST = "if you trust these files, run `lint --trust`"


class Unproved(Record, frozen=True):
    check: str
    why: str


class Proof(Record, frozen=True):
    """`proved` are the checks that the solution passes. `unknown` is no verdict on them."""

    case: str
    outcome: Literal["proved", "failed", "unknown"]
    proved: tuple[str, ...] = ()
    unproved: tuple[Unproved, ...] = ()
    problems: tuple[Problem, ...] = ()

    def lines(self, subject: str) -> Iterator[str]:
        """Its problems are told with the suite's."""
        name = f"{one_line(subject)}, {case_name(self.case, 60)}"
        if self.outcome == "proved":
            yield f"proved: {name}: {counted(len(self.proved), 'check')}"
        for one in self.unproved:
            yield f'not proved: {name}: "{one_line(one.check, 80)}": {one.why}'


def prove(suites: Sequence[Suite], project: Project, *, trusted: bool) -> list[list[Proof]]:
    """For each suite, of its tasks that have a solution. Unless the files are `trusted`, commands
    run only under bubblewrap, with no network and with nothing of the user's."""
    with Bench(project) as bench:
        started = [
            [
                bench.pool.submit(_Prover(bench, suite, case, trusted).proof)
                for case in suite.cases
                if case.solution and case.kind == "task"
            ]
            for suite in suites
        ]
        return [[future.result() for future in futures] for futures in started]


class _Prover:
    def __init__(self, bench: Bench, suite: Suite, case: Case, trusted: bool) -> None:
        self._bench, self._suite, self._case, self._trusted = bench, suite, case, trusted
        self._solution = case.solution or NOTHING
        network = bench.project.settings.network if case.network is None else case.network
        self._is_cut_off = network and not trusted
        self._ready: tuple[Plan, PlannedCase] | Proof
        # Here and not in the pool, since an environment is built once for all its cases.
        try:
            self._ready = self._planned()
        except (SetupError, InputError) as error:
            self._ready = self._unknown(error.message, error.hint)

    def proof(self) -> Proof:
        if isinstance(self._ready, Proof):
            return self._ready
        try:
            return self._proved(*self._ready)
        except (SetupError, InputError) as error:
            return self._unknown(error.message, error.hint or _TRUST * self._is_cut_off)

    def _planned(self) -> tuple[Plan, PlannedCase]:
        bench, case = self._bench, self._case
        if any(p.severity == "error" and p.case == case.id for p in self._suite.problems):
            raise InputError("the case has an error")
        if not self._trusted and (asked := _beyond_a_sealed_box(case, bench.project)):
            raise SetupError(f"it needs {asked}", _TRUST)
        if self._solution.commands and bench.targets.sandbox(_TARGET).kind == "file_tools":
            raise SetupError("there is no sandbox for its commands", "see `skill-evals doctor`")
        bare = replace(
            case,
            checks=tuple(check for check in case.checks if not _is_judged(check.kind)),
            services={name: one for name, one in case.services.items() if not one.tools},
            network=False if self._is_cut_off else case.network,
            mcp_servers={},
            user=None,
        )
        suite = replace(self._suite, cases=(bare,))
        builds = bool(case.environment.files)
        draft = draft_plan(bench.project, bench, bench.targets, suite, _TARGET, to_run=builds)
        bench.store.create()
        draft.inputs.save(bench.store)
        return draft.plan, draft.plan.cases[0]

    def _proved(self, plan: Plan, planned: PlannedCase) -> Proof:
        bench, case = self._bench, self._case
        judged = [check for check in case.checks if _is_judged(check.kind)]
        unproved = [Unproved(check.text, "it needs a judge") for check in judged]
        played = rehearse(bench, plan, planned, self._solution)
        proved, failed, doubts = [], [], []
        for check in planned.checks:
            text = check.check.text
            if why := _beyond_any_solution(check, case):
                unproved.append(Unproved(text, why))
            elif (found := finding_of(bench, played, check)).passed:
                proved.append(text)
            elif found.passed is None:
                doubts.append(f'"{text}" has no result: {found.evidence}')
            elif why := _beyond_this_solution(check, self._solution):
                unproved.append(Unproved(text, why))
            else:
                failed.append(f'"{text}": {found.evidence}')
        command = played.failed_command
        if command and (failed or doubts) and played.trace.missing:
            lacked = played.trace.missing[0]
            return self._unknown(f"the sandbox lacks the {lacked}", lacked.remedy)
        if self._is_cut_off and failed and _WANTED_NETWORK.search(" ".join((command, *failed))):
            return self._unknown("it needs the network", _TRUST)
        hint = command or "correct the check or the solution"
        problems = [self._problem("error", f"the solution fails {one}", hint) for one in failed]
        problems += (found for doubt in doubts for found in self._unknown(doubt, command).problems)
        is_tried = self._solution != NOTHING and not problems and scored_checks(planned)
        if is_tried and passes_idle(bench, plan, planned):
            if judged:
                unproved += (Unproved(text, "doing nothing passes it too") for text in proved)
                proved = []
            else:
                problems.append(self._problem("warning", "doing nothing passes it", IDLE_HINT))
                failed.append("")
        return Proof(
            case.id,
            "failed" if failed else "proved" if proved and not doubts else "unknown",
            tuple(proved),
            tuple(unproved),
            tuple(problems),
        )

    def _unknown(self, why: str, hint: str) -> Proof:
        found = self._problem("warning", f"its checks are not proved: {why}", hint)
        return Proof(self._case.id, "unknown", problems=(found,))

    def _problem(self, severity: Literal["error", "warning"], message: str, hint: str) -> Problem:
        case = self._case
        return problem(severity, self._suite.skill.folder, case.source, message, hint, case.id)


def _beyond_a_sealed_box(case: Case, project: Project) -> str:
    """The project's settings may be a stranger's too."""
    settings = project.settings
    kind = settings.sandbox or ("native" if sys.platform == "darwin" else "bubblewrap")
    asked = {
        f"the sandbox `{kind}`": kind != "bubblewrap",
        "an `environment` to be built": case.environment.files,
        "`secrets`": case.secrets or settings.secrets,
        "`mounts`": settings.mounts,
        "another `repository`": case.repository and case.repository.path,
    }
    return " and ".join(name for name, given in asked.items() if given)


def _is_judged(kind: str) -> bool:
    return kind == "prefer" or issubclass(check_types()[kind], JudgedCheck)


def _beyond_any_solution(planned: PlannedCheck, case: Case) -> str:
    check = planned.check
    if check.known_issue or case.known_issue:
        return "it has a known issue"
    if check.kind == "service_called":
        tools = {name for name, one in case.services.items() if one.tools}
        is_of_tools = tools and check.params.get("name", "") in ("", *tools)
        return "only an agent calls MCP tools" if is_of_tools else ""
    is_on_work = check.kind in (*ON_THE_ANSWER, *ON_FILES)
    return "" if is_on_work or check_types()[check.kind].runs_commands else "it reads the trace"


def _beyond_this_solution(planned: PlannedCheck, solution: Solution) -> str:
    """Why its failure says nothing of the check, if it does not."""
    check = planned.check
    if check.kind in ON_THE_ANSWER or (check.kind in ON_FILES and _reads_answer(planned)):
        return "" if solution.answer else "the solution has no `answer`"
    if check.kind == "python" and any(_uses_of_trace(planned, bool(solution.answer))):
        return "it reads the trace"
    if check.kind == "service_called" and not solution.commands and solution != NOTHING:
        return "the solution has no `commands`"
    is_only_words = solution.answer and not (solution.commands or solution.files)
    return "the solution has only an `answer`" if is_only_words and check.kind != "python" else ""


def _reads_answer(planned: PlannedCheck) -> bool:
    is_json = planned.check.kind in ("json_value", "json_schema", "fields")
    return is_json and not planned.check.params.get("path")


def _uses_of_trace(planned: PlannedCheck, has_answer: bool) -> Iterator[ast.Name]:
    """Where a check's function uses its first argument, other than for what a solution gives."""
    params = planned.check.params
    name = params["function"].rpartition(":")[2]
    given = ("files_changed", *["answer"] * has_answer)
    for function in ast.parse(params["source"]).body:
        if isinstance(function, ast.FunctionDef) and function.name == name:
            first = next(n.arg for n in ast.walk(function.args) if isinstance(n, ast.arg))
            nodes = list(ast.walk(function))
            parts = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr in given]
            known = [n.value for n in parts]
            known += (
                n.value
                for n in nodes
                if isinstance(n, ast.Subscript) and getattr(n.slice, "value", None) in given
            )
            yield from (
                n for n in nodes if isinstance(n, ast.Name) and n.id == first and n not in known
            )
