import json
import os
import subprocess
from pathlib import Path

import pytest

from skill_evals.reports.exports.atif import conversations
from skill_evals.traces.events import Finished, Message, ToolCall, ToolResult
from skill_evals_tests.author import TASK
from skill_evals_tests.scripted import CallTool, Fail, LoadSkill, Say, Shell, WriteFile

# A Python that has Harbor, which needs 3.12. Read now: a test's own variables are cleared.
HARBOR_PYTHON = os.environ.get("HARBOR_PYTHON")
DELEGATE = {
    "claude": [CallTool("Agent", {"description": "Help", "prompt": "Assist."})],
    "codex": [
        CallTool("spawn_agent", {"task_name": "a", "message": "Assist.", "fork_turns": "none"}),
        CallTool("wait_agent", {}),
    ],
}


def export(author):
    result = author.cli("export", "--format", "atif")
    assert result.exit_code == 0, result.stderr
    return {path.stem: path for path in Path(result.stdout.strip()).rglob("*.json")}


def harbor(path):
    command = [HARBOR_PYTHON, "-m", "harbor.utils.trajectory_validator", path]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_trial_becomes_steps_with_its_totals_and_grades(author):
    author.skill([TASK])
    [trial] = author.run().trials("ada")

    found = json.loads(export(author)["eval-ada-with_skill-run-1"].read_text())

    asked, loaded, answered = found["steps"]
    assert (asked["source"], asked["message"]) == ("user", "Greet Ada")
    [call], [result] = loaded["tool_calls"], loaded["observation"]["results"]
    assert result["source_call_id"] == call["tool_call_id"] and "word Ahoy" in result["content"]
    assert (answered["step_id"], answered["message"]) == (3, "Ahoy there")
    totals = found["final_metrics"]
    assert (totals["total_prompt_tokens"], totals["total_cached_tokens"]) == (2000, 1200)
    assert found["session_id"] == trial["id"] and found["extra"]["grades"][0]["passed"]


def test_late_and_stray_results_and_an_unspoken_answer_are_kept():
    steps, _ = conversations(
        [
            Message("assistant", "Looking."),
            *(
                ToolCall(name, "Bash", "shell", turn)
                for name, turn in zip("abc", (1, 1, 2), strict=True)
            ),
            *(ToolResult(name, name) for name in "cbaz"),
            Finished("Done."),
        ]
    )

    results = [step.get("observation", {"results": []})["results"] for step in steps]
    links = [[one.get("source_call_id") for one in some] for some in results]
    assert links == [["b", "a"], ["c"], [None], []]
    assert (steps[0]["message"], steps[-1]["message"]) == ("Looking.", "Done.")


@pytest.mark.skipif(not HARBOR_PYTHON, reason="HARBOR_PYTHON names no Python that has Harbor")
@pytest.mark.needs("bwrap", "socat")
@pytest.mark.parametrize("target", ["claude", "codex"])
def test_harbor_accepts_sub_agents_denials_follow_ups_and_errors(author, target, tmp_path):
    refused = WriteFile(f"{tmp_path}/outside", "x\n")
    main = [LoadSkill("greeter"), refused, *DELEGATE[target], Say("Ahoy."), Say("Farewell.")]
    child = [Shell("echo inner"), Say("Helped.")]

    def script(request):
        if "Break down" in request.text:
            return Fail(400, "no such luck")
        if "x-openai-subagent" in request.headers or "Assist." in request.prompt:
            return child.pop(0)
        return main.pop(0)

    author.model.script = script
    only_with_skill = {"checks": [{"skill_used": "greeter"}]}
    work = {"name": "work", "prompt": "Greet Ada", "follow_ups": ["Now leave"]}
    author.skill(
        [case | only_with_skill for case in (work, {"name": "error", "prompt": "Break down"})]
    )
    author.configure(targets=[target], runs=1, retries=0, sandbox="native")
    author.run()

    files = export(author)

    error, worked = (json.loads(files[name].read_text()) for name in sorted(files))
    assert error["extra"]["status"] == "error" and "no such luck" in error["extra"]["error"]
    steps = worked["steps"]
    assert [s["message"] for s in steps if s["source"] == "user"] == ["Greet Ada", "Now leave"]
    results = [one for step in steps for one in step.get("observation", {}).get("results", ())]
    assert sum(one["extra"]["denied"] for one in results) == 1
    assert "echo inner" in json.dumps(worked["subagent_trajectories"])
    for path in files.values():
        validated = harbor(path)
        assert validated.returncode == 0, validated.stdout + validated.stderr
    steps[1]["step_id"] = 9
    (broken := tmp_path / "broken.json").write_text(json.dumps(worked))
    assert harbor(broken).returncode == 1
