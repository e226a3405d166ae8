"""A skill's own text is no evidence of work, and the output of its scripts is."""

import subprocess

import pytest

from skill_evals.grading.blinding import Blinder
from skill_evals.traces.events import ToolCall, ToolResult
from skill_evals_tests.grading.finished_trials import Trial, loading, shell, tool

FOLDER = ".claude/skills/triage"
VALID = "All rows are valid"
FILES = {
    "SKILL.md": f"---\nname: triage\n---\n\nIt prints:\n\n```\n{VALID}\n2 rows\n```\n",
    "references/rows.md": f"# Rows\n\n{VALID}\n\nOtherwise, mend them.\n",
    "scripts/check.sh": f"echo '{VALID}'\necho '2 rows'\n",
}
INSTALLED = {f"workspace/{FOLDER}/{path}": text for path, text in FILES.items()}
RUN = f"sh {FOLDER}/scripts/check.sh"


def really(folder, *commands):
    """A trial of these commands, with what they do print."""
    for path, text in (INSTALLED | {"workspace/data.csv": "a,b\n"}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    steps, here = [], folder / "workspace"
    for command in commands:
        output = subprocess.check_output(["bash", "-c", command], cwd=here, text=True)
        steps.append(shell(command, output=output))
        here /= command.removeprefix("cd ") if command == f"cd {FOLDER}" else ""
    return Trial(folder, *steps, installed=INSTALLED)


def blinder(trial):
    return Blinder(trial.store, trial.trace, trial._tree(trial.installed))


def shown(trial):
    """The commands and the outputs that the judge gets."""
    events = list(blinder(trial).events(trial.trace.read_events(trial.store)))
    commands = [event.command for event in events if isinstance(event, ToolCall)]
    return commands, "".join(event.output for event in events if isinstance(event, ToolResult))


@pytest.mark.parametrize(
    "commands",
    [
        [f"cat {FOLDER}/SKILL.md"],
        [f"cat {FOLDER}/scripts/check.sh"],
        [f"cat -n {FOLDER}/references/rows.md data.csv"],
        [f"grep -o 'All.*' {FOLDER}/SKILL.md"],
        [f"grep -h valid {FOLDER}/SKILL.md; touch seen"],
        ["grep -rn valid ."],
        ["grep -rh valid --include='*.md' ."],
        [f"tail -n 3 < {FOLDER}/SKILL.md | head -1"],
        [f"python3 -c \"print(open('{FOLDER}/references/rows.md').read())\""],
        ["cat .cl*/*/*/*.md"],
        ["find . -name '*.md' | xargs cat"],
        ["for f in .claude/skills/*/references/*; do cat $f; done"],
        ["cd .claude/skills && cd triage && head -20 references/rows.md"],
        [f"cd {FOLDER}", "cat references/rows.md"],
        [f"cp {FOLDER}/SKILL.md notes.txt", "cat notes.txt"],
        [f"cp -r {FOLDER} mine", "cat mine/references/rows.md"],
        [f"cat {FOLDER}/SKILL.md > notes.txt", "grep valid notes.txt"],
    ],
    ids=str,
)
def test_the_skills_text_is_no_evidence_however_it_is_printed(tmp_path, commands):
    trial = really(tmp_path, *commands)
    assert any(VALID in getattr(e, "output", "") for e in trial.trace.read_events(trial.store))
    assert trial.passes("trace_matches", VALID) is False
    assert VALID not in shown(trial)[1]


@pytest.mark.parametrize(
    "command",
    [
        RUN,
        f"cd {FOLDER} && sh scripts/check.sh | grep -A1 valid",
        f"cat {FOLDER}/SKILL.md && {RUN}",
        f"{RUN}; cat {FOLDER}/SKILL.md",
        f"head -3 {FOLDER}/SKILL.md; {RUN}",
        f"grep name {FOLDER}/SKILL.md; {RUN}",
        f"{RUN} > log.txt; cat log.txt",
    ],
)
def test_what_its_script_prints_counts_although_the_skill_quotes_it(tmp_path, command):
    trial = really(tmp_path, command)
    assert trial.passes("trace_matches", {"pattern": VALID, "count": 1}) is True
    assert shown(trial)[1].strip() == f"{VALID}\n2 rows"


def test_a_reference_that_a_tool_reads_is_no_evidence_for_a_function_either(tmp_path):
    read = tool("Read", "read", path=f"/workspace/{FOLDER}/references/rows.md", output=VALID)
    (tmp_path / "checks.py").write_text(
        "def saw(trace, _): return any(getattr(e, 'output', '') for e in trace.events())"
    )
    trial = Trial(tmp_path, read, installed=INSTALLED)
    assert trial.passes("trace_matches", VALID) is False
    assert trial.grade("python", "checks.py:saw", "none").passed is False


def test_the_judge_sees_the_work_that_came_with_a_look(tmp_path):
    both = shell(f"cat {FOLDER}/SKILL.md data.csv", output=FILES["SKILL.md"] + "a,b\n")
    assert shown(Trial(tmp_path, loading(both), installed=INSTALLED)) == (["cat data.csv"], "a,b")
    failure = f"sh: cannot open /workspace/{FOLDER}/scripts/check.sh: denied"
    trial = Trial(tmp_path, shell(RUN, output=failure), installed=INSTALLED)
    assert shown(trial)[1] == "sh: cannot open ./scripts/check.sh: denied"
    listing = f"./data.csv\n./.claude\n./{FOLDER}/SKILL.md\n./.claude/skills/new/SKILL.md"
    trial = Trial(tmp_path, shell("find", output=listing), installed=INSTALLED)
    assert shown(trial)[1] == "./data.csv\n./.claude/skills/new/SKILL.md"


@pytest.mark.parametrize(
    ("said", "blinded"),
    [
        ("I'll use the triage skill to sort this out. Done.", "Done."),
        ("I used the triage skill. Done.", "Done."),
        ("I used the **triage** skill. Done.", "Done."),
        (
            "Per the `triage` skill's rule, it is short.",
            "Per the usual method's rule, it is short.",
        ),
        ("Next, try the **triage** skill.", "Next, try the **triage** skill."),
        ("Using the triage skill I found 3 errors.", "Using the usual method I found 3 errors."),
        ("I used the triage skill to write a.md.", "I used the usual method to write a.md."),
    ],
)
def test_a_sentence_that_names_the_skill_keeps_what_it_reports(tmp_path, said, blinded):
    assert blinder(Trial(tmp_path, installed=INSTALLED)).text(said) == blinded


@pytest.mark.parametrize("begun", ["grep: ", "grep: .agents: No such file or directory"])
def test_a_hit_in_the_middle_of_an_error_message_is_still_the_skills_text(tmp_path, begun):
    output = f"{begun}{FOLDER}/references/rows.md:3:{VALID}\n"
    search = shell("grep -rn valid .agents .", output=output)
    assert Trial(tmp_path, search, installed=INSTALLED).passes("trace_matches", VALID) is False
