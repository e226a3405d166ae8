"""`improve` mends what the diagnosis points to, and claims only what held-out cases show."""

import random
from collections import Counter
from datetime import UTC, datetime

from skill_evals.features.review.feedback import Feedback, Mark, save_feedback
from skill_evals.store.store import Store
from skill_evals.verdicts import history
from skill_evals_tests.author import BODY, DESCRIPTION
from skill_evals_tests.features.improve.crew import (
    MENDS_BODY,
    MENDS_DESCRIPTION,
    TASKS,
    TRIGGERS,
    VAGUE,
    WRONG,
    Crew,
    agent,
    improve,
)
from skill_evals_tests.scripted import Fail, Say


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def leave_notes(author, ran, note):
    cases = ran.evaluation["cases"]
    notes = {trial["id"]: note(case["id"]) for case in cases for trial in case["trials"]}
    save_feedback(Store(author.root / ".skill-evals"), Feedback(notes))


def test_a_bad_description_is_mended(author):
    author.model.script = Crew(MENDS_DESCRIPTION)
    folder = author.skill(TASKS + TRIGGERS, description=VAGUE)
    before = files(folder)
    ran = improve(author)

    assert (ran.exit_code, ran.json["finding"], ran.results) == (0, "gain", ["better"])
    assert ran.json["gain"]["estimate"] == 0.75
    assert ran.json["gain"]["low"] > 0
    assert f"-description: {VAGUE}\n+description: {DESCRIPTION}\n" in ran.json["diff"]
    assert [case["case"] for case in ran.json["confirmation"]] == ran.json["held_out"]
    assert "up to 48 trials" in ran.stderr
    assert files(folder) == before

    applied = improve(author, "--apply")
    assert applied.json["applied"]
    assert not applied.requests
    page = folder / "SKILL.md"
    assert files(folder) == before | {
        page: before[page].replace(VAGUE.encode(), DESCRIPTION.encode())
    }


def test_a_bad_body_is_mended_and_run_does_not_reuse_the_trials_that_chose_it(author):
    author.model.script = Crew(MENDS_BODY, fault="skill")
    folder = author.skill(TASKS + TRIGGERS, body=WRONG)
    author.run()
    ran = improve(author, "--apply")

    assert (ran.json["finding"], ran.json["gain"]["estimate"]) == ("gain", 1)
    assert ran.json["rounds"][0]["taken"] == ["Ahoy"]
    assert BODY in (folder / "SKILL.md").read_text()
    # Two shown tasks once, and two held-out tasks three times with each version. No trigger.
    assert len(ran.launches) == 2 + 12
    assert len(author.run().launches) == 4


def test_both_parts_are_mended_one_at_a_time(author):
    author.model.script = Crew(MENDS_DESCRIPTION, MENDS_BODY)
    author.skill(TASKS + TRIGGERS, description=VAGUE, body=WRONG)
    text = author.cli("improve", "--confirm-runs", 2).stdout
    assert "    gain    +75 points (95%: +" in text
    assert "1. description, kept: it scores better (25% to 50%)" in text
    assert "2. body, kept: it scores better (50% to 100%)" in text
    assert "your files are unchanged" in text


def test_noise_that_wins_on_the_shown_cases_is_no_gain(author):
    seen = Counter()

    def coin(request):
        if not isinstance(reply := agent(request), Say):
            return reply
        state = request.prompt, request.text.count("Mind the")
        seen[state] += 1
        return Say(random.Random(f"{state}{seen[state]}").choice(["Ahoy", "Hello"]))

    noise = [{"new": f"Mind the {thing}."} for thing in ("gulls", "tide", "fog", "nets", "rain")]
    author.model.script = Crew(*noise, agent=coin)
    folder = author.skill(TASKS, body=WRONG)
    before = files(folder)
    ran = improve(author, "--runs", 3, "--confirm-runs", 5, "--apply")

    assert "better" in ran.results
    assert ran.json["finding"] == "no_gain"
    assert ran.json["gain"]["low"] < 0 < ran.json["gain"]["high"]
    assert files(folder) == before


def test_it_stops_after_two_rounds_with_no_gain(author):
    author.model.script = Crew({"new": "Mind the gulls."}, {"old": "Not there", "new": "x"})
    author.skill(TASKS, body=WRONG)
    ran = improve(author)
    assert ran.results == ["not_kept", "invalid"]
    assert '"Mind the gulls.", was not kept' in ran.proposals[1].prompt
    assert (ran.json["finding"], ran.json["gain"], ran.json["diff"]) == ("unchanged", None, "")


def test_a_cut_that_only_held_out_cases_feel_is_kept_and_then_found_worse(author):
    author.model.script = Crew({"old": BODY, "new": ""}, {"new": ""})
    hopeless = [task | {"checks": [{"answer_contains": "Avast"}]} for task in TASKS]
    author.skill(hopeless, body=f"Be kind. {BODY}")
    held = improve(author).json["held_out"]
    folder = author.skill(
        [t if t["name"] in held else h for t, h in zip(TASKS, hopeless, strict=True)],
        body=f"Be kind. {BODY}",
    )
    ran = improve(author, "--apply")
    assert (ran.results[0], ran.json["finding"]) == ("shorter", "worse")
    assert BODY in (folder / "SKILL.md").read_text()


def test_a_description_that_loads_for_everything_is_not_kept(author):
    author.model.script = Crew({"new": "Always use this."})
    author.skill(TASKS + TRIGGERS, description=VAGUE)
    [one] = improve(author, "--rounds", 1).json["rounds"]
    assert one["after"] > one["before"]
    assert not one["kept"]
    assert "breaks the trigger" in one["why"]


def test_a_change_that_leaks_is_not_kept(author, monkeypatch):
    def leaky(request):
        return Say("Ahoy very-secret-value") if "word Ahoy" in request.text else agent(request)

    monkeypatch.setenv("HARBOUR_KEY", "very-secret-value")
    author.configure(targets=["api"], runs=1, secrets=["HARBOUR_KEY"])
    author.model.script = Crew(MENDS_BODY, agent=leaky)
    author.skill(TASKS, body=WRONG)
    [one] = improve(author, "--rounds", 1).json["rounds"]
    assert (one["after"], one["kept"]) == (1, False)
    assert "leaks a secret" in one["why"]


def test_with_too_few_cases_it_says_so_first_and_claims_nothing(author):
    author.model.script = Crew(MENDS_DESCRIPTION)
    folder = author.skill(TASKS[:3], description=VAGUE)
    before = files(folder)
    ran = improve(author, "--apply")
    assert files(folder) == before and not ran.json["applied"]
    assert "no gain can be claimed" in ran.stderr
    assert (ran.exit_code, ran.json["finding"], ran.json["gain"]) == (4, "too_few", None)
    assert DESCRIPTION in ran.json["diff"]


def test_a_description_that_the_model_never_saw_is_left_alone(author, monkeypatch):
    monkeypatch.setattr("skill_evals.runner.measuring._hid_description", lambda *_: True)
    author.model.script = Crew(MENDS_DESCRIPTION)
    author.skill(TASKS + TRIGGERS, description=VAGUE)
    ran = improve(author)
    assert (ran.json["finding"], ran.questions) == ("unchanged", [])
    assert ran.json["set_aside"]
    assert all("hid its description" in why for why in ran.json["set_aside"].values())


def test_the_proposer_gets_all_the_evidence_and_nothing_that_is_held_out(author):
    twins = [task | {"should_trigger": True} for task in TASKS]
    copies = [t | {"name": f"{t['name']}-2", "prompt": f"{t['prompt'].upper()}!"} for t in TASKS]
    author.model.script = Crew({"new": "Greets."}, {"new": "Mind the gulls."})
    author.skill(twins + copies, body=WRONG)
    everyone = " ".join(f"So did {task['prompt']}." for task in TASKS)
    leave_notes(author, author.run(), lambda case: f"Too stiff in {case}. {everyone}")
    ran = improve(author)

    held = {case.partition("-")[0] for case in ran.json["held_out"]}
    assert (len(held), len(ran.json["held_out"]), len(ran.proposals)) == (2, 6, 2)
    for question in ran.questions:
        assert not any(name in question.text.lower() for name in held)
    for evidence in ("It used another word.", "answered at once", 'contains "Ahoy"', "Too stiff"):
        assert evidence in ran.proposals[1].prompt


def test_one_case_s_answer_is_refused_until_a_reviewer_states_it_as_a_fact(author):
    def reader(request):
        reply = agent(request)
        return (
            Say("Pier 47" if "Pier 47" in request.text else "No idea.")
            if isinstance(reply, Say)
            else reply
        )

    author.model.script = Crew({"new": "We meet at Pier 47."}, agent=reader)
    author.skill([TASKS[0] | {"checks": [{"answer_contains": "Pier 47"}]}])
    refused = improve(author)
    assert refused.results == ["pasted", "pasted"]
    assert len(refused.launches) == 1

    leave_notes(author, author.run(), lambda _: "The crew has moved to Pier 47.")
    assert improve(author).results == ["better"]


def test_a_case_whose_check_is_blamed_is_left_alone_unless_checks_are_trusted(author):
    author.model.script = Crew(MENDS_BODY, fault="check")
    author.skill(TASKS, body=WRONG)
    ran = improve(author)
    assert not ran.proposals
    assert list(ran.json["set_aside"]) == ran.json["shown"]
    assert improve(author, "--trust-checks").json["finding"] == "gain"


def test_a_reviewer_s_mark_overrules_the_model_either_way(author):
    store = Store(author.root / ".skill-evals")
    author.skill(TASKS, body=WRONG)
    author.model.script = Crew(MENDS_BODY, fault="check")
    author.run()
    [result] = history.history(store)
    trials = [case.arm("with_skill")[0] for case in result.evaluation.measurement.cases]

    def mark(right):
        marks = (Mark(t.id, t.grades[0].check, False, right, datetime.now(UTC)) for t in trials)
        save_feedback(store, Feedback(marks=tuple(marks)))

    mark(right=False)
    assert not improve(author, "--trust-checks").proposals
    mark(right=True)
    assert improve(author, "--confirm-runs", 2).results == ["better"]


def test_caps_and_an_outage_cut_it_short_and_nothing_is_paid_for_twice(author):
    crew = author.model.script = Crew(MENDS_BODY)
    author.configure(targets=["api"], runs=1, retries=0)
    folder = author.skill(TASKS, body=WRONG)
    steps = [improve(author, "--max-trials", 2, "--max-cost", 0, "--apply")]
    author.model.script = lambda request: Fail(401) if request.schema else crew(request)
    steps.append(improve(author, "--apply"))
    author.model.script = crew
    steps.append(improve(author, "--max-cost", 0, "--trust-checks", "--apply"))
    steps += [improve(author, "--max-trials", cap, "--apply") for cap in (1, 6)]
    assert {(s.exit_code, s.json["finding"], s.json["gain"]) for s in steps} == {
        (3, "incomplete", None)
    }
    assert not steps[0].requests
    assert not steps[2].requests
    assert WRONG in (folder / "SKILL.md").read_text()

    steps.append(improve(author))
    assert steps[-1].json["finding"] == "gain"
    assert [len(step.launches) for step in steps] == [0, 2, 0, 1, 6, 7]
    assert sum(len(step.proposals) for step in steps) == 1


def test_the_report_shows_the_rewrite_with_the_model_s_words_as_text(author):
    markup = "<b id=x>\x1b[2J"
    author.model.script = Crew({"new": "Greets <b id=x> people.", "reason": markup})
    author.skill(TASKS, description=VAGUE)
    assert "\x1b" not in author.cli("improve", "--confirm-runs", 3).stdout
    author.cli("report")
    page = (author.root / ".skill-evals" / "report.html").read_text()
    assert "the held-out cases score higher" in page
    assert "+description: Greets &lt;b id=x&gt; people." in page
    assert "<b id=x>" not in page
