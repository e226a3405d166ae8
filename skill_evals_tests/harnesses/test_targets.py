"""How a target is written."""

from pathlib import Path

import pytest

from skill_evals.cli.options import complete_targets
from skill_evals.errors import InputError, SetupError
from skill_evals.features.snapshots import snapshot_path
from skill_evals.harnesses.base import Target
from skill_evals.harnesses.registry import asked_targets, default_harness, is_among, read_target

STORED = ["codex", "codex+high", "codex@1.2.3+low", "codex:gpt-5", "codex:gpt-5+high", "gone:x"]


@pytest.mark.parametrize(
    ("written", "target"),
    [
        ("codex+xhigh", Target("codex", effort="xhigh")),
        ("Codex@1.2.3:gpt-5+LOW ", Target("codex", "gpt-5", "1.2.3", "low")),
        ("codex:command-r+plus", Target("codex", "command-r+plus")),
        ("codex:command-r+plus+low", Target("codex", "command-r+plus", effort="low")),
        ("pi:ollama/command-r+", Target("pi", "ollama/command-r+")),
        ("local:models/a+high.gguf", Target("local", "models/a+high.gguf")),
        ("local:models/base+lora", Target("local", "models/base+lora")),
    ],
)
def test_an_effort_is_told_from_a_plus_sign_in_a_models_name(written, target):
    assert read_target(written) == target == read_target(str(target))


def test_a_models_file_may_be_named_like_an_effort(tmp_path):
    (tmp_path / "base+high").touch()

    assert read_target(f"local:{tmp_path}/base+high").model == f"{tmp_path}/base+high"


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("codex+hihg", 'no reasoning effort "hihg"'),
        ("gemini:flash+high", 'no reasoning effort "high"'),
        ("codex+high:gpt-5", "one effort, at its end"),
        ("codex+high+low", "one effort, at its end"),
    ],
)
def test_an_effort_that_cannot_be_had_is_refused(written, cause):
    with pytest.raises(InputError, match=cause):
        read_target(written)


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ("codex", STORED[:-1]),
        ("codex+high", ["codex+high", "codex:gpt-5+high"]),
        ("codex:gpt-5", ["codex:gpt-5", "codex:gpt-5+high"]),
        ("codex@1.2.3", ["codex@1.2.3+low"]),
    ],
)
def test_results_are_chosen_by_the_parts_that_are_given(asked, found):
    assert [target for target in STORED if is_among(target, asked_targets([asked]))] == found


def test_each_effort_has_a_snapshot_which_a_pinned_version_shares():
    targets = ("codex", "codex+low", "codex+high", "codex@1.2.3+high")
    names = [snapshot_path(Path("greeter"), target).stem for target in targets]

    assert names == ["codex", "codex-low", "codex-high", "codex-high"]


def test_with_no_login_the_first_installed_harness_says_what_it_lacks():
    with pytest.raises(SetupError, match="installed and logged in: Claude Code"):
        default_harness()


def test_tab_offers_efforts():
    assert complete_targets(None, None, "pi,codex:gpt-5+x") == ["pi,codex:gpt-5+xhigh"]
