"""An instruction file as the subject, from the command line."""

import json
import shutil

import pytest
import yaml

from skill_evals_tests.author import BODY, POSITIVE, TASK
from skill_evals_tests.git import commit, git
from skill_evals_tests.scripted import Shell

PAGE = f"# Harbour\n\n{BODY}\n"
TASKS = [TASK | {"name": name, "prompt": f"Greet {name}"} for name in ("Ada", "Bo", "Cy")]


def instruct(author, text=PAGE, cases=(TASK,), page="AGENTS.md"):
    author.write(page, text)
    author.write(page.replace(".md", ".EVAL.yaml"), yaml.safe_dump({"cases": list(cases)}))


def arms(ran):
    """What the model was last sent with the file, and without it."""
    last = [r for r in ran.requests if not r.schema and r.step == ran.requests[-1].step]
    [ours], [theirs] = (
        [r for r in last if ("The project's instructions" in r.text) == has] for has in (1, 0)
    )
    return ours, theirs


def running(author, command):
    greeter = author.model.script
    author.model.script = lambda r: greeter(r) if r.schema or r.step else Shell(command)


def names(author, *paths):
    return [
        one["name"] for one in json.loads(author.cli("list", "--json", *paths).stdout)["skills"]
    ]


@pytest.mark.parametrize(("target", "page"), [("claude", "AGENTS.md"), ("codex", "CLAUDE.md")])
def test_on_a_real_harness_it_helps_under_the_name_that_the_harness_reads(author, target, page):
    instruct(author, f"{PAGE}\n@docs/style.md\n", page=page)
    author.write("docs/style.md", "Keep it short.\n")

    ran = author.run(page, "--target", target)

    assert ran.evaluation["score"] == {"with_skill": 1.0, "without_skill": 0.0}
    assert (ran.evaluation["skill"], ran.evaluation["path"]) == (page, page)
    assert any("Keep it short" in r.text for r in ran.requests) == (target == "claude")
    assert ("codex follows no @imports" in str(ran.evaluation["notes"])) == (target == "codex")
    assert author.run(page, "--target", target).requests == []


def test_a_file_that_does_not_reach_the_model_is_an_error_even_if_the_agent_reads_it(author):
    instruct(author, cases=[TASK | {"env": {"CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1"}}])
    running(author, "cat CLAUDE.md")

    ran = author.run("AGENTS.md", "--target", "claude")

    [trial] = ran.trials("ada")
    assert (ran.exit_code, trial["outcome"], trial["score"]) == (3, "error", None)
    assert "CLAUDE.md did not reach the model" in trial["error"]


def test_what_codex_cuts_off_is_named_and_the_rest_is_measured(author):
    instruct(author, "Mind the tide tables, always.\n\n" * 1057 + PAGE)

    ran = author.run("AGENTS.md", "--target", "codex")

    assert ran.evaluation["score"] == {"with_skill": 0.0, "without_skill": 0.0}
    assert "codex reads only the first 32,768 of its" in ran.evaluation["notes"][0]


def test_the_control_has_none_in_the_repository_its_history_or_the_files(author):
    author.write("CLAUDE.md", "An older rule: the word Ahoy.\n")
    author.write("package.json", '{"name": "then"}')
    commit(author.root)
    given = [{"path": "GEMINI.md", "content": BODY}, {"path": "docs/style.md", "content": "Brief"}]
    case = TASK | {"repository": True, "files": given}
    instruct(author, f"{PAGE}@docs/style.md and @package.json\n", [case])
    author.write("docs/style.md", "Keep every greeting brief.\n")
    author.write("web/.cursorrules", BODY)
    author.write("notes.md", PAGE + "@docs/style.md and @package.json\n")
    commit(author.root)
    author.write("package.json", '{"name": "uncommitted"}')
    running(author, "git status --short; git log -p --all; grep -r . --exclude-dir=.git .")

    ran = author.run("AGENTS.md")

    ours, theirs = (request.tool_results[0] for request in arms(ran))
    assert ran.evaluation["score"] == {"with_skill": 1.0, "without_skill": 0.0}
    assert not any(word in theirs for word in ("Ahoy", "rief", "AGENTS", "answer_contains"))
    assert set(ours.splitlines()) - set(theirs.splitlines()) == {
        "./AGENTS.md:# Harbour",
        f"./AGENTS.md:{BODY}",
        "./AGENTS.md:@docs/style.md and @package.json",
        "./docs/style.md:Keep every greeting brief.",
    }
    assert '{"name": "then"}' in theirs
    assert "files_changed" not in author.show(ran.trials("ada")[0])["trace"]


def test_drafts_and_backups_are_in_no_arm_and_a_manuals_page_is_in_both(author):
    instruct(author, f"{PAGE}@rules.txt", [TASK | {"repository": True}])
    hidden = ("rules.txt", "AGENTS.draft.md", "CLAUDE.md.bak", ".clinerules/a.md", "drafts/more.md")
    for path in (*hidden, "docs/agents.md", "docs/models/claude.md", "agents.md.py"):
        author.write(path, f"This is {path}")
    author.write("drafts/b.md", "@more.md")
    shutil.make_archive("backup", "gztar", base_dir="AGENTS.md")
    commit(author.root)
    running(author, "git ls-files")

    ran = author.run("AGENTS.md", "--baseline", "./drafts/b.md")

    assert [r.tool_results[0].split() for r in ran.requests if r.step == 1] == [
        ["agents.md.py", "docs/agents.md", "docs/models/claude.md"]
    ] * 3


def test_the_control_has_the_projects_files_that_the_instructions_import(author):
    imported = ("app.py", "README.md", "requirements.txt", "rules.txt")
    instruct(author, PAGE + " ".join(f"@{path}" for path in imported))
    for path in imported:
        author.write(path, f"This is {path}")
    running(author, "ls")

    ours, theirs = (set(r.tool_results[0].split()) for r in arms(author.run("AGENTS.md")))

    assert (ours - theirs, theirs) == ({"AGENTS.md", "rules.txt"}, set(imported[:3]))


def test_a_setup_that_leaves_an_instruction_file_is_an_error(author):
    instruct(author, cases=[TASK | {"setup": ["echo Ahoy > CLAUDE.md"]}])

    ran = author.run("AGENTS.md")

    assert (ran.exit_code, ran.requests) == (3, [])
    assert 'it left "CLAUDE.md", and the control must have no instruction file' in str(ran.json)


def test_the_agents_edit_to_the_file_is_reported_and_is_not_its_work(author):
    instruct(author)
    running(author, "echo more >> AGENTS.md; echo hi > out.txt")

    ran = author.run("AGENTS.md")

    for arm in ("with_skill", "without_skill"):
        [trial] = ran.trials("ada", arm)
        assert [one["path"] for one in author.show(trial)["trace"]["files_changed"]] == ["out.txt"]
        assert "change to AGENTS.md was not kept" in trial["damage"][0]


def test_in_a_monorepo_each_file_with_evals_is_found_and_has_its_own_history(author):
    commit(author.root)
    author.skill([TASK])
    instruct(author)
    instruct(author, "See @../../docs/style.md.\n", page="packages/web/AGENTS.md")
    author.write("docs/style.md", "Be polite.\n")
    author.write("packages/api/AGENTS.md", "It has no evals.\n")

    ran = author.run()

    found = {one["skill"]: (one["path"], len(one["cases"])) for one in ran.json["evaluations"]}
    assert found == {
        "greeter": ("skills/greeter", 1),
        "AGENTS.md": ("AGENTS.md", 1),
        "packages.web.AGENTS.md": ("packages/web/AGENTS.md", 1),
    }
    assert any("See @docs/style.md." in request.text for request in ran.requests)
    history = author.cli("history", "packages/web/AGENTS.md").stdout
    assert "packages.web.AGENTS.md" in history
    assert "greeter" not in history


@pytest.mark.parametrize(
    "text", [None, "@AGENTS.md", "\ufeff# Claude\r\n\r\nSee @./AGENTS.md.\r\n"]
)
def test_a_claude_md_that_is_a_link_or_only_imports_is_the_same_subject(author, text):
    instruct(author)
    if text is None:
        (author.root / "CLAUDE.md").symlink_to("AGENTS.md")
    else:
        author.write("CLAUDE.md", text)
    author.write("CLAUDE.EVAL.yaml", yaml.safe_dump({"cases": TASKS[1:2]}))

    assert names(author, "CLAUDE.md", "AGENTS.md", ".") == ["AGENTS.md"]
    assert "2 tasks" in author.cli("list", "CLAUDE.md").stdout


def test_a_claude_md_that_adds_to_agents_md_has_that_written_out(author):
    instruct(
        author, "@AGENTS.md\n\nPlan first. Ask @ada, and skip `@AGENTS.md`.\n", page="CLAUDE.md"
    )
    author.write("AGENTS.md", PAGE)

    ours, _ = arms(author.run("CLAUDE.md"))

    assert f"{PAGE}\nPlan first. Ask @ada, and skip `@AGENTS.md`." in ours.text


def test_evals_and_credentials_are_not_installed_by_importing_them(author):
    instruct(author, f"{PAGE}@AGENTS.EVAL.yaml @.env @~/mine.md @gone.md\n")
    author.write(".env", "TOKEN=made-up")

    [found] = json.loads(author.cli("list", "--json").stdout)["skills"]

    assert found["files"] == ["AGENTS.md"]
    assert len(found["problems"]) == 4


@pytest.mark.parametrize(
    "case", [POSITIVE, TASK | {"invoke_skill": True}, TASK | {"checks": ["skill_used"]}]
)
def test_a_trigger_is_refused_with_the_reason(author, case):
    instruct(author, cases=[case])

    result = author.cli("run", "AGENTS.md")

    assert (result.exit_code, author.model.requests) == (2, [])
    assert "is in every conversation, so there is no load to test" in result.output


@pytest.mark.parametrize("baseline", ["previous", "HEAD"])
def test_a_breaking_edit_fails_against_the_baseline_whose_trials_are_reused(author, baseline):
    author.configure(targets=["api"], runs=2)
    instruct(author, f"{PAGE}@package.json\n", [task | {"repository": True} for task in TASKS])
    author.write("package.json", "{}")
    first = commit(author.root)
    passed = author.run("AGENTS.md")
    author.write("AGENTS.md", "Be polite.\n")

    ran = author.run("AGENTS.md", "--baseline", baseline)

    assert (passed.exit_code, passed.evaluation["commit"]) == (0, first)
    assert (ran.exit_code, ran.evaluation["commit"]) == (1, None)
    assert ran.evaluation["baseline"]["tasks"] == "worse"
    assert ran.evaluation["baseline"]["version"] == passed.evaluation["version"]
    assert all("Be polite" in request.text for request in ran.launches)


def test_an_edit_to_an_import_borrows_no_trial_although_no_tool_opened_it(author):
    author.configure(targets=["api"], runs=1, siblings=["skills/*"])
    author.skill(name="waver", body="Wave.")
    instruct(author, f"{PAGE}@docs/style.md\n")
    author.write("docs/style.md", "Be brief.")
    author.run("AGENTS.md")
    author.write("docs/style.md", "Be very brief.")

    assert author.reasons("AGENTS.md") == {"AGENTS.md changed"}


def test_a_renamed_file_is_compared_with_what_it_was(author):
    instruct(author, page="CLAUDE.md")
    commit(author.root)
    git(author.root, "mv", "CLAUDE.md", "AGENTS.md")
    git(author.root, "mv", "CLAUDE.EVAL.yaml", "AGENTS.EVAL.yaml")

    found = author.run("--baseline", "HEAD").evaluation

    assert found["baseline"]["cases"][0]["change"] == "unchanged"


@pytest.mark.parametrize(("gone", "status"), [("AGENTS.EVAL.yaml", 1), ("AGENTS.md", 2)])
def test_deleting_the_file_or_its_evals_does_not_pass_the_gate(author, gone, status):
    author.skill([TASK])
    instruct(author)
    commit(author.root)
    (author.root / gone).unlink()

    result = author.cli("run", "--baseline", "HEAD")

    assert result.exit_code == status
    assert "AGENTS.md" in result.output
