"""`--baseline ./PATH` compares with another folder on this suite; targets compare across."""

import json
from collections import Counter

import pytest

from skill_evals.git import git
from skill_evals_tests.author import BODY, DESCRIPTION, POSITIVE, TASK
from skill_evals_tests.scripted import LoadSkill, Say

TASKS = [{**TASK, "name": f"c{n}", "prompt": f"Greet person {n}"} for n in range(3)]


def by_any_name(request):
    offered = [name for name in ("greeter", "saluter") if request.offers(name)]
    assert len(offered) < 2, "the two candidates are never installed together"
    if request.step == 0 and offered:
        return LoadSkill(offered[0])
    return Say("Ahoy there" if "word Ahoy" in request.text else "Hello")


def draft(author, folder, body, name="greeter"):
    page = f"---\nname: {name}\ndescription: {DESCRIPTION}\n---\n\n{body}\n"
    author.write(f"{folder}/SKILL.md", page)


@pytest.fixture
def author(author):
    author.configure(targets=["api"], siblings=True)
    author.model.script = by_any_name
    author.skill([*TASKS, POSITIVE])
    return author


def test_a_draft_in_the_project_is_compared_on_this_suite_and_is_no_subject(author):
    draft(author, "drafts/b", "Be polite.")
    author.write("drafts/b/EVAL.yaml", "cases: [broken")
    ran = author.run("--baseline", "./drafts/b")
    found = ran.evaluation["baseline"]
    assert (ran.exit_code, found["candidate"], found["tasks"]) == (0, "./drafts/b", "better")
    assert 0 < found["change"]["low"] < found["change"]["estimate"] == 1
    said = author.cli("run", "--baseline", "./drafts/b").stdout
    assert "against ./drafts/b: 4 cases compared, tasks as a whole better" in said
    assert "score 100%, the baseline's 0%; cost a trial" in said and "0 trials ran" in said

    # Adopting the draft pays for nothing again, and swapping the sides swaps the answer.
    draft(author, "drafts/a", BODY)
    author.skill(body="Be polite.")
    swapped = author.run("skills/greeter", "--baseline", "./drafts/a")
    assert (swapped.exit_code, swapped.requests) == (1, [])


def test_a_rival_of_another_name_among_the_siblings_is_on_its_own_side_only(author):
    draft(author, "skills/saluter", f"{BODY} Salute.", name="saluter")
    ran = author.run("skills/greeter", "--baseline", "./skills/saluter")
    assert [(c["before"], c["after"]) for c in ran.evaluation["baseline"]["cases"]] == [(1, 1)] * 4
    assert Counter(r.offers("saluter") for r in ran.launches)[True] == 12
    said = author.cli("run", "skills/greeter", "--baseline", "./skills/saluter").stdout
    assert "--baseline ./skills/saluter --runs auto" in said


def test_runs_auto_goes_on_until_it_shows_which_is_better(author):
    seen = Counter()

    def the_draft_passes_every_other_time(request):
        if request.step and "Be polite" in request.text:
            seen[request.prompt] += 1
            return Say("Ahoy" if seen[request.prompt] % 2 else "Hello")
        return by_any_name(request)

    author.configure(targets=["api"], jobs=1)
    author.skill(TASKS)
    author.model.script = the_draft_passes_every_other_time
    draft(author, "drafts/b", "Be polite.")
    gated = author.run("--baseline", "./drafts/b")
    assert (gated.exit_code, gated.evaluation["baseline"]["tasks"]) == (0, "unchanged")
    found = author.run("--baseline", "./drafts/b", "--runs", "auto").evaluation["baseline"]
    assert (found["tasks"], found["is_open"]) == ("better", False) and found["runs"] > 3


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("./nowhere", "--baseline ./nowhere: no such file or folder"),
        ("./skills", "holds all that is being evaluated"),
        ("./empty", "--baseline ./empty: no SKILL.md"),
    ],
)
def test_a_path_that_is_no_other_candidate_is_refused(author, path, message):
    (author.root / "empty").mkdir()
    ran = author.run("--baseline", path)
    assert (ran.exit_code, ran.requests) == (2, []) and message in ran.stderr


@pytest.mark.needs("bwrap")
def test_on_claude_code_and_codex_a_candidate_and_then_the_targets_are_compared(author):
    author.skill([TASK])
    draft(author, "drafts/b", "Be polite.")
    flags = ("skills/greeter", "--target", "claude,codex", "--runs", 1)
    ran = author.run(*flags, "--baseline", "./drafts/b")
    changes = [one["baseline"]["change"]["estimate"] for one in ran.json["evaluations"]]
    assert (changes, len(ran.launches)) == ([1, 1], 6)
    again = author.run(*flags)
    [across] = again.json["across_targets"]
    assert again.requests == [] and across["cheapest"] is None
    assert sorted(one["score"]["estimate"] for one in across["contrasts"]) == [0, 0, 1, 1, 1, 1]
    assert "greeter across targets, on 1 task" in author.cli("run", *flags).stdout
    rows = author.sql("select change from contrasts order by change")
    assert [row["change"] for row in rows] == [0, 0, 1, 1, 1, 1]
    author.cli("report", "skills/greeter", "--output", "report.html")
    assert "greeter across targets" in (author.root / "report.html").read_text()


def test_two_drafts_of_an_instruction_file_are_compared(author):
    author.model.script = lambda r: Say("Ahoy" if "word Ahoy" in r.text else "Hello")
    author.write("AGENTS.md", BODY)
    author.write("AGENTS.EVAL.yaml", json.dumps({"cases": [TASK]}))
    author.write("drafts/shorter.md", "Be polite.")
    ran = author.run("AGENTS.md", "--baseline", "./drafts/shorter.md", "--runs", 1)
    assert (ran.evaluation["baseline"]["change"]["estimate"], len(ran.launches)) == (1, 3)
    unlike = author.run("AGENTS.md", "--baseline", "./skills/greeter")
    assert unlike.exit_code == 2 and "holds no counterpart of AGENTS.md" in unlike.stderr


def test_two_folders_of_skills_are_compared_whole(author):
    author.configure(targets=["api"])
    author.skill([TASK])
    draft(author, "other/greeter", "Be polite.")
    ran = author.run("skills", "--whole", "--baseline", "./other", "--runs", 1)
    assert (ran.evaluation["baseline"]["change"]["estimate"], len(ran.launches)) == (1, 3)


def plugin(author, folder, body, name="greeter"):
    author.write(f"{folder}/.claude-plugin/plugin.json", '{"name": "crew"}')
    author.write(f"{folder}/skills/_shared/words.md", f"Kept in {folder}/.")
    draft(author, f"{folder}/skills/{name}", body, name)


def test_a_fork_of_the_plugin_does_not_bring_the_subject_along(author):
    author.skill([TASK])
    plugin(author, "fork", BODY)
    plugin(author, "fork", "Be polite.", name="saluter")
    ran = author.run("skills/greeter", "--baseline", "./fork/skills/saluter", "--runs", 1)
    assert ran.evaluation["baseline"]["change"]["estimate"] == 1


def test_a_folder_is_not_compared_with_a_part_of_itself(author):
    draft(author, "skills/next/saluter", "Be polite.", name="saluter")
    ran = author.run("skills", "--whole", "--baseline", "./skills/next")
    assert (ran.exit_code, ran.requests) == (2, []) and "inside the other" in ran.stderr


def test_a_draft_of_a_plugin_is_in_no_checkout_so_comparing_reruns_nothing(author):
    author.configure(targets=["api"], runs=1)
    author.write("main.py", "")
    plugin(author, "crew", BODY)
    plugin(author, "next", "Be polite.")
    author.write("crew/EVAL.yaml", json.dumps({"cases": [{**TASK, "repository": True}]}))
    who = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    for command in (("init", "-q"), ("add", "."), (*who, "commit", "-qm", "Start")):
        git(author.root, *command)
    assert '"next", ' in " ".join(author.run("crew", "--whole").evaluation["notes"])
    assert len(author.run("crew", "--whole", "--baseline", "./next").launches) == 1


def test_targets_are_not_compared_across_an_edit_to_a_sibling(author):
    author.skill([TASK])
    author.skill(name="other")
    for target in ("api:claude-haiku-4-5", "api:claude-sonnet-4-5"):
        author.run("skills/greeter", "--target", target, "--runs", 1)
    assert len(author.sql("from contrasts")) == 6
    author.skill(name="other", description="Does something else.")
    author.run("skills/greeter", "--target", target, "--runs", 1)
    assert author.sql("from contrasts") == []
