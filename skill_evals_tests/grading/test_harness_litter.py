"""What a harness leaves in the workspace is not the agent's work."""

import pytest

from skill_evals_tests.scripted import Say, Shell, steps


@pytest.mark.needs("bwrap", "socat")
def test_claude_codes_sandbox_leaves_nothing_where_commands_ran(author):
    author.model.script = steps(Shell("mkdir app && cd app"), Shell("touch made"), Say("Done"))
    only_the_work = {"verify": 'test "$(ls -A | xargs) $(ls -A app)" = ".git app made"'}
    author.skill([{"name": "a", "prompt": "Make it", "network": False, "checks": [only_the_work]}])
    ran = author.run("--target", "claude")
    arms = ("with_skill", "without_skill")
    assert [trial["outcome"] for arm in arms for trial in ran.trials("a", arm)] == ["pass"] * 2
