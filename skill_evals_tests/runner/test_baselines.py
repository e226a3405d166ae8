"""`--baseline previous` and `--baseline GIT_REF`."""

import json
import shutil

import pytest

import skill_evals
from skill_evals_tests.author import BODY, NEGATIVE, POSITIVE, TASK
from skill_evals_tests.git import commit, git

BROKEN = "Say nothing special."
BOB = {**TASK, "name": "bob", "prompt": "Greet Bob"}
needs_git = pytest.mark.needs("git")


def bodies(ran):
    """For each task that loaded the skill, whether it was given the good body."""
    return sorted(
        "word Ahoy" in r.text for r in ran.requests if r.step == 1 and "cook" not in r.text
    )


def changes(ran):
    return {case["case"]: case["change"] for case in ran.evaluation["baseline"]["cases"]}


def test_an_edit_that_breaks_a_case_fails_the_gate(author):
    author.configure(targets=["api"], runs=3)
    author.skill([TASK, POSITIVE])
    first = author.run()
    author.skill(body=BROKEN)
    ran = author.run("--baseline", "previous")
    assert bodies(ran) == [False] * 3
    assert ran.exit_code == 1
    assert ran.evaluation["gate"]["reasons"] == ["task ada got worse: 100% to 0%"]
    assert ran.evaluation["baseline"]["version"] == first.evaluation["version"]
    assert [
        row["version"] for row in author.sql("select version from verdicts order by number")
    ] == [
        first.evaluation["version"],
        ran.evaluation["version"],
    ]


def test_previous_is_never_the_current_version_after_a_rerun_or_a_return(author):
    author.skill([POSITIVE])
    a = author.run("--baseline", "previous").evaluation
    assert a["baseline"] is None
    assert "stands alone" in a["notes"][0]
    author.skill(body=f"{BODY} Be brief.")
    b = author.run().evaluation
    for _ in range(2):
        again = author.run("--baseline", "previous")
        assert (again.evaluation["baseline"]["version"], again.requests) == (a["version"], [])
    author.skill()
    back = author.run("--baseline", "previous")
    assert (back.evaluation["baseline"]["version"], back.requests) == (b["version"], [])


@needs_git
def test_a_typo_fix_passes_although_the_skill_alone_is_not_proven(author):
    author.configure(targets=["api"])
    author.skill([{**TASK, "checks": [{"answer_contains": "e"}]}])
    commit(author.root)
    assert author.run().exit_code == 4
    author.skill(body=f"{BODY} Be brief.")
    assert skill_evals.evaluate(author.root, baseline="HEAD").exit_status == 0


def test_the_earlier_version_runs_only_what_it_lacks_of_todays_cases(author):
    author.configure(targets=["api"], runs=1, gate={"earns_place": False})
    author.skill([TASK, POSITIVE, NEGATIVE])
    author.run()
    stricter = {**TASK, "checks": [*TASK["checks"], {"answer_contains": "there"}]}
    author.skill([stricter, BOB, POSITIVE, NEGATIVE], body=BROKEN)
    plan = json.loads(author.cli("plan", "--baseline", "previous", "--json").stdout)
    steps = {(s["case"], s["arm"], s["action"]) for s in plan["evaluations"][1]["steps"]}
    assert steps == {("ada", "with_skill", "grade"), ("bob", "with_skill", "run")}
    assert "greeter (baseline " in author.cli("plan", "--baseline", "previous").stdout

    ran = author.run("--baseline", "previous")
    assert len(ran.launches) == plan["trials"]["run"] == 4
    assert bodies(ran) == [False, False, True]
    assert changes(ran) == dict.fromkeys(("ada", "bob"), "unsettled") | dict.fromkeys(
        ("hello", "sort"), "unchanged"
    )
    assert author.sql("select version from current_verdicts") == [
        {"version": ran.evaluation["version"]}
    ]


def test_a_baseline_cut_short_by_the_cap_never_passes(author):
    author.configure(targets=["api"], runs=1, gate={"earns_place": False})
    author.skill([TASK])
    author.run()
    author.skill(body=f"{BODY} Be brief.")
    capped = author.run("--baseline", "previous", "--fresh", "--max-trials", 2, "--jobs", 1)
    assert (len(capped.launches), capped.exit_code) == (2, 3)
    assert capped.evaluation["gate"]["reasons"] == ["the baseline has 1 trial with no result"]
    rest = author.run("--baseline", "previous")
    assert (len(rest.launches), rest.exit_code) == (1, 4)
    assert "is not ruled out" in rest.evaluation["gate"]["reasons"][0]


@pytest.mark.parametrize("noticed_by", ["the baseline", "nobody"])
def test_two_versions_are_never_compared_across_models(author, monkeypatch, noticed_by):
    author.skill([POSITIVE])
    author.run()
    if noticed_by == "nobody":
        author.model.answers_as = "claude-sonnet-9"
    more = [POSITIVE] if noticed_by == "nobody" else [POSITIVE, NEGATIVE]
    author.skill(more, description="Greets people.")
    author.run()
    author.model.answers_as = "claude-sonnet-9"
    ran = author.run("--baseline", "previous")
    assert ran.evaluation["models"] == ["claude-sonnet-9"]
    assert len(ran.launches) == 2 * len(more)
    assert ran.exit_code == 0
    assert author.run("--baseline", "previous").requests == []


@needs_git
def test_a_git_ref_reuses_its_trials_and_leaves_the_checkout_alone(author):
    folder = author.skill([TASK])
    author.write("shared/tone.md", "Be warm.")
    author.write(folder / "scripts/wave.sh", "echo wave")
    author.write(folder / "notes.log", "Tracked, though ignored.")
    author.write(folder / ".gitignore", "*.log\n")
    author.write(".gitattributes", "*.sh export-ignore\n")
    (folder / "scripts/wave.sh").chmod(0o755)
    (folder / "references").symlink_to("../../shared")
    git(author.root, "init")
    git(author.root, "add", "--force", folder / "notes.log")
    base = commit(author.root)
    first = author.run()
    assert first.evaluation["commit"] == base

    author.skill(body=BROKEN)
    author.write("shared/tone.md", "Be cold.")
    git(author.root, "add", "shared")
    before = git(author.root, "status", "--porcelain"), (author.root / ".git/index").read_bytes()
    ran = author.run("--baseline", "main")
    assert (author.root / ".git/index").read_bytes() == before[1]
    assert git(author.root, "status", "--porcelain") == before[0]
    assert bodies(ran) == [False]
    found = ran.evaluation["baseline"]
    assert (found["version"], found["commit"]) == (first.evaluation["version"], base)


@needs_git
def test_a_skill_at_the_root_is_read_from_a_git_hook_without_its_old_evals(author, monkeypatch):
    shutil.copytree(author.skill([TASK]), author.root, dirs_exist_ok=True)
    shutil.rmtree(author.root / "skills")
    commit(author.root)
    first = author.run()
    index = (author.root / ".git/index").read_bytes()
    monkeypatch.setenv("GIT_DIR", str(author.root / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(author.root / ".git/index"))
    ran = author.run("--baseline", "HEAD")
    assert (ran.requests, ran.exit_code) == ([], 0)
    assert ran.evaluation["baseline"]["version"] == first.evaluation["version"]
    assert (author.root / ".git/index").read_bytes() == index


@needs_git
def test_a_moved_folder_is_followed_and_a_new_skill_stands_alone(author):
    folder = author.skill([TASK])
    commit(author.root)
    author.skill(body=BROKEN)
    shutil.move(folder, author.root / "skills/crew")
    author.skill([BOB], name="other")
    ran = author.run("--baseline", "HEAD")
    moved, new = ran.json["evaluations"]
    assert [(c["before"], c["after"]) for c in moved["baseline"]["cases"]] == [(1, 0)]
    assert new["baseline"] is None
    assert "stands alone" in new["notes"][0]
    assert new["gate"]["exit_status"] == 4


@needs_git
def test_a_version_that_cannot_be_read_whole_is_no_baseline(author):
    folder = author.skill([TASK])
    author.write(folder / "references/tone.md", "Be warm.")
    commit(folder / "references")
    commit(author.root)
    found = author.run("--baseline", "HEAD").evaluation
    assert found["baseline"] is None
    assert "no readable version" in found["notes"][0]


@needs_git
def test_a_skill_in_a_plugin_with_a_linked_page_is_the_same_version_at_its_commit(author):
    folder = author.skill([TASK])
    author.write(".claude-plugin/plugin.json", '{"name": "crew"}')
    author.skill(name="waver")
    author.write("pages/greeter.md", (folder / "SKILL.md").read_text())
    (folder / "SKILL.md").unlink()
    (folder / "SKILL.md").symlink_to("../../pages/greeter.md")
    commit(author.root)
    first = author.run()
    ran = author.run("--baseline", "HEAD")
    assert ran.requests == []
    assert ran.evaluation["baseline"]["version"] == first.evaluation["version"]


@needs_git
def test_a_skill_that_was_moved_and_renamed_is_followed(author):
    folder = author.skill([TASK])
    base = commit(author.root)
    shutil.rmtree(folder)
    author.skill([TASK], name="welcomer")
    commit(author.root)
    [case] = author.run("--baseline", base).evaluation["baseline"]["cases"]
    assert (case["before"], case["after"]) == (1, 0)


@needs_git
@pytest.mark.parametrize("ref", ["nope", "--output=x", "", "HEAD:skills", "HEAD..HEAD"])
def test_a_ref_that_is_no_commit_is_refused_before_anything_runs(author, ref):
    author.skill([TASK])
    outside = author.run(f"--baseline={ref}")
    commit(author.root)
    ran = author.run(f"--baseline={ref}")
    assert (outside.exit_code, ran.exit_code, author.model.requests) == (2, 2, [])
    assert "not a git repository" in outside.stderr
    assert "has no commit" in ran.stderr


def test_a_case_chosen_by_its_tag_keeps_its_errors(author):
    author.skill([{**TASK, "tags": ["smoke"], "checks": [*TASK["checks"], {"no_such_check": 1}]}])
    ran = author.run("--case", "tag:smoke")
    assert (ran.exit_code, ran.requests) == (2, [])
