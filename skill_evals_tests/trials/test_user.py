"""A case's `user`, from EVAL.yaml to the verdict."""

import json
import re
import time

import pytest

from skill_evals.harnesses.api.harness import ApiHarness
from skill_evals_tests.scripted import CallTool, Fail, LoadSkill, Refuse, Reply, Say, Shell
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere

KNOWS = "The guest is Ada. The cake is lemon."
CASE = {"name": "card", "prompt": "Write a card", "user": {"knows": KNOWS}}
NAMES_ADA = {"checks": [{"answer_contains": "Ada"}]}
# It has no control, which halves the work.
ONE_ARM = {"checks": [{"skill_used": "greeter"}]}
OPTIONS = [{"label": "Bo", "description": "The cook"}, {"label": "Cy", "description": "The mate"}]
WHO = {"question": "Who is the guest?", "header": "Guest", "options": OPTIONS}
CAKE = {"question": "Which cake do you want?", "header": "Cake", "options": OPTIONS}


def is_user(request):
    return "<facts>" in request.text


def as_user(request):
    latest = request.text.rpartition("<latest>\n")[2].partition("</latest>")[0]
    reply = "Lemon." if "Which cake" in latest else "Ada." if "Who is" in latest else ""
    answer = {"message": "question" if reply else "finished", "reply": reply}
    return Reply(answer) if request.schema else Say(json.dumps(answer))


def play(author, *replies, user=as_user):
    """The agent gives these replies in turn, and then repeats what it was told."""

    def script(request):
        if is_user(request):
            return user(request)
        if request.step < len(replies):
            return replies[request.step]
        told = re.findall(r"\b(?:Ada|Lemon)\b", " ".join([request.prompt, *request.tool_results]))
        return Say(f"The card says: {' '.join(told)}")

    author.model.script = script


def conversation(author, trial):
    events = author.show(trial)["events"]
    return [(event["role"], event["text"]) for event in events if event["type"] == "message"]


def test_the_user_answers_what_is_asked_and_the_agent_sees_nothing_else(author):
    author.skill([CASE | NAMES_ADA | {"follow_ups": ["Sign it"]}])
    play(author, Shell("env; grep -rs lemon ~ /tmp /workspace"), Say("Who is the guest?"))

    ran = author.run()

    [trial] = ran.trials("card")
    assert conversation(author, trial) == [
        ("user", "Write a card"),
        ("assistant", "Who is the guest?"),
        ("user", "Ada."),
        ("assistant", "The card says: Ada"),
        ("user", "Sign it"),
        ("assistant", "The card says: Ada"),
    ]
    assert not any("is lemon" in r.text for r in ran.requests if not is_user(r))
    shown = author.cli("show", trial["id"]).stdout
    assert "user  Ada.\n" in shown
    assert "simulated user: claude-haiku-5-5; replied" in shown
    assert author.run().requests == []


def test_the_user_cannot_tell_the_arms_apart(author):
    author.skill([CASE | NAMES_ADA | {"invoke_skill": True}])
    announced = "I'm using the `greeter` skill to write this. Who is the guest?"

    def script(request):
        if is_user(request):
            return as_user(request)
        if request.offers("greeter") and request.step < 2:
            return [LoadSkill("greeter"), Say(announced)][request.step]
        return Say("Ada" if "Ada" in request.prompt else "Who is the guest?")

    author.model.script = script

    asked = [request.text for request in author.run().requests if is_user(request)]

    assert (len(asked), len(set(asked))) == (4, 2)


def test_the_judge_has_the_whole_conversation_and_not_the_facts(author):
    author.skill([CASE | {"expectations": ["It asks first"]}])
    play(author, Say("Who is the guest?"))
    agent, verdict = author.model.script, Reply({"evidence": "it did", "passed": True})
    author.model.script = lambda request: verdict if "<record>" in request.text else agent(request)

    [judged] = {request.text for request in author.run().requests if "<record>" in request.text}

    assert "<step>said: Who is the guest?</step>\n<step>the user replied: Ada.</step>" in judged
    assert "lemon" not in judged


def test_the_user_stops_at_max_replies_and_a_check_counts_the_questions(author):
    limits = [{"no_questions": {"at_most": most}} for most in (4, 3)]
    author.skill([CASE | {"user": {"knows": KNOWS, "max_replies": 2}, "checks": limits}])
    by_tool = CallTool("ask_user", {"question": "Which cake?"})
    play(author, by_tool, Say("Who is it for? Who is it from?"), Say("Who is your guest?"))

    [trial] = author.run().trials("card")

    assert conversation(author, trial)[-1] == ("assistant", "Who is your guest?")
    assert [(grade["passed"], grade["evidence"]) for grade in author.show(trial)["grades"]] == [
        (True, "asked 4 questions"),
        (False, "asked 4 questions"),
    ]


@pytest.mark.parametrize(
    ("user", "remedy"),
    [
        (None, "give the case a `user`"),
        ({"knows": KNOWS, "max_replies": 1}, "raise the user's `max_replies`"),
    ],
)
def test_a_task_that_ends_on_a_question_is_diagnosed_as_that(author, user, remedy):
    author.skill([CASE | NAMES_ADA | {"user": user}])
    play(author, LoadSkill("greeter"), *[Say("Who is the guest?")] * 2)
    said = f'ended by asking "Who is the guest?": {remedy}'

    printed = " ".join(author.cli("run").stdout.split())

    assert said in printed
    assert "look at the body" not in printed
    [found] = json.loads(author.cli("diagnose", "--json").stdout)["evaluations"][0]["diagnoses"]
    assert (found["bucket"], found["evidence"]) == ("eval", f"The agent {said}.")


def test_what_the_user_said_is_not_the_agents_doing(author):
    author.skill([CASE | {"checks": [{"trace_matches": "Lemon"}]}])
    play(author, CallTool("ask_user", {"question": "Which cake?"}), Say("Done."))

    assert author.run().trials("card")[0]["outcome"] == "fail"


def test_only_a_case_with_a_user_is_offered_the_question_tool(author):
    author.skill([CASE | ONE_ARM, {"prompt": "Sing"} | ONE_ARM])
    play(author)

    offered = {request.prompt: "ask_user" in request.tools for request in author.run().launches}

    assert offered == {"Write a card": True, "Sing": False}


def test_a_trigger_may_load_after_the_users_reply(author):
    author.skill([CASE | {"should_trigger": True}])
    play(author, Say("Who is the guest?"), LoadSkill("greeter"))

    assert author.run().trials("card")[0]["loaded"]


def test_the_users_cost_and_time_are_not_the_agents(author):
    prices = {"claude-sonnet-5-6": 1, "claude-haiku-5-5": 1000}
    author.configure(
        targets=["api"],
        runs=1,
        jobs=1,
        prices={model: {"input": price, "output": price} for model, price in prices.items()},
    )
    author.skill([CASE | NAMES_ADA | {"timeout": 2}])
    play(author, Say("Who is the guest?"), user=lambda request: time.sleep(1.2) or as_user(request))

    ran = author.run("--max-cost", 1)

    [trial], [control] = ran.trials("card"), ran.trials("card", "without_skill")
    assert (trial["outcome"], control["id"]) == ("pass", None)
    assert ran.evaluation["seconds"]["with_skill"] < 2
    assert ran.evaluation["cost"]["with_skill"] == pytest.approx(2 * 0.00105)
    assert ran.json["cost"]["spent"] == pytest.approx(2 * 0.00105 + 2 * 1.05, abs=1e-3)


def test_the_time_limit_still_holds_after_a_reply(author):
    author.skill([CASE | ONE_ARM | {"timeout": 1.5}])
    play(author, Say("Who is the guest?"), Shell("sleep 60"))

    assert author.run().trials("card")[0]["limit"] == "time"


@pytest.mark.parametrize("failure", [Fail(404, "no such model"), Refuse(), Say("Gladly!")])
def test_a_failure_of_the_user_is_an_error_and_pays_for_no_second_agent(
    author, monkeypatch, failure
):
    monkeypatch.setattr("skill_evals.trials.user.RETRY_SECONDS", (0,))
    author.skill([CASE | ONE_ARM])
    play(author, Say("Who is the guest?"), user=lambda request: failure)

    ran = author.run()

    [trial] = ran.trials("card")
    assert (trial["outcome"], trial["score"]) == ("error", None)
    assert "the simulated user (api:claude-haiku-5-5) failed" in trial["error"]
    assert sum(not is_user(request) for request in ran.requests) == 1


def test_a_harness_with_one_slot_can_play_both_parts(author, monkeypatch):
    monkeypatch.setattr(ApiHarness, "max_jobs", 1)
    author.skill([CASE | NAMES_ADA])
    play(author, Say("Who is the guest?"))

    trials = author.run("--max-cost", 0.11).evaluation["cases"][0]["trials"]

    assert [trial["outcome"] for trial in trials] == ["pass", "pass"]


def test_writing_the_same_facts_as_a_block_reruns_nothing(author):
    author.skill([CASE | ONE_ARM])
    play(author)
    author.run()
    author.skill([CASE | ONE_ARM | {"user": {"knows": f"{KNOWS}\n"}}])
    assert not author.reasons()


def test_another_user_runs_both_arms_again(author):
    author.skill([CASE | NAMES_ADA])
    play(author)
    author.run()

    for user in ({"knows": KNOWS, "model": "api:opus"}, {"knows": "The guest is Bo."}):
        author.skill([CASE | NAMES_ADA | {"user": user}])
        assert author.reasons() == {"the user changed"}


def test_a_new_model_behind_the_users_name_starts_a_new_sample(author):
    author.skill([CASE | NAMES_ADA])
    play(author)
    author.run()
    author.model.judges_as = "claude-haiku-6"
    author.skill(description="Asks first.")

    ran = author.run()

    assert sum(not request.offers("greeter") for request in ran.launches) == 1


def test_a_secret_that_the_user_gives_is_kept_from_its_model_and_is_no_leak(author, monkeypatch):
    monkeypatch.setenv("TOKEN", token := "tok-5f1c9a7e2b4d6083")
    user = {"knows": f"The token is {token}"}
    author.skill([CASE | {"user": user, "secrets": ["TOKEN"], "checks": ["no_leaks"]}])
    reply = Reply({"message": "finished", "reply": "[secret:TOKEN]"})
    play(author, CallTool("ask_user", {"question": "Which token?"}), user=lambda request: reply)

    ran = author.run()

    assert {is_user(request) for request in ran.requests if token in request.text} == {False}
    assert ran.trials("card")[0]["outcome"] == "pass"


def test_a_harness_that_cannot_have_a_user_says_so_before_anything_is_spent(author, monkeypatch):
    monkeypatch.setattr(ApiHarness, "takes_user", False)
    author.skill([CASE | NAMES_ADA])

    ran = author.run()

    assert "case card: api cannot talk to a simulated user" in ran.stderr
    assert (ran.exit_code, ran.requests) == (2, [])


@pytest.mark.parametrize(
    ("name", "call"),
    [
        (
            "claude",
            CallTool(
                "AskUserQuestion", {"questions": [q | {"multiSelect": False} for q in (WHO, CAKE)]}
            ),
        ),
        (
            "codex",
            CallTool(
                "request_user_input", {"questions": [q | {"id": q["header"]} for q in (WHO, CAKE)]}
            ),
        ),
        (
            "codex",
            CallTool(
                "request_user_input_async",
                {"questions": [{"title": q["question"]} for q in (WHO, CAKE)]},
            ),
        ),
    ],
)
@pytest.mark.needs("bwrap")
def test_the_user_answers_a_programs_question_tool_and_then_its_prose(author, name, call):
    author.skill([CASE | ONE_ARM])
    play(author, call, Say("Who is it from?"))

    [trial] = author.run("--target", TARGETS[name]).trials("card")

    assert trial["error"] is None
    [result] = [event for event in author.show(trial)["events"] if event["type"] == "toolresult"]
    assert re.findall("Ada|Lemon", result["output"]) == ["Ada", "Lemon"]
    assert conversation(author, trial)[-2:] == [
        ("user", "Ada."),
        ("assistant", "The card says: Ada Ada Lemon"),
    ]


@pytest.mark.needs("bwrap")
def test_a_question_that_cannot_reach_the_user_is_an_error(author):
    no_hooks = {"path": ".claude/settings.json", "content": '{"disableAllHooks": true}'}
    author.skill([CASE | ONE_ARM | {"files": [no_hooks]}])
    play(author, CallTool("AskUserQuestion", {"questions": [WHO | {"multiSelect": False}]}))

    [trial] = author.run("--target", "claude").trials("card")

    assert "hooks are turned off" in trial["error"]


@pytest.mark.needs("bwrap", "pi")
def test_the_user_answers_a_harness_that_has_no_question_tool(author, monkeypatch):
    log_in_everywhere(author.model, monkeypatch)
    author.skill([CASE | ONE_ARM | {"user": {"knows": KNOWS, "model": "api"}}])
    play(author, Say("Who is the guest?"))

    [trial] = author.run("--target", TARGETS["pi"]).trials("card")

    assert conversation(author, trial)[-1] == ("assistant", "The card says: Ada")


def test_a_case_turns_off_the_default_user(author):
    cases = [CASE | ONE_ARM | {"user": False}]
    skill = author.skill()
    author.write(skill / "EVAL.yaml", json.dumps({"defaults": {"user": KNOWS}, "cases": cases}))
    play(author, Say("Who is the guest?"))

    ran = author.run()

    assert ran.launches and not any(map(is_user, ran.requests))


@pytest.mark.parametrize(
    ("reply", "then", "outcome"),
    [
        ("Yes, that looks right.", [Say("Great, glad to help.")], "pass"),
        ("Yes, but it is for Bo.", [Say("Okay: Ahoy Bo")], "fail"),
        ("Yes.", [Shell("false"), Say("Okay, that did not work.")], "fail"),
    ],
)
def test_what_the_user_approved_is_still_the_answer_after_a_sign_off(author, reply, then, outcome):
    author.skill([CASE | NAMES_ADA | {"user": {"knows": KNOWS, "max_replies": 1}}])
    approves = Reply({"message": "question", "reply": reply})
    play(author, Say("Ahoy Ada. Does that look right?"), *then, user=lambda _: approves)
    assert author.run().trials("card")[0]["outcome"] == outcome


def test_an_answer_is_passed_on_though_the_user_calls_the_question_finished(author):
    author.skill([CASE | NAMES_ADA])
    confused = Reply({"message": "finished", "reply": "Ada."})
    play(author, Say("Who is the guest?"), user=lambda _: confused)
    [trial] = author.run().trials("card")
    assert conversation(author, trial)[2:] == [
        ("user", "Ada."),
        ("assistant", "The card says: Ada"),
    ]
