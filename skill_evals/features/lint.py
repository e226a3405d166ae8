"""`lint`: faults in a skill, its links and its evals that would spoil an evaluation."""

import codecs
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from msgspec.structs import asdict, replace

from skill_evals.cases.folders import exists, texts
from skill_evals.cases.frontmatter import Page, read_page
from skill_evals.cases.harbor import is_task
from skill_evals.cases.model import Case, Problem, Skill, Suite, Taken
from skill_evals.cases.skills import skill_file
from skill_evals.cases.written import Severity, problem, quoted
from skill_evals.features.instruction_lint import instruction_problems
from skill_evals.grading.registry import build_check
from skill_evals.harnesses.registry import open_harness
from skill_evals.planning.planner import invokes
from skill_evals.planning.suites import LONGEST_LISTING, load_suites
from skill_evals.planning.whole import decided_by_arm
from skill_evals.reports.suites import each_problem_once, problem_lines, skill_json
from skill_evals.settings import Project
from skill_evals.verdicts.gate import counted
from skill_evals.verdicts.statistics import compare

if TYPE_CHECKING:
    from skill_evals.features.proofs import Proof

Proofs = Sequence[Sequence["Proof"]]
Fault = tuple[Severity, str, str]

_NO_EVALS = Problem("warning", ".", "no evals", "`skill-evals init` writes a first set")

MAX_LINES = 500
_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}
_KEYS = (
    *("name", "description", "license", "compatibility", "metadata", "allowed-tools"),
    # Claude Code's own.
    *("when_to_use", "disable-model-invocation", "user-invocable", "argument-hint", "arguments"),
    *("disallowed-tools", "model", "effort", "context", "agent", "background", "hooks", "shell"),
    "paths",
)

_CODE_BLOCK = re.compile(r"^[ \t]*(```+|~~~+).*?(^[ \t]*\1|\Z)", re.DOTALL | re.MULTILINE)
_CODE = re.compile(r"`[^`\n]*`")
_LINK = re.compile(r"\]\((?:<([^>\n]+)>|([^()\s]+))(?:\s+\"[^\"\n]*\")?\)")
_NAMED_REFERENCE = re.compile(r"(?<![\w/.\[(-])(?:\./)?(references/[\w./-]+\.\w+)(?![\w*{<])")
_NOT_A_FILE = re.compile(r"^([A-Za-z][\w+.-]*:|[#/~])|[{}$*<>…]|\.\.\.|^[^./]*$")

_PLACE = r"(?i:(?:[a-z]+[_-]?)?(?:dir|path|root|folder)|fixtures?\w*|workspace|(?:in|out)put_file)"
_PLACEHOLDER = re.compile(
    r"__[A-Z]+(?:_[A-Z]+)+__|(?<!\$)\{\{\w+\}\}|<[A-Z]+_(?:PATH|DIR)>"
    rf"|(?<![\w$/{{=])\{{{_PLACE}\}}|<{_PLACE}>(?=/)"
)
_PLACEHOLDER_IN_PROSE = re.compile(r"(?<![\w$/{=])\{[A-Z][A-Z0-9_]{2,}\}")
_INPUT_PATH = re.compile(r"(?<![\w./>}~$-])(?:\./|(?=(?:evals/files|fixtures)/))(\w[\w./-]*)")
_ASKS_TO_MAKE = re.compile(
    r"\b(writ(e|ten)|save|create|generate|export|output|put|store|scaffold|make|build|new|clone"
    r"|init\w*|add|place|to|into|as)d?\b",
    re.IGNORECASE,
)
_ASKS_ABOUT_THE_SKILL = re.compile(
    r"\baccording to (the|this|your) (\S+ )?(skill|guide|guidelines|instructions)\b"
    r"|\bwhat (does|do) (the|this|your) (\S+ )?skill\b",
    re.IGNORECASE,
)
_ASKS_FOR_A_DEFINITION = re.compile(
    r"(what (is|are) (an? |the (difference|purpose|\w+ (principles|steps|rules|types))\b)"
    r"|what's the difference|define |(list|name) the \w+ (principles|steps|rules|types)\b"
    r"|explain (what|the (concept|difference))\b)[^.?!\n]{0,100}[.?]?",
    re.IGNORECASE,
)


def lint(paths: Sequence[Path], project: Project, taken: Taken | None = None) -> list[Suite]:
    """The suites under `paths`, each with what lint found added to its problems."""
    return [_linted(suite, project) for suite in load_suites(paths, project, taken)]


def with_proofs(
    suites: Sequence[Suite], project: Project, *, trusted: bool
) -> tuple[list[Suite], Proofs]:
    """The suites with what their solutions showed to be wrong, and each suite's proofs."""
    if not any(case.solution for suite in suites for case in suite.cases):
        return list(suites), [()] * len(suites)
    from skill_evals.features.proofs import prove

    proofs = prove(suites, project, trusted=trusted)
    return [
        replace(suite, problems=(*suite.problems, *(p for one in own for p in one.problems)))
        for suite, own in zip(suites, proofs, strict=True)
    ], proofs


def _linted(suite: Suite, project: Project) -> Suite:
    if suite.skill.is_several:
        return _linted_whole(suite, project)
    if suite.skill.subject == "instructions" and suite.skill.files:
        of_evals = _eval_problems(suite, project.settings.most_runs)
        placed = (replace(p, file=suite.skill.page) if p.file == "." else p for p in of_evals)
        own = instruction_problems(suite.skill)
        return replace(suite, problems=(*own, *suite.problems, *placed))
    source = skill_file(suite.skill.folder)
    if not (source and suite.skill.files):
        return suite
    page = read_page(source)
    problems = (
        *_specification_problems(suite.skill, source.name, page),
        *_link_problems(suite.skill, source.name, page),
        *suite.problems,
        *_eval_problems(suite, project.settings.most_runs),
    )
    return replace(suite, problems=problems)


def _linted_whole(suite: Suite, project: Project) -> Suite:
    """Each member's page, and the cases as one suite."""
    problems: list[Problem] = []
    for member in suite.skill.members:
        page = _linted(Suite(member, ()), project).problems
        for found in (one for one in page if one != _NO_EVALS):
            file = os.path.relpath(member.folder / found.file, suite.skill.folder)
            problems.append(replace(found, file=file))
    of_evals = _eval_problems(suite, project.settings.most_runs)
    return replace(suite, problems=(*problems, *suite.problems, *of_evals))


def _specification_problems(skill: Skill, file: str, page: Page) -> Iterator[Problem]:
    faults = [*_file(skill, file, page)]
    if page.fields or (page.frontmatter and not page.fault):
        faults += [*_required(skill, page.fields), *_optional(page.fields)]
    for severity, message, hint in faults:
        yield Problem(severity, file, message, hint)


def _file(skill: Skill, file: str, page: Page) -> Iterator[Fault]:
    content = skill.files[0].read()
    if file != "SKILL.md":
        yield "error", "harnesses look for SKILL.md, in capitals", "rename the file"
    if content.startswith(codecs.BOM_UTF8):
        hint = "save it as UTF-8 without a BOM"
        yield "error", "a byte order mark can hide the frontmatter from a harness", hint
    if page.fault:
        yield (
            "error",
            page.fault,
            'put quotes around a value that holds ": "' * ("line" in page.fault),
        )
    elif not page.frontmatter:
        yield "error", "no frontmatter", "start with ---, name:, description: and --- again"
    elif not content.removeprefix(codecs.BOM_UTF8).startswith(b"---"):
        yield "error", "the frontmatter does not start on the first line", "remove what is above it"
    if not page.body.strip():
        yield "warning", "no instructions follow the frontmatter", ""
    if (lines := len(content.splitlines())) > MAX_LINES:
        message = f"{lines} lines, where the specification advises under {MAX_LINES}"
        yield "warning", message, "move detail into references/"


def _required(skill: Skill, fields: dict[str, Any]) -> Iterator[Fault]:
    for key in ("name", "description"):
        if fields.get(key) is None or not str(fields[key]).strip():
            yield "error", f"no {key}", "the specification requires it"
        elif not isinstance(fields[key], str):
            yield "error", f"the {key} is not text", "put it in quotes"
    for key, most in _LENGTHS.items():
        if isinstance(fields.get(key), str) and (length := len(fields[key].strip())) > most:
            yield "error", f"the {key} has {length:,} characters, and the limit is {most:,}", ""
    if isinstance(fields.get("name"), str) and (name := _normal(fields["name"])):
        if name != name.lower() or not re.fullmatch(r"[^\W_]+(-[^\W_]+)*", name):
            hint = "use lower-case letters and digits, with single hyphens between them"
            yield "error", f'the name "{name}" is not valid', hint
        # A repository's folder is called whatever it was cloned as.
        elif name != _normal(skill.folder.name) and not (skill.folder / ".git").exists():
            message = f'the name "{name}" differs from the folder\'s, "{skill.folder.name}"'
            yield "warning", message, "Claude Code lists a skill by its folder, Codex by its name"
    if re.search("<[^>]+>", skill.description):
        yield (
            "warning",
            "the description holds a <tag>, which skill-creator's validator rejects",
            "",
        )
    listed = len(skill.description) + len(str(fields.get("when_to_use") or ""))
    if fields.get("when_to_use") and listed > LONGEST_LISTING:
        message = f"Claude Code cuts description and when_to_use at {LONGEST_LISTING:,} characters"
        yield "warning", message, f"they have {listed:,}"


def _optional(fields: dict[str, Any]) -> Iterator[Fault]:
    for key in ("license", "compatibility"):
        if not isinstance(fields.get(key), str | None):
            yield "warning", f"{key} is not text, as the specification has it", ""
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        yield "warning", "metadata should map names to text", "put each value in quotes"
    for key in (key for key in fields if key not in _KEYS):
        near = get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.8)
        hint = f'did you mean "{near[0]}"?' if near else "move it under metadata"
        yield "warning", f'the key "{key}" is not in the specification or Claude Code\'s', hint
    for key in ("model", "effort"):
        if fields.get(key) not in (None, "inherit"):
            message = f'"{key}" overrides the target\'s, so the arms differ in more than the skill'
            yield "warning", message, "remove it while you measure"


def _normal(name: str) -> str:
    return unicodedata.normalize("NFKC", name.strip())


def _link_problems(skill: Skill, file: str, page: Page) -> Iterator[Problem]:
    installed = {one.path for one in skill.files}
    if skill.plugin:
        installed |= {os.path.relpath(f.path, skill.plugin.skill_path) for f in skill.plugin.files}
    installed |= {path[: end.start()] for path in installed for end in re.finditer("/", path)}
    for name, text in {file: page.body, **_references(skill)}.items():
        prose = _CODE_BLOCK.sub("", text)
        linked = [unquote(a or b) for a, b in _LINK.findall(_CODE.sub("", prose))]
        named = _NAMED_REFERENCE.findall(prose) if name == file else []
        for target in dict.fromkeys(link.partition("#")[0] for link in (*linked, *named)):
            paths = [os.path.normpath(Path(base, target)) for base in (_folder(name), "")]
            if _NOT_A_FILE.search(target) or {".", *installed} & set(paths):
                continue
            if exists(skill.folder / paths[0]):
                message = f'it points to "{target}", which is not installed with the skill'
                yield Problem("warning", name, message)
            else:
                is_certain = name == file and target in linked and not target.startswith("..")
                message = f'it points to "{target}", which does not exist'
                yield Problem("error" if is_certain else "warning", name, message)


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _references(skill: Skill) -> dict[str, str]:
    pages = (file for file in skill.files if re.fullmatch(r"references?/.*\.md", file.path))
    return dict(sorted(texts(pages)))


def _eval_problems(suite: Suite, runs: int) -> Iterator[Problem]:
    if not suite.cases:
        if not (suite.has_error or is_task(suite.skill.folder)):
            yield _NO_EVALS
        return
    tasks = [case for case in suite.cases if case.kind == "task"]
    triggers = [case for case in suite.cases if case.kind == "trigger"]
    broken = {found.case for found in suite.problems if found.severity == "error"}
    yield from _size(suite, tasks, runs) if suite.skill.subject != "routing" else ()
    yield from _triggers(suite, triggers) if suite.skill.subject == "skill" else ()
    for case in tasks:
        if _is_quiz(case):
            hint = "ask for the work that a user would ask for, and check the result"
            yield _warning(suite, case, "the prompt is a quiz question, and not a task", hint)
        if found := ", ".join(_placeholders(case)):
            message = f"the prompt holds {found}, which nothing fills in"
            yield _warning(suite, case, message, "the agent starts in its workspace")
        if case.id not in broken and (absent := quoted(_absent_inputs(case, suite.skill))):
            message = f"the prompt names {absent}, which the workspace will not hold"
            yield _warning(suite, case, message, "give it under `files` or `fixture`")
    if drafts := [case.id for case in suite.cases if case.draft]:
        hint = "read them, and remove `draft: true`"
        yield Problem("warning", ".", f"these cases are still drafts: {quoted(drafts)}", hint)


def _placeholders(case: Case) -> list[str]:
    said = "\n".join((case.prompt, *case.follow_ups))
    prose = _CODE.sub("", _CODE_BLOCK.sub("", said))
    return list(dict.fromkeys(_PLACEHOLDER.findall(said) + _PLACEHOLDER_IN_PROSE.findall(prose)))


def _absent_inputs(case: Case, skill: Skill) -> Iterator[str]:
    """Paths that the prompt takes to be there. Those that it asks for are not."""
    if case.setup or case.repository:
        return
    there = [f"{file.path}/" for file in (*case.files, *skill.files)]
    wanted = " ".join(str(check.params) for check in case.checks if check.kind != "judge")
    seen = set()
    for sentence in re.split(r"(?<=[.!?])\s|\n", _CODE_BLOCK.sub("", case.prompt)):
        for found in _INPUT_PATH.finditer(sentence):
            path, lead = found[1].rstrip("./"), sentence[: found.start()].split()[-6:]
            is_given = path in wanted or any(one.startswith(f"{path}/") for one in there)
            if not (is_given or path in seen or _ASKS_TO_MAKE.search(" ".join(lead))):
                yield found[0].rstrip(".")
            seen.add(path)


def _is_quiz(case: Case) -> bool:
    if _ASKS_ABOUT_THE_SKILL.search(case.prompt):
        return True
    is_personal = re.search(r"\b(I|my|we|our|this|these)\b", case.prompt, re.IGNORECASE)
    is_alone = not (case.files or case.setup or is_personal or case.should_trigger is False)
    return is_alone and _ASKS_FOR_A_DEFINITION.fullmatch(case.prompt) is not None


def _size(suite: Suite, tasks: Sequence[Case], runs: int) -> Iterator[Problem]:
    scored = [case for case in tasks if not case.known_issue and _can_show_lift(case, suite.skill)]
    if not scored and any(check.kind == "prefer" for case in tasks for check in case.checks):
        return  # it is measured by its win rate
    if not scored:
        lack = "no task has a check that counts in the lift" if tasks else "no tasks"
        message = f"{lack}, so there will be no verdict on whether the skill helps"
        yield Problem("warning", ".", message, "add a task that checks the result")
    elif not _can_find_help(len(scored), runs):
        message = (
            f"too small for a verdict: with {len(scored)} × {runs} trials an arm, "
            "one outlying trial in each leaves even a skill that fixes everything inconclusive"
        )
        yield Problem("warning", ".", message, "add tasks, or use --runs auto")


def _can_show_lift(case: Case, skill: Skill) -> bool:
    counted = [c for c in case.checks if not c.known_issue and c.kind != "prefer"]
    return not all(decided_by_arm(build_check(check), skill, case) for check in counted)


def _can_find_help(cases: int, runs: int) -> bool:
    """Where all trials pass with the skill and all fail without it, but for one in each arm."""

    def arm(score: float) -> list[list[float]]:
        return [[1 - score] + [score] * (runs - 1)] + [[score] * runs] * (cases - 1)

    return compare(arm(1.0), arm(0.0)).verdict == "helps"


def _triggers(suite: Suite, triggers: Sequence[Case]) -> Iterator[Problem]:
    unaided = [c for c in triggers if c.should_trigger and not invokes(c, suite.skill)]
    if barrier := _barrier(suite.skill):
        if unaided:
            message = f"{barrier[1]}, so these cannot trigger: {quoted(c.id for c in unaided)}"
            yield Problem("error", barrier[0], message, "remove the setting or those triggers")
        return
    if not triggers:
        message = "no triggers, so a skill that loads for everything would pass"
        hint = "add prompts with should_trigger: true, and near misses with should_trigger: false"
        yield Problem("warning", ".", message, hint)
        return
    if unaided and suite.skill.frontmatter.get("paths"):
        message = "`paths` lets Claude Code load the skill only near matching files"
        yield Problem("warning", "SKILL.md", message, "give each positive trigger such a file")
    if all(case.should_trigger for case in triggers):
        message = "no negative trigger, so a skill that loads for everything would pass"
        yield Problem("warning", ".", message, "add near misses with should_trigger: false")
    if not unaided:
        message = "no positive trigger leaves the choice to the agent, so recall is not measured"
        yield Problem("warning", ".", message, "add prompts that do not invoke the skill")
    positives = {(c.prompt, c.files, c.setup): c.id for c in triggers if c.should_trigger}
    for case in triggers:
        twin = positives.get((case.prompt, case.files, case.setup))
        if twin and not case.should_trigger:
            message = f'the same prompt should trigger in case "{twin}", and not here'
            yield problem("error", suite.skill.folder, case.source, message, case=case.id)


def _barrier(skill: Skill) -> tuple[str, str] | None:
    """The file and the setting that keep the skill from loading by itself."""
    if not open_harness("claude").loads_by_itself(skill):
        return "SKILL.md", "disable-model-invocation hides the skill from Claude Code's model"
    if not open_harness("codex").loads_by_itself(skill):
        return "agents/openai.yaml", "allow_implicit_invocation hides the skill from Codex"
    return None


def _warning(suite: Suite, case: Case, message: str, hint: str) -> Problem:
    return problem("warning", suite.skill.folder, case.source, message, hint, case.id)


def lint_lines(suites: Sequence[Suite], proofs: Proofs) -> Iterator[str]:
    for suite, own in zip(suites, proofs, strict=True):
        yield from (line for proof in own for line in proof.lines(suite.skill.name))
    shown = _with_one_line_for_bare(each_problem_once(suites))
    yield from problem_lines(shown)
    errors, warnings = count(shown, "error"), count(shown, "warning")
    found_any = f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
    kinds = Counter("instruction file" if suite.skill.page else "skill" for suite in suites)
    linted = " and ".join(counted(number, kind) for kind, number in kinds.items())
    yield f"{linted}: {found_any if errors or warnings else 'no problems'}"


def _with_one_line_for_bare(suites: Sequence[Suite]) -> list[Suite]:
    """Skills with no evals get one line between them."""
    bare = [suite for suite in suites if _NO_EVALS in suite.problems]
    if len(bare) < 2:
        return list(suites)
    names = quoted(suite.skill.name for suite in bare)
    shared = os.path.commonpath([suite.skill.folder for suite in bare])
    line = replace(_NO_EVALS, file=shared, message=f"{len(bare)} skills have no evals: {names}")
    rest = [replace(s, problems=tuple(p for p in s.problems if p != _NO_EVALS)) for s in suites]
    return [*rest, replace(bare[0], problems=(line,))]


def lint_json(suites: Sequence[Suite], proofs: Proofs) -> dict[str, Any]:
    counts = {"errors": count(suites, "error"), "warnings": count(suites, "warning")}
    skills = [
        {**skill_json(suite), "proofs": list(map(_proof_json, own))}
        for suite, own in zip(suites, proofs, strict=True)
    ]
    return {"skills": skills, **counts}


def _proof_json(proof: "Proof") -> dict[str, Any]:
    shown = {key: value for key, value in asdict(proof).items() if key != "problems"}
    return shown | {"unproved": list(map(asdict, proof.unproved))}


def count(suites: Sequence[Suite], severity: str) -> int:
    return sum(found.severity == severity for suite in suites for found in suite.problems)
