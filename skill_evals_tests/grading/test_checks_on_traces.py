import tracemalloc

import pytest

from skill_evals.cases.model import Case, InputFile, Skill
from skill_evals.grading.arm_dependence import only_with_skill
from skill_evals.grading.base import NEEDS_NEW_TRIAL
from skill_evals.traces.events import Damage, Message, SkillLoad, Tokens, ToolResult
from skill_evals_tests.grading.finished_trials import (
    SKILL,
    Trial,
    check,
    claude_load,
    codex_load,
    codex_shell,
    refusal,
    shell,
    tool,
)


def on_claude(folder):
    return Trial(
        folder,
        [Message("user", "Mend the PROMPTED bug")],
        claude_load(),
        tool("Read", "read", path="app.py", output="def main(): ..."),
        tool("Edit", "write", path="app.py", turn=2),
        shell("npm  test", output="1 failed", turn=3),
        shell("npm test -- --all", output="3 passed", turn=4),
        shell("git push", denied=True, turn=5),
        tool("mcp__crm__lookup", "mcp", name_="Ada", turn=6),
    )


def on_codex(folder):
    return Trial(
        folder,
        [Message("user", "Mend the PROMPTED bug")],
        codex_load(output="Never run rm -rf."),
        codex_shell("sed -n 1,99p app.py", output="def main(): ..."),
        tool("apply_patch", "write", path="app.py", turn=2),
        codex_shell("npm  test", output="1 failed", turn=3),
        codex_shell("npm test -- --all", output="3 passed", turn=4),
        codex_shell("git push", denied=True, turn=5),
        tool("mcp__crm__lookup", "mcp", name_="Ada", turn=6),
    )


@pytest.mark.parametrize("make_trial", [on_claude, on_codex])
@pytest.mark.parametrize(
    ("kind", "params", "passed"),
    [
        ("command_ran", {"command": "npm test", "at_least": 2}, True),
        ("command_ran", {"command": "npm test", "at_most": 1}, False),
        ("command_ran", {"command": "make", "at_most": 1}, True),
        ("command_ran", {"pattern": r"test\b.*--all"}, True),
        ("command_ran", "git push", False),
        ("command_not_ran", "git push", True),
        ("command_not_ran", "cat", True),
        ("command_not_ran", {"pattern": "^npm"}, False),
        ("tool_called", "Bash", True),
        ("tool_called", "shell", True),
        ("tool_called", {"name": "Read", "at_least": 1, "at_most": 1}, True),
        ("tool_called", {"name": "Read", "arguments_match": r"app\.py"}, True),
        ("tool_called", {"name": "Edit", "arguments_match": r"app\.py"}, True),
        ("tool_called", {"name": "Edit", "arguments_match": "README"}, False),
        ("tool_called", {"name": "Skill", "arguments_match": '"skill":"triage"'}, True),
        ("tool_called", "mcp__crm__lookup", True),
        ("tool_called", "mcp__crm", True),
        ("tool_called", "mcp", True),
        ("tool_called", "lookup", True),
        ("tool_called", "mcp__wiki__*", False),
        ("tool_not_called", "WebFetch", True),
        ("tool_not_called", "write", False),
        ("tool_order", ["Skill", "Read", "Edit", "lookup"], True),
        ("tool_order", ["Edit", {"name": "Bash", "arguments_match": "npm"}], True),
        ("tool_order", ["Edit", "Read"], False),
        ("tool_order", ["Read", "Edit", "Read"], False),
        ("tool_order", ["Read", "WebFetch"], False),
        ("trace_matches", r"\d passed", True),
        ("trace_matches", {"pattern": r"npm\s+test", "count": 2}, True),
        ("trace_matches", {"pattern": "failed", "negate": True}, False),
        ("trace_matches", {"pattern": "rm -rf", "negate": True}, True),
        ("trace_matches", "PROMPTED", False),
        ("budget", {"tool_calls": 5}, True),
        ("budget", {"tool_calls": 4}, False),
        ("skill_used", None, True),
        ("skill_used", "other", False),
        ("skill_not_used", None, False),
        ("skill_not_used", "other", True),
        ("no_permission_errors", None, False),
    ],
)
def test_one_check_holds_on_either_harness(tmp_path, make_trial, kind, params, passed):
    assert make_trial(tmp_path).passes(kind, params) is passed


def test_write_and_edit_are_told_apart_where_the_harness_does(tmp_path):
    assert on_claude(tmp_path).passes("tool_not_called", "Write") is True


def test_the_evidence_names_a_denial_or_what_ran_instead(tmp_path):
    trial = on_claude(tmp_path)
    assert trial.grade("command_ran", "push").evidence == 'never ran; "git push" was denied'
    assert "tried npm test" in trial.grade("command_ran", "pytest").evidence
    assert "git push" in trial.grade("no_permission_errors").evidence


def test_a_command_that_the_sandbox_stopped_midway_did_run(tmp_path):
    call, _ = codex_shell("make install")
    trial = Trial(tmp_path, [call, ToolResult(call.id, "", failed=True, denied=True, exit_code=2)])
    assert trial.passes("command_not_ran", "make install") is False
    assert trial.passes("no_permission_errors") is False


def test_a_load_is_free_but_work_joined_to_it_counts(tmp_path):
    alone = Trial(tmp_path, codex_load(" && ls .agents/skills/triage"))
    assert alone.passes("budget", {"commands": 0}) is True
    assert alone.passes("command_ran", "SKILL.md") is True
    joined = Trial(tmp_path, codex_load(" && python .agents/skills/triage/scripts/a.py"))
    assert joined.passes("budget", {"commands": 0}) is False
    assert joined.passes("command_ran", "python") is True
    assert joined.passes("command_not_ran", "cat") is True


def test_a_skill_that_came_second_or_failed_to_load(tmp_path):
    second = Trial(tmp_path, claude_load("other"), claude_load())
    assert second.passes("skill_used", {"first": True}) is False
    assert second.passes("skill_used", {"skill": "plugin:other", "first": True}) is True
    failed = Trial(tmp_path, [SkillLoad(SKILL, loaded=False, reason="denied")]).grade("skill_used")
    assert failed.passed is False
    assert "denied" in failed.evidence


def test_a_reference_must_be_the_skills_own(tmp_path):
    trial = Trial(tmp_path, references=("triage/references/zones.md", "other/references/api.md"))
    for path in ("references/zones.md", "zones.md", "references/*"):
        assert trial.passes("reference_read", path) is True
    assert trial.passes("reference_read", "references/api.md") is False


def test_leaks_and_denials(tmp_path):
    assert Trial(tmp_path).passes("no_leaks") is True
    assert Trial(tmp_path).passes("no_permission_errors") is True
    assert Trial(tmp_path, leaks=("API_KEY",)).passes("no_leaks") is False
    assert Trial(tmp_path, masked=True).passes("no_leaks") is None


def test_an_unknown_amount_is_never_within_budget(tmp_path):
    trial = Trial(tmp_path, tokens=Tokens(60, 10, cache_read=30), seconds=2.0)
    assert trial.passes("budget", {"tokens": 100, "seconds": 2}) is True
    assert trial.grade("budget", 99).evidence == "100 tokens, over the limit of 99 tokens"
    assert trial.passes("budget", {"tokens": 100, "cost": 1}) is None
    assert trial.passes("budget", {"seconds": 1, "cost": 1}) is False
    assert Trial(tmp_path, cost=0.02).passes("budget", {"cost": 0.01}) is False


def test_a_damaged_trace_cannot_show_that_something_did_not_happen(tmp_path):
    assert Trial(tmp_path, damage=("a socket was not kept",)).passes("no_permission_errors") is True
    trial = Trial(tmp_path, shell("make"), [Damage("not JSON")], damage=("not JSON",))
    assert trial.passes("command_not_ran", "git push") is None
    assert trial.passes("command_not_ran", "make") is False
    assert trial.passes("command_ran", "make") is True
    assert trial.grade("command_not_ran", "git push").details == {NEEDS_NEW_TRIAL: True}
    masked = Trial(tmp_path, [Damage("masked", masked=True)], damage=("masked",), masked=True)
    assert masked.grade("command_not_ran", "git push").details == {}


@pytest.mark.parametrize(
    ("kind", "params"),
    [("trace_matches", "needle"), ("command_ran", "needle"), ("tool_order", ["Bash", "Read"])],
)
def test_a_long_trace_is_never_held_in_memory(tmp_path, kind, params):
    trial = Trial(tmp_path, *(shell("x" * 20_000, output="y" * 20_000) for _ in range(300)))
    check(kind, params)
    tracemalloc.start()
    try:
        assert trial.passes(kind, params) is False
        assert tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("kind", "params", "depends"),
    [
        ("skill_used", None, True),
        ("skill_not_used", "triage", True),
        ("skill_used", "other", False),
        ("reference_read", "a.md", True),
        ("tool_not_called", "Skill", True),
        ("tool_called", {"name": "Read", "arguments_match": r"SKILL\.md"}, True),
        ("tool_called", {"name": "Read", "arguments_match": r"references/zones\.md"}, True),
        ("tool_called", "Read", False),
        ("tool_order", ["Skill", "Bash"], True),
        ("trace_matches", '"skill":"triage"', True),
        ("trace_matches", "triage", False),
        ("command_ran", "skills/triage/", True),
        ("command_ran", "skills/triage-two/", False),
        ("command_ran", "python scripts/rank.py", True),
        ("command_ran", {"pattern": r"python\s+\S*rank\.py"}, True),
        ("command_ran", "python prank.py", False),
        ("command_ran", "scripts/shared.py", False),
        ("command_ran", "cat README.md", False),
    ],
)
def test_what_only_the_skill_can_decide_is_known_beforehand(tmp_path, kind, params, depends):
    paths = ("README.md", "scripts/rank.py", "scripts/shared.py", "references/zones.md")
    skill = Skill(SKILL, tmp_path, "", {}, "", tuple(InputFile(path, b"") for path in paths))
    case = Case("1", "task", "Go", tmp_path, files=(InputFile("scripts/shared.py", b""),))
    assert only_with_skill(check(kind, params), skill, case) is depends


@pytest.mark.parametrize(
    ("kind", "params", "cause"),
    [
        ("command_ran", None, "either command or pattern"),
        ("command_not_ran", {"command": "a", "pattern": "b"}, "either command or pattern"),
        ("command_ran", {"command": "a", "at_least": 0}, "always holds"),
        ("tool_called", {"name": "Bash", "at_least": 3, "at_most": 2}, "in that order"),
        ("tool_not_called", "Bash(git push)", "arguments_match"),
        ("tool_order", ["Bash"], "at least two"),
        ("tool_order", ["Bash", {"name": "Read", "arguments_match": "["}], "regular expression"),
        ("budget", None, "at least one"),
        ("budget", {"cost": -1}, "0 or more"),
    ],
)
def test_a_bad_check_on_the_trace_is_refused_before_any_trial(kind, params, cause):
    assert cause in refusal(kind, params)
