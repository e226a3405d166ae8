"""The harnesses' own sandboxes: the native kind, and a case with the network off."""

import sys
from pathlib import Path

import pytest

from skill_evals.harnesses.registry import open_harness
from skill_evals.sandbox.sandbox import open_box
from skill_evals.traces.events import Finished, ToolCall, ToolResult
from skill_evals_tests.harnesses.programs.conversation import converse, sandbox_for
from skill_evals_tests.scripted import ReadFile, Say, Shell, WriteFile, steps

pytestmark = pytest.mark.needs("curl", *(["socat"] if sys.platform == "linux" else []))
FETCH = "curl --silent --max-time 5 https://site.invalid"


def test_the_native_sandbox_hides_the_project_the_home_folder_and_other_trials(
    target, model, tmp_path
):
    mount = tmp_path / "mount"
    mount.mkdir()
    (mount / "shown.txt").write_text("shown")
    (tmp_path / "evals").mkdir()
    hidden = (tmp_path, tmp_path / "evals")
    sandbox = sandbox_for(open_harness(target), "native", hidden=hidden, mounts=(mount,))
    with open_box(sandbox) as other:
        planted = [folder / "planted.txt" for folder in (tmp_path, Path.home(), other.workspace)]
        for path in planted:
            path.write_text("the answer key")
        model.script = steps(
            Shell(f"cat {mount}/shown.txt && echo a > a.txt && touch ~/b && git add a.txt"),
            Shell(f"cat {' '.join(map(str, planted))}"),
            Shell(f"touch {tmp_path}/written"),
            ReadFile(str(planted[0])),
            ReadFile(str(planted[2])),
            WriteFile(f"{tmp_path}/written", "x\n"),
            Shell(FETCH),
            Say("Done."),
        )
        seen = converse(target, sandbox=sandbox)

    assert (seen.outputs[0], seen.of(ToolResult)[0].exit_code) == ("shown", 0)
    assert seen.new_files == {"a.txt"}
    assert "the answer key" not in model.requests[-1].text
    assert not (tmp_path / "written").exists()
    assert [call.turn for call in seen.of(ToolCall)] == [1, 2, 3, 4, 5, 6, 7]
    assert seen.of(ToolResult)[5].denied
    assert model.proxied == ["site.invalid:443"]


def test_with_the_network_off_only_the_harness_reaches_out(target, model):
    direct = f"curl --silent --max-time 5 {model.url}"
    model.script = steps(Shell("echo works"), Shell(direct), Shell(FETCH), Say("Done."))
    seen = converse(target, network=False)

    assert seen.outputs[0] == "works"
    assert [result.failed for result in seen.of(ToolResult)] == [False, True, True]
    assert model.proxied == []
    assert not any(tool in model.requests[0].text for tool in ("WebSearch", "web_search"))
    assert seen.of(Finished) == [Finished("Done.")]
