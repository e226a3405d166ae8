import subprocess

from skill_evals_tests.cases.repositories import checks, paths, said, skill_page, suites

TWO_SKILLS = {"skills/greeter/SKILL.md": skill_page(), "skills/pdf/SKILL.md": skill_page("pdf")}
EXECUTE = """
prompt: Greet everyone
setup: {fixture: names, env: {LEVEL: 3, PROXY: null}}
assertions:
  - first_skill: greeter
  - file_contains: {path: out.txt, pattern: "A.a", regex: true}
  - tool_count: {name: Bash, max: 2}
  - mcp_tool_not_called: {server: crm, tool: delete}
  - judge: {criterion: Is anyone skipped?, pass_on: [NO]}
    known_issue: misses the last line
  - no_permission_errors:
"""


def test_an_agent_exam_suite(tmp_path):
    found = suites(
        tmp_path,
        TWO_SKILLS
        | {
            "evals/config.yaml": "mcp_servers: {crm: {command: crm}}",
            "evals/fixtures/names/names.txt": "Ada",
            "evals/suites/greeter/tasks/all.yaml": EXECUTE,
            "evals/suites/routing/suite.yml": "tags: [routing]",
            "evals/suites/routing/tasks/t.yaml": (
                "kind: trigger\nskill: pdf\npositive: [Merge these]\nnegative: [Say hi]"
            ),
        },
    )
    (task,) = found["greeter"].cases
    assert checks(task) == [
        ("skill_used", {"skill": "greeter", "first": True}),
        ("file_matches", {"path": "out.txt", "pattern": "A.a"}),
        ("tool_called", {"name": "Bash", "at_least": 0, "at_most": 2}),
        ("tool_not_called", {"name": "mcp__crm__delete"}),
        ("judge", {"text": "The answer is NO to this: Is anyone skipped?"}),
        ("no_permission_errors", {}),
    ]
    assert task.checks[4].known_issue == "misses the last line"
    assert (task.id, paths(task), task.env) == ("all", ["names.txt"], {"LEVEL": "3"})
    assert list(task.mcp_servers) == ["crm"]
    assert [(case.prompt, case.should_trigger, case.tags) for case in found["pdf"].cases] == [
        ("Merge these", True, ("routing",)),
        ("Say hi", False, ("routing",)),
    ]
    assert found["greeter"].problems == found["pdf"].problems == ()


def grader(fields, body=""):
    return f"---\n{fields}\n---\n{body}"


def test_claude_plugin_eval_cases_go_to_the_skill_that_they_grade(tmp_path):
    fired = """type: tool_used\ntool: Skill\ninput_match: '"skill"\\s*:\\s*"(?:\\w+:)?%s"'"""
    found = suites(
        tmp_path,
        TWO_SKILLS
        | {
            ".claude-plugin/plugin.json": {"name": "office"},
            "evals/hello/prompt.md": "---\nmax_turns: 4\n---\nGreet Ada\n",
            "evals/hello/graders/a.md": grader(fired % "greeter"),
            "evals/hello/graders/b.md": grader(
                "type: regex\npattern: (?<word>hello)\nflags: gi\nmatch: not_contains"
            ),
            "evals/hello/graders/c.md": grader("type: llm", "Ada is greeted"),
            "evals/hello/graders/d.md": grader("type: file_exists\npath: '*.txt'"),
            "evals/hello/graders/e.md": grader(
                "type: tool_order\nbefore: Read\nafter: {tool: Bash, input_match: git}"
            ),
            "evals/quiet/prompt.md": "Say hi",
            "evals/quiet/graders/a.md": grader(fired % "pdf" + "\nmin: 0\nmax: 0"),
            "evals/whose/case.yaml": "prompt: Hi\ngraders: [{type: llm, criteria: OK}]",
        },
    )
    (task,) = found["greeter"].cases
    assert (task.id, task.prompt, task.max_turns) == ("hello", "Greet Ada", 4)
    assert checks(task) == [
        ("skill_used", {"skill": "greeter"}),
        ("answer_matches", {"pattern": "(?i)(?P<word>hello)", "negate": True}),
        ("judge", {"text": "Ada is greeted"}),
        ("file_exists", {"path": "*.txt", "new": True}),
        ("tool_order", {"names": ("Read", {"name": "Bash", "arguments_match": "git"})}),
    ]
    assert [(c.id, c.kind, c.should_trigger) for c in found["pdf"].cases] == [
        ("quiet", "trigger", False)
    ]
    assert "whose/case.yaml" in said(found["pdf"], "warning")


def test_a_scaffold_script_builds_the_workspace_and_leaves_no_trace(tmp_path):
    files = {
        "SKILL.md": skill_page(),
        "evals/a/case.yaml": (
            "execution: {prompt: Hi}\ncontext: {scaffold_script: make.sh}\n"
            "graders: [{type: llm, criteria: OK}]"
        ),
        "evals/a/make.sh": 'cp -r "$(dirname "$0")/seed/." .',
        "evals/a/seed/names.txt": "Ada",
    }
    (case,) = suites(tmp_path / "repository", files)["greeter"].cases
    workspace = tmp_path / "workspace"
    for file in case.files:
        (workspace / file.path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / file.path).write_bytes(file.read())
    subprocess.run(case.setup[0], shell=True, cwd=workspace, check=True)
    assert [path.name for path in workspace.iterdir()] == ["names.txt"]
