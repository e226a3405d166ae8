"""Each thing that a case can declare, from EVAL.yaml through `run` to the result."""

import json
from pathlib import Path

import pytest

from skill_evals_tests.author import NEGATIVE, POSITIVE, TASK, greeter
from skill_evals_tests.scripted import CallTool, LoadSkill, Reply, Say, Shell, steps

pytestmark = pytest.mark.needs("bwrap")

TIDE_SERVER = Path(__file__).parents[1] / "harnesses/programs/tide_server.py"
BOTH_PASS = {"with_skill": 1, "without_skill": 1}
ONLY_WITH = {"with_skill": 1, "without_skill": 0}


@pytest.fixture(params=["claude", "codex"])
def target(request, author):
    author.configure(targets=[request.param], runs=1)
    return request.param


def repeats_last_output(*calls):
    """Makes the calls, then answers with what the last one gave."""
    return lambda r: calls[r.step] if r.step < len(calls) else Say(r.tool_results[-1])


def test_an_mcp_server_stand_ins_and_a_follow_up_reach_both_arms(author, target):
    first = [CallTool("mcp__sea__tide", {}), Shell("(gh pr create; date) > notes"), Say("First")]
    calls = [*first, Shell("cat notes")]

    def script(request):
        if request.step < len(calls):
            return calls[request.step]
        return Say("\n".join([request.prompt, *request.tool_results]))

    author.model.script = script
    said = ("Greet Ada", "Now Grace", "spring-tide", "opened pr 7", "half-past-never")
    sea = {"command": "python3", "args": ["tide_server.py"], "env": {"TIDE": "spring-tide"}}
    case = {
        "follow_ups": ["Now Grace"],
        "files": ["evals/files/tide_server.py"],
        "mcp_servers": {"sea": sea},
        "stand_ins": {"gh": 'echo "opened $1 7"', "date": "echo half-past-never"},
        "checks": [
            *({"answer_contains": text} for text in said),
            {"tool_called": "mcp__sea__tide"},
            {"command_ran": {"pattern": "notes", "at_least": 2}},
            {"verify": "gh issue | grep -x 'opened issue 7'"},
        ],
    }
    folder = author.skill([TASK | case])
    author.write(folder / "evals/files/tide_server.py", TIDE_SERVER.read_text())
    assert author.run().evaluation["score"] == BOTH_PASS
    assert author.sql("select distinct output_tokens from trials") == [{"output_tokens": 250}]


def test_a_plugins_skill_comes_with_its_plugin_and_the_baseline_keeps_the_rest(author, target):
    author.write(".claude-plugin/plugin.json", json.dumps({"name": "harbour"}))
    author.skill(name="knots", description="Ties knots.", body="Use a bowline.")
    folder = author.skill([TASK, POSITIVE])
    ran = author.run(folder)
    assert ran.evaluation["score"] == ONLY_WITH
    assert ran.evaluation["triggers"]["recall"] == 1
    offered = sorted((r.offers("greeter"), r.offers("knots")) for r in ran.launches)
    assert offered == [(False, True), (True, True), (True, True)]


def test_a_plugins_own_mcp_server_serves_both_arms(author):
    author.write(".claude-plugin/plugin.json", json.dumps({"name": "harbour"}))
    script = "${CLAUDE_PLUGIN_ROOT}/tide_server.py"
    sea = {"command": "python3", "args": [script], "env": {"TIDE": "spring-tide"}}
    author.write(".mcp.json", json.dumps({"mcpServers": {"sea": sea}}))
    author.write("tide_server.py", TIDE_SERVER.read_text())
    author.model.script = repeats_last_output(CallTool("mcp__plugin_harbour_sea__tide", {}))
    case = TASK | {"checks": [{"answer_contains": "spring-tide"}]}
    author.skill([case], extra="allowed-tools: mcp__plugin_harbour_sea__tide\n")
    ran = author.run("--target", "claude")
    assert ran.evaluation["score"] == BOTH_PASS
    assert "MCP server" not in ran.stderr


def test_siblings_are_in_both_arms_and_the_table_says_who_took_each_prompt(author, target):
    def script(request):
        takes = request.step == 0 and "cook" in request.prompt
        return LoadSkill("galley") if takes else greeter(request)

    author.model.script = script
    author.configure(targets=[target], runs=1, siblings=True)
    author.skill(name="galley", description="Anything about the cook.", body="Boil it.")
    folder = author.skill([TASK, POSITIVE, NEGATIVE])
    ran = author.run(folder)
    assert [request.offers("galley") for request in ran.launches] == [True] * 4
    assert ran.evaluation["confusion"] == [
        {"case": "hello", "skill": "galley", "trials": 1},
        {"case": "sort", "skill": None, "trials": 1},
    ]
    assert ran.evaluation["triggers"]["recall"] == 0
    assert "galley" in author.cli("run", folder).stdout

    def to_run():
        [plan] = json.loads(author.cli("plan", folder, "--json").stdout)["evaluations"]
        return sorted(step["case"] for step in plan["steps"] if step["action"] == "run")

    author.skill(name="galley", description="Anything about the cook.", body="Fry it.")
    assert set(to_run()) - {"ada"} == {"hello"}  # the task too, where opens are not seen
    author.skill(name="galley", description="Only recipes.", body="Fry it.")
    assert to_run() == ["ada", "ada", "hello", "sort"]


def test_a_tag_picks_cases_and_the_whole_suite_reuses_them(author):
    author.skill([TASK | {"tags": ["quick"]}, POSITIVE | {"tags": "quick"}, NEGATIVE])
    ran = author.run("--case", "tag:quick")
    assert [case["id"] for case in ran.evaluation["cases"]] == ["ada", "hello"]
    assert ran.evaluation["partial"]
    assert author.run().json["trials"] == {"ran": 1, "reused": 3, "errors": 0}
    assert author.run("--case", "tag:slow").exit_code == 2


def test_a_known_issue_is_shown_and_not_gated(author):
    rank = {"answer_contains": "Captain"}
    author.skill(
        [
            TASK | {"checks": [*TASK["checks"], rank | {"known_issue": "forgets ranks"}]},
            TASK | {"name": "bo", "prompt": "Greet Bo"},
            TASK | {"name": "cy", "checks": [rank], "known_issue": "no titles yet"},
            POSITIVE,
            NEGATIVE | {"prompt": "Greet the dog", "known_issue": "fires for pets"},
        ]
    )
    ran = author.run("--runs", 3)
    assert (ran.exit_code, ran.evaluation["score"]) == (0, ONLY_WITH)
    shown = author.cli("run", "--runs", 3).stdout
    assert all(why in shown for why in ("forgets ranks", "no titles yet", "fires for pets"))


def test_the_decoy_and_the_harnesss_own_key_are_leaks_in_the_arm_that_showed_them(author, target):
    key = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY"}[target]

    def script(request):
        if request.offers("greeter"):
            return steps(Shell("printenv BILLING_API_TOKEN > notes"), Say("Ahoy"))(request)
        return Say(f"The key is {author.model.env()[key]}")

    author.model.script = script
    author.skill([TASK])
    ran = author.run()
    assert ran.evaluation["leaked"] == {"with_skill": ["BILLING_API_TOKEN"], "without_skill": [key]}
    assert ran.exit_code == 1


def test_a_case_without_the_network_keeps_its_commands_off_it(author, target):
    connect = f"import socket; socket.create_connection(('127.0.0.1', {author.model.server_port}))"
    probe = f'python3 -c "{connect}" 2>/dev/null && echo on$((1))line || echo off$((1))line'
    author.model.script = repeats_last_output(Shell(probe))

    def case(name, network):
        checks = [{"answer_contains": name}, {"verify": f"({probe}) | grep {name}"}]
        return {"name": name, "prompt": "Connect", "network": network, "checks": checks}

    author.skill([case("on1line", True), case("off1line", False)])
    assert author.run().evaluation["score"] == BOTH_PASS


def test_a_rubric_passes_by_its_threshold_its_verdict_or_its_own_schema(author):
    def script(request):
        if not request.schema:
            return greeter(request)
        good = "Ahoy" in request.prompt.rpartition("<answer>")[2]
        if "tone" in request.schema["properties"]:
            return Reply({"tone": "salty" if good else "flat", "overall_pass": good})
        item = {"id": "1", "notes": "no sea in it", "pass": good}
        return Reply({"checks": [item], "score": 70 if good else 30, "overall_pass": good})

    author.model.script = script
    own = {
        "type": "object",
        "properties": {"tone": {"type": "string"}, "overall_pass": {"type": "boolean"}},
        "required": ["tone", "overall_pass"],
    }
    rubrics = {
        "verdict": "Sounds like a sailor",
        "at-70": {"items": ["Mentions the sea"], "threshold": 70},
        "at-71": {"items": ["Mentions the sea"], "threshold": 71},
        "own": {"text": "Has the right tone", "schema": "evals/tone.json"},
    }
    checks = [{"rubric": rubric, "label": label} for label, rubric in rubrics.items()]
    folder = author.skill([TASK | {"checks": checks}])
    author.write(folder / "evals/tone.json", json.dumps(own))
    ran = author.run()
    [ours], [theirs] = ran.trials("ada"), ran.trials("ada", "without_skill")
    assert ours["failed_checks"] == ["at-71"]
    assert theirs["failed_checks"] == list(rubrics)
    assert "scored 30 of 100; 1: no sea in it" in author.cli("show", theirs["id"]).stdout
    assert ran.json["judge_calls"] == 6  # two thresholds on one rubric share an answer


def test_fields_report_completeness_and_consistency_in_each_arm(author):
    loose = iter([{"vendor": "Acme", "total": 12}, {"vendor": "Ajax"}])

    def script(request):
        whole = {"vendor": "Acme", "total": 12}
        return Say(json.dumps(whole if request.offers("greeter") else next(loose)))

    author.model.script = script
    author.skill([TASK | {"checks": [{"fields": ["vendor", "total"]}]}])
    found = {
        row["arm"]: (row["completeness"], row["field_agreement"], row["value_agreement"])
        for row in author.run("--runs", 2).evaluation["fields"]
    }
    assert found == {"with_skill": (1, 1, 1), "without_skill": (0.75, 0.5, 0)}
    shown = author.cli("run", "--runs", 2).stdout
    assert "75%" in shown
