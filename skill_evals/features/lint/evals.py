"""Suites that cannot tell their author what they want to know."""

import re
from collections.abc import Iterator, Sequence

from skill_evals.cases.model import Case, Problem, Skill, Suite
from skill_evals.cases.written import problem, quoted
from skill_evals.grading.arm_dependence import only_with_skill
from skill_evals.grading.registry import build_check
from skill_evals.harnesses.registry import open_harness
from skill_evals.planning.invocation import invokes
from skill_evals.verdicts.statistics import compare

_PLACEHOLDER = re.compile(r"__[A-Z]+(?:_[A-Z]+)+__|(?<!\$)\{\{\w+\}\}|<[A-Z]+_(?:PATH|DIR)>")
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


def problems(suite: Suite, runs: int) -> Iterator[Problem]:
    if not suite.cases:
        if not suite.has_error:
            yield Problem("warning", ".", "no evals", "`skill-evals init` writes a first set")
        return
    tasks = [case for case in suite.cases if case.kind == "task"]
    triggers = [case for case in suite.cases if case.kind == "trigger"]
    yield from _size(suite, tasks, runs)
    yield from _triggers(suite, triggers)
    for case in tasks:
        if _is_quiz(case):
            hint = "ask for the work that a user would ask for, and check the result"
            yield _warning(suite, case, "the prompt is a quiz question, and not a task", hint)
        if found := _PLACEHOLDER.search(case.prompt):
            message = f"the prompt holds {found[0]}, which nothing fills in"
            yield _warning(suite, case, message, "the agent starts in its workspace")
    if drafts := [case.id for case in suite.cases if case.draft]:
        hint = "read them, and remove `draft: true`"
        yield Problem("warning", ".", f"these cases are still drafts: {quoted(drafts)}", hint)


def _is_quiz(case: Case) -> bool:
    if _ASKS_ABOUT_THE_SKILL.search(case.prompt):
        return True
    is_personal = re.search(r"\b(I|my|we|our|this|these)\b", case.prompt, re.IGNORECASE)
    is_alone = not (case.files or case.setup or is_personal or case.should_trigger is False)
    return is_alone and _ASKS_FOR_A_DEFINITION.fullmatch(case.prompt) is not None


def _size(suite: Suite, tasks: Sequence[Case], runs: int) -> Iterator[Problem]:
    scored = [case for case in tasks if not case.known_issue and _can_show_lift(case, suite.skill)]
    if not scored:
        lack = "no task has a check that counts in the lift" if tasks else "no tasks"
        message = f"{lack}, so there will be no verdict on whether the skill helps"
        yield Problem("warning", ".", message, "add a task that checks the result")
    elif not _can_find_help(len(scored), runs):
        message = (
            f"too small for a verdict: with {len(scored)} × {runs} trials an arm, "
            "one stray result in each leaves even a skill that fixes everything inconclusive"
        )
        yield Problem("warning", ".", message, "add tasks, or use --runs auto")


def _can_show_lift(case: Case, skill: Skill) -> bool:
    counted = [check for check in case.checks if not check.known_issue]
    return not all(only_with_skill(build_check(check), skill, case) for check in counted)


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
