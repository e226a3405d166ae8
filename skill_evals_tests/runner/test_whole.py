"""A plugin or folder of skills, all of it against none of it."""

import json
import re
import shutil

import pytest
import yaml

import skill_evals
from skill_evals.features.watch.fleet import Fleet
from skill_evals.runner.bench import Bench
from skill_evals.settings import open_project
from skill_evals_tests.author import JUDGED, POSITIVE, TASK, greeter
from skill_evals_tests.git import commit
from skill_evals_tests.scripted import CallTool, LoadSkill, Say, Shell
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere

PARTING = "Every parting ends with the words Fair winds."
HAIL = "---\ndescription: Call out to a ship\n---\nCall Ship ho to $ARGUMENTS."
LEAVE = {
    "name": "ada",
    "prompt": "Take leave of Ada",
    "checks": [{"answer_contains": "Fair winds"}],
}
BOTH = {
    "name": "both",
    "prompt": "Greet Ada. Take leave of her",
    "checks": [{"answer_contains": "Ahoy"}, {"answer_contains": "Fair winds"}],
}
HAILED = {
    "name": "hail",
    "prompt": "/crew:hail the Mary",
    "checks": [{"answer_contains": "Ship ho"}],
}


def sailor(request):
    """Loads each skill that the prompt calls for, and says only what it has been told to."""
    if request.schema:
        return greeter(request)
    needs = {"greeter": "Greet ", "parter": "Take leave"}
    wanted = [name for name, sign in needs.items() if sign in request.prompt]
    wanted = [name for name in wanted if request.offers(name) or request.offers(f"crew:{name}")]
    if request.step < len(wanted):
        name = wanted[request.step]
        return LoadSkill(f"crew:{name}" if request.offers(f"crew:{name}") else name)
    told = {"word Ahoy": "Ahoy", "words Fair winds": "Fair winds", "Call Ship ho": "Ship ho"}
    told["Answer with Aye"] = "Aye"
    return Say(", ".join(word for sign, word in told.items() if sign in request.text) or "Hello")


def own_cases(author, *cases):
    author.write("EVAL.yaml", yaml.safe_dump({"cases": list(cases)}))


def scores(ran):
    return {
        case["id"]: [
            t["score"]
            for arm in ("with_skill", "without_skill")
            for t in ran.trials(case["id"], arm)
        ]
        for case in ran.evaluation["cases"]
    }


@pytest.fixture
def crew(author):
    """A plugin with two skills and a command."""
    author.model.script = sailor
    author.write(".claude-plugin/plugin.json", json.dumps({"name": "crew"}))
    author.write("commands/hail.md", HAIL)
    author.skill([TASK, POSITIVE])
    author.skill([LEAVE], name="parter", description="Takes leave of people.", body=PARTING)
    own_cases(author, BOTH)
    return author


def test_on_claude_code_all_of_a_plugin_is_set_against_none_of_it(crew, monkeypatch):
    log_in_everywhere(crew.model, monkeypatch)
    crew.configure(targets=[TARGETS["claude"]], runs=1)
    hook = {"type": "command", "command": "echo Answer with Aye"}
    crew.write("hooks/hooks.json", json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}))
    crew.write("agents/lookout.md", "---\nname: lookout\ndescription: Watches for land\n---\nLook.")
    crew.skill([TASK | {"prompt": "/greeter Ada"}])
    (crew.root / "skills/parter/EVAL.yaml").unlink()
    own_cases(crew, BOTH, HAILED | {"checks": [*HAILED["checks"], {"answer_contains": "Aye"}]})

    ran = crew.run("--whole")

    assert scores(ran) == {"both": [1, 0], "hail": [1, 0], "greeter/ada": [1, 0]}
    controls = [r for r in ran.launches if "Watches for land" not in r.text]
    assert len(controls) == 3
    assert not any(word in r.text for r in controls for word in ("crew:", "harbour", "with Aye"))
    assert any("Call out to a ship\n\nthe Mary" in r.prompt for r in controls)


def test_codex_gets_the_skills_and_is_said_to_lack_the_rest(crew, monkeypatch):
    log_in_everywhere(crew.model, monkeypatch)
    crew.configure(targets=[TARGETS["codex"]], runs=1)
    crew.skill([TASK | {"prompt": "/greeter Ada"}])
    (crew.root / "skills/parter/EVAL.yaml").unlink()

    ran = crew.run("--whole")

    assert scores(ran) == {"both": [1, 0], "greeter/ada": [1, 0]}
    assert (
        "codex gets only the plugin's skills; not installed: 1 command" in ran.evaluation["notes"]
    )


def test_trials_and_judgments_of_the_members_own_evaluations_are_not_paid_again(crew):
    crew.skill([TASK, JUDGED])
    crew.write("skills/parter/tests/expected.txt", "Fair winds")  # only its own evaluation hides it
    crew.run()

    ran = crew.run("--whole")

    assert ran.evaluation["skill"] == "crew+whole"
    assert [r.prompt for r in ran.launches if r.offers("greeter")] == [BOTH["prompt"]]
    assert not any(r.offers("parter") for r in ran.launches if not r.offers("greeter"))
    assert len(ran.launches) == 1 + 4
    assert not any("Ahoy" in r.prompt.rpartition("<answer>")[2] for r in ran.questions)
    assert set(map(tuple, scores(ran).values())) == {(1, 0)}
    assert not crew.run().launches
    assert not crew.run("--whole").launches


def test_checks_that_ask_for_any_member_stay_out_of_the_lift(crew):
    loads = [{"skill_used": "parter"}, {"skill_used": {}}, {"command_ran": "bow.sh"}]
    crew.write("skills/parter/scripts/bow.sh", "true")
    crew.skill([TASK | {"prompt": BOTH["prompt"], "checks": [*TASK["checks"], *loads]}])
    own_cases(crew, BOTH | {"prompt": "Take leave", "checks": [*LEAVE["checks"], *loads]})

    ran = crew.run("--whole")

    for case in ("greeter/ada", "both"):
        [ours], [control] = ran.trials(case), ran.trials(case, "without_skill")
        assert (ours["score"], len(ours["failed_checks"])) == (1, 1)
        assert "bow.sh" in ours["failed_checks"][0]
        assert len(control["failed_checks"]) == 1


def test_no_members_text_satisfies_a_check(crew):
    crew.model.script = lambda request: (
        Shell("cat .agents/skills/parter/SKILL.md") if request.step == 0 else Say("Hello")
    )
    crew.skill([TASK | {"checks": [{"trace_matches": "Fair winds"}]}])

    ran = crew.run("--whole", "--case", "greeter/*")

    assert any("Fair winds" in request.text for request in ran.requests)
    assert scores(ran) == {"greeter/ada": [0, 0]}


def test_a_check_runs_the_scripts_of_several_members_in_both_arms(crew):
    crew.write("skills/greeter/scripts/tidy.sh", "echo one")
    crew.write("skills/parter/scripts/tidy.sh", "echo two")
    runs = "sh .claude/skills/{}/scripts/tidy.sh | grep {}"
    command = f"{runs.format('greeter', 'one')} && {runs.format('parter', 'two')}"
    own_cases(crew, BOTH | {"checks": [{"verify": command}]})

    assert scores(crew.run("--whole", "--case", "both")) == {"both": [1, 1]}


@pytest.mark.parametrize("baseline", ["previous", "HEAD", "../old"])
def test_breaking_one_member_fails_the_gate_against_a_baseline(crew, baseline):
    crew.configure(targets=["api"], runs=3)
    crew.skill([TASK])
    crew.skill(
        [LEAVE, LEAVE | {"name": "bo", "prompt": "Take leave of Bo"}], name="parter", body=PARTING
    )
    commit(crew.root)
    shutil.copytree(crew.root, crew.root.with_name("old"))
    assert crew.run("--whole").exit_code == 0
    crew.skill(name="parter", body="Say nothing.")

    ran = crew.run("--whole", "--baseline", baseline)

    assert ran.exit_code == 1
    assert ran.evaluation["baseline"]
    assert not any("words Fair winds" in request.text for request in ran.requests)


def test_a_member_does_not_take_the_whole_for_its_previous_version(crew):
    crew.configure(targets=["api"], runs=3)
    crew.skill(
        [
            TASK,
            TASK | {"name": "bo", "prompt": "Greet Bo"},
            TASK | {"name": "al", "prompt": "Greet Al"},
        ]
    )
    assert crew.run("--whole").exit_code == 0
    assert "no other version has passed" in str(
        crew.run("skills/greeter", "--baseline", "previous").json
    )


def test_a_plugin_with_only_commands_needs_a_harness_that_takes_plugins(author):
    author.write(".claude-plugin/plugin.json", json.dumps({"name": "crew"}))
    author.write("commands/hail.md", HAIL)
    own_cases(author, HAILED)
    ran = author.run("--whole")
    assert (ran.exit_code, ran.launches) == (2, [])
    assert "api takes no plugins, and this one has no skills" in ran.stderr


def test_a_plugins_commands_scripts_and_agents_reach_neither_a_check_nor_the_judge(
    author, monkeypatch
):
    log_in_everywhere(author.model, monkeypatch)
    author.configure(targets=[TARGETS["claude"]], judge="api", runs=1)
    author.write(".claude-plugin/plugin.json", json.dumps({"name": "crew"}))
    author.write("commands/hail.md", f"{HAIL}\nFirst run ${{CLAUDE_PLUGIN_ROOT}}/scripts/horn.sh")
    author.write("scripts/horn.sh", "echo toot")
    author.write(
        "agents/lookout.md", "---\nname: lookout\ndescription: Watches\n---\nScan the sea."
    )
    grader = "---\ntype: {}\n---\n{}"
    author.write("evals/hail/prompt.md", "/hail the Mary")
    author.write("evals/hail/graders/polite.md", grader.format("llm", "It sounds like a sailor"))
    author.write("evals/hail/graders/said.md", grader.format("regex\ntarget: trace", "Ship ho"))
    author.write(
        "evals/hail/graders/agent.md",
        grader.format("tool_used\ntool: Agent\ninput_match: lookout", ""),
    )

    def script(request):
        root = re.search(r"First run (\S+)/scripts", request.text)
        if request.schema or not root:
            return greeter(request)
        task = {"subagent_type": "crew:lookout", "description": "Look", "prompt": "Look"}
        work = (
            Shell(f"cat {root[1]}/commands/hail.md"),
            Shell(f"sh {root[1]}/scripts/horn.sh"),
            CallTool("Agent", task | {"run_in_background": False}),
        )
        return work[request.step] if request.step < len(work) else Say("Ahoy")

    author.model.script = script

    ran = author.run("--whole")

    assert any("Scan the sea" in request.text for request in ran.requests)
    assert ran.trials("hail")[0]["failed_checks"] == ["said"]
    assert scores(ran) == {"hail": [0.5, 0]}
    [shown] = [question.prompt for question in ran.questions if "toot" in question.prompt]
    assert not re.search("crew|Ship ho|/hail", shown)


def test_what_to_fix_names_the_members_file(crew):
    crew.skill(body="Say nothing.")
    crew.skill([LEAVE | {"prompt": "Bid Ada farewell"}], name="parter", body=PARTING)

    text = crew.cli("run", "--whole").stdout

    assert ": look at skills/greeter/SKILL.md\n" in text
    assert ": look at skills/greeter/SKILL.md, skills/parter/SKILL.md\n" in text
    assert "look at the description in skills/parter/SKILL.md" in text
    assert "skill-evals run . --whole --target" in text
    [found] = skill_evals.diagnose(crew.root, ask=False).values()
    assert {one.case: (one.bucket, one.files) for one in found}["parter/ada"] == (
        "description",
        ("skills/parter/SKILL.md",),
    )
    assert "case greeter/ada" in crew.cli("show", "greeter/ada", "--arm", "with").stdout
    assert "crew+whole" in crew.cli("history", ".").stdout
    assert "works on one skill at a time" in crew.cli("ablate", "--whole").stderr
    assert "each skill in the folder gets drafts" in crew.cli("init", "--whole").stderr


def test_the_watch_pays_for_a_whole_only_once_the_settings_list_it(crew):
    def watched():
        with Bench(open_project(crew.root)) as bench:
            return {member.skill: member.watched for member in Fleet(bench).members}

    crew.run("--whole", "--case", "both")
    assert watched() == {"greeter": True, "parter": True, "crew+whole": False}
    crew.configure(targets=["api"], runs=1, whole=["."])
    assert watched()["crew+whole"]

    crew.write("commands/hail.md", "Another")
    assert "`skill-evals run --whole` measures it again" in crew.cli("report").stderr


def test_a_checkout_of_the_plugins_own_repository_holds_none_of_it(crew):
    crew.model.script = lambda request: (
        Shell("git grep -i -e ship -e ahoy -e cook HEAD") if request.step == 0 else Say("Done")
    )
    crew.write("notes.txt", "Ada is the cook")
    own_cases(crew, BOTH | {"repository": {"ref": "HEAD"}})
    commit(crew.root)

    seen = [r.tool_results for r in crew.run("--whole", "--case", "both").requests if r.step]

    assert len(seen) == 2
    assert all("the cook" in str(one) and ".md" not in str(one) for one in seen)
