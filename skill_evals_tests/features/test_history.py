"""`skill-evals history`."""

import json
import shutil

import pytest

from skill_evals_tests.author import POSITIVE, TASK
from skill_evals_tests.git import commit, git


def results(author, *arguments):
    return json.loads(author.cli("history", "--json", *arguments).stdout)["results"]


def test_history_has_a_row_for_each_version_in_turn_and_outlives_the_skill(author):
    assert "no results yet" in author.cli("history").stdout
    folder = author.skill([TASK, POSITIVE])
    a = author.run().evaluation["version"]
    author.run("--case", "hello")
    author.skill(body="Hi.")
    b = author.run().evaluation["version"]
    author.skill()
    author.run()

    found = results(author, "skills/greeter")
    assert [(r["version"], r["score"]["with_skill"]) for r in found] == [(a, 1), (b, 0), (a, 1)]
    assert found[0]["skill_bytes"] == (folder / "SKILL.md").stat().st_size > found[1]["skill_bytes"]
    assert len(results(author, "--all")) == 4

    shutil.rmtree(folder)
    title, header, *rows = author.cli("history", "greeter").stdout.splitlines()
    assert title.startswith("greeter on api")
    assert {"model", "lift", "cost", "size"} <= set(header.split())
    assert a[:8] in rows[0] and "+100" in rows[0] and "$0." in rows[0]


def test_history_is_narrowed_by_target_and_names_a_misspelt_skill(author):
    author.skill([TASK])
    author.run("--target", "api:claude-haiku-4-5,api:claude-sonnet-4-5")
    assert len(results(author, "--target", "api")) == 2
    [one] = results(author, "--target", "api:claude-haiku-4-5")
    assert one["models"] == ["claude-haiku-4-5"]
    wrong = author.cli("history", "greter")
    assert wrong.exit_code == 2
    assert 'did you mean "greeter"' in wrong.stderr


@pytest.mark.needs("git")
def test_a_version_gets_its_commit_in_a_git_hook_too(author, monkeypatch):
    author.skill([TASK])
    head = commit(author.root)
    monkeypatch.setenv("GIT_DIR", str(author.root / ".git"))
    assert author.run().evaluation["commit"] == head


@pytest.mark.needs("git")
def test_a_skill_that_was_never_added_has_no_commit_whatever_git_status_hides(author):
    commit(author.root)
    git(author.root, "config", "status.showUntrackedFiles", "no")
    author.skill([TASK])
    assert author.run().evaluation["commit"] is None
