"""An edit reruns the cases that opened what it changed, and no others."""

import json
import shutil
import sys
from collections import Counter

import pytest
from inotify_simple import Event, INotify, flags

from benchmarks import reuse_simulation
from skill_evals.trials import opening
from skill_evals_tests.author import BODY, NEGATIVE, POSITIVE
from skill_evals_tests.scripted import CallTool, LoadSkill, ReadFile, Reply, Say, Shell, steps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what was opened")

OWN = ".agents/skills/greeter"
NAMES = ("ada", "bob", "cyd")


def task(name, **more):
    return {"name": name, "prompt": f"Greet {name}", "checks": [{"answer_contains": "Ahoy"}]} | more


def edit(author, path, text="Something longer than before."):
    author.write(f"skills/{path}", text)


def due(author, *arguments):
    """Why each case and arm must run, by `plan`."""
    plan = json.loads(author.cli("plan", "--json", *arguments).stdout)
    steps = (step for evaluation in plan["evaluations"] for step in evaluation["steps"])
    return {
        step["case"] + " (control)" * (step["arm"] == "without_skill"): step["reason"]
        for step in steps
        if step["action"] == "run"
    }


def launched(ran):
    return Counter(request.prompt.split()[-1] for request in ran.launches)


def follow(author, work):
    """With the skill, a case loads it, does its `work`, and says Ahoy unless that was broken."""

    def script(request):
        if not request.offers("greeter"):
            return Say("Hello")
        answer = Say("Hello" if "BROKEN" in request.text else "Ahoy")
        return steps(LoadSkill("greeter"), *work(request.prompt.split()[-1]), answer)(request)

    author.model.script = script


def reading(*names):
    return [ReadFile(f"{OWN}/references/{name}.md") for name in names]


@pytest.fixture
def crew(author):
    """Three tasks, each of which reads a reference file of its own."""
    author.skill([task(name) for name in NAMES])
    for name in (*NAMES, "spare"):
        edit(author, f"greeter/references/{name}.md", f"About {name}.")
    follow(author, reading)
    return author


def in_turns(author, turns):
    """A case opens spare.md in those of its trials, counted from 1, that `turns` gives it."""
    trials = Counter()
    follow(author, reading)
    usual = author.model.script
    author.configure(targets=["api"], runs=2, jobs=1)

    def script(request):
        name = request.prompt.split()[-1]
        trials[name] += request.step == 0 and request.offers("greeter")
        opens = request.step == 1 and trials[name] in turns.get(name, ())
        return reading("spare")[0] if opens else usual(request)

    author.model.script = script


def test_each_edit_of_a_chain_reruns_one_case_and_going_back_is_free(crew):
    first = crew.run()
    edit(crew, "greeter/references/ada.md", "BROKEN")
    assert due(crew) == {"ada": "opened references/ada.md"}
    second = crew.run()
    assert launched(second) == {"ada": 1}
    assert [second.trials(name)[0]["score"] for name in NAMES] == [0, 1, 1]
    assert second.trials("bob") == first.trials("bob")
    assert set(due(crew, "--runs", 2).values()) == {"more repeats"}

    edit(crew, "greeter/references/bob.md")
    assert launched(third := crew.run()) == {"bob": 1}
    assert crew.run().evaluation == third.evaluation
    edit(crew, "greeter/references/ada.md", "About ada.")
    assert [crew.run().trials(name) for name in NAMES[:2]] == [
        first.trials("ada"),
        third.trials("bob"),
    ]
    edit(crew, "greeter/references/ada.md", "BROKEN")
    edit(crew, "greeter/references/bob.md", "About bob.")
    assert crew.run().evaluation == second.evaluation
    edit(crew, "greeter/references/ada.md", "About ada.")
    assert crew.run().evaluation == first.evaluation
    assert len([r for r in crew.model.requests if r.step == 0]) == 8


def test_more_repeats_add_to_borrowed_ones_and_fresh_draws_all_anew(crew):
    crew.run()
    edit(crew, "greeter/references/spare.md")
    assert crew.run().requests == []
    assert set(due(crew, "--runs", 2).values()) == {"more repeats"}
    assert launched(crew.run("--runs", 2)) == dict.fromkeys(NAMES, 2)
    edit(crew, "greeter/references/spare.md", "Again.")
    assert launched(crew.run("--fresh")) == dict.fromkeys(NAMES, 2)


def test_an_added_or_removed_file_counts_where_it_was_listed_or_named(crew):
    work = {"ada": [CallTool("list_files", {"path": OWN})], "bob": reading("later"), "cyd": []}
    follow(crew, work.get)
    crew.run()
    edit(crew, "greeter/README.md")
    assert due(crew) == {"ada": "listed the folder of README.md"}
    (crew.root / "skills/greeter/README.md").unlink()
    edit(crew, "greeter/references/later.md")
    assert due(crew)["bob"] == "may have seen the name of references/later.md"
    (crew.root / "skills/greeter/references/later.md").unlink()
    (crew.root / "skills/greeter/references/spare.md").unlink()
    assert due(crew).keys() == {"ada"}
    edit(crew, "greeter/references/CLAUDE.md")
    assert due(crew).keys() == set(NAMES)


@pytest.mark.needs("bwrap")
def test_a_file_counts_however_it_was_reached(author):
    commands = {
        "copied": "cp $R/copied.md .",
        "linked": "ln $R/link$(echo ed).md h; cat h",
        "moved": "mv $R/mov$(echo ed).md m",
        "edited": "echo more >> $R/edit$(echo ed).md",
        "sized": "ls -l $R/sized.md",
        "tested": "test -s $R/tested.md",
        "found": "find $R/../found -size +1c",
    }
    author.skill([task(name) for name in commands])
    paths = {name: f"greeter/references/{name}.md" for name in commands}
    paths["found"] = "greeter/found/it.md"
    for path in paths.values():
        edit(author, path, "Short.")
    follow(author, lambda name: [Shell(f"R={OWN}/references; {commands[name]}")])
    author.run()
    for name, path in paths.items():
        edit(author, path)
        assert name in (found := due(author))
        assert not found[name].startswith("other cases")
        edit(author, path, "Short.")
    edit(author, paths["sized"], "Equal.")
    assert due(author) == {}


@pytest.mark.needs("bwrap")
def test_a_script_may_ask_about_a_file_whose_name_it_computes(author):
    author.skill([task("ada")])
    edit(author, "greeter/look.sh", 'for n in lo gl; do test -s "$1/${n}cal.txt"; done')
    follow(author, lambda _: [Shell(f"sh {OWN}/look.sh {OWN}")])
    author.run()
    edit(author, "greeter/README.md")
    assert due(author) == {}
    edit(author, "greeter/local.txt", "")
    assert launched(author.run()) == {"ada": 1}
    edit(author, "greeter/local.txt")
    assert due(author) == {"ada": "used a script that may look for local.txt"}


def test_a_siblings_body_counts_only_where_it_loaded_and_its_description_everywhere(crew):
    crew.configure(targets=["api"], runs=1, siblings=True)
    crew.skill([*map(task, NAMES), POSITIVE])
    crew.skill(name="other", description="Does other things.")
    follow(crew, lambda name: [LoadSkill("other")] * (name == "bob"))
    crew.run()
    crew.skill(name="other", description="Does other things.", body="Do them well.")
    assert due(crew) == {"bob": "opened other/SKILL.md"}
    crew.skill(name="other", description="Does everything.")
    assert len(due(crew)) == 7


def guide(author, body):
    """A sibling that loads first for a greeting, and sends the agent on if its body says so."""

    def script(request):
        if "Greet " not in request.prompt:
            return Say("Sorted")
        onward = LoadSkill("greeter") if "Go on" in request.text else Say("Hello")
        return steps(LoadSkill("guide"), onward)(request)

    author.configure(targets=["api"], runs=2, siblings=True)
    author.skill([POSITIVE, NEGATIVE])
    author.skill(name="guide", description="Says which skill to use.", body=body)
    author.model.script = script


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_trigger_runs_again_when_a_sibling_that_sent_it_on_changes(
    author, monkeypatch, is_watched
):
    if not is_watched:
        monkeypatch.delitem(opening.START_UP, "api")
    guide(author, "Go on.")
    first = author.run()
    assert first.exit_code == 0
    author.skill(body="Its own body is never read.")
    assert due(author) == {}

    guide(author, "Stop.")
    assert due(author) == {"hello": "read guide/SKILL.md on the way"}
    ran = author.run()
    assert (ran.exit_code, launched(ran)) == (1, {"cook": 2})
    assert author.run().requests == []
    guide(author, "Go on.")
    assert author.run().evaluation == first.evaluation


def test_a_baseline_gets_its_own_trigger_once_a_trial_has_shown_what_it_reads(author):
    guide(author, "Go on.")
    author.run()
    guide(author, "Stop.")
    ran = author.run("--baseline", "previous", "--fresh")
    assert launched(ran) == {"cook": 4, "numbers": 2}
    [hello] = [one for one in ran.evaluation["baseline"]["cases"] if one["case"] == "hello"]
    assert (hello["before"], hello["after"]) == (1, 0)
    assert author.run("--baseline", "previous").requests == []


def test_cases_that_open_a_file_only_sometimes_bring_all_the_others_with_them(crew):
    in_turns(crew, {"ada": [1], "bob": [2]})
    crew.run()
    edit(crew, "greeter/references/spare.md")
    why = "other cases open references/spare.md, perhaps only sometimes"
    assert due(crew, "--case", "cyd") == {"cyd": why}
    assert launched(crew.run()) == dict.fromkeys(NAMES, 2)


def test_a_case_that_once_opened_a_file_cannot_settle_on_repeats_that_missed_it(crew):
    in_turns(crew, {"ada": [1]})
    crew.run()
    edit(crew, "greeter/references/spare.md")
    edit(crew, "greeter/references/bob.md")
    assert launched(crew.run()) == {"ada": 2, "bob": 2}
    edit(crew, "greeter/references/spare.md", "Once more.")
    assert due(crew) == {"ada": "has opened references/spare.md before"}


def test_the_gate_compares_and_repeats_only_the_case_that_the_change_reached(crew):
    crew.configure(targets=["api"], runs=3)
    assert crew.run().exit_code == 0
    edit(crew, "greeter/references/ada.md", "BROKEN")
    ran = crew.run("--baseline", "previous")
    assert ran.exit_code == 1
    assert launched(ran).keys() == {"ada"}

    edit(crew, "greeter/references/ada.md", "About ada.")
    edit(crew, "greeter/README.md")
    ran = crew.run("--baseline", "previous", "--runs", 4)
    assert ran.exit_code == 0
    assert launched(ran)["bob"] == 2  # one more in each arm, and none for the baseline


def test_a_later_repeat_that_opens_the_change_is_compared_with_the_baseline(crew):
    in_turns(crew, {"ada": range(3, 100)})
    assert crew.run().exit_code == 0
    edit(crew, "greeter/references/spare.md", "BROKEN")
    ran = crew.run("--baseline", "previous", "--runs", 6)
    assert launched(ran) == {"ada": 12, "bob": 8, "cyd": 8}
    assert ran.exit_code == 1


def test_a_harmless_edit_does_not_shed_a_sample_that_failed(crew):
    crew.configure(targets=["api"], runs=3)
    working, crew.model.script = crew.model.script, steps(Say("Hello"))
    failed = crew.run()
    crew.model.script = working
    again = crew.run("--fresh")
    assert failed.exit_code != 0
    edit(crew, "greeter/README.md")
    ran = crew.run()
    assert ran.requests == []
    assert (ran.exit_code, ran.evaluation["samples"]) == (
        again.exit_code,
        again.evaluation["samples"],
    )


def test_another_machine_borrows_the_same_and_prune_keeps_it(crew, monkeypatch):
    monkeypatch.setenv("SKILL_EVALS_STORE", str(shared := crew.root.parent / "shared"))
    shared.mkdir()
    crew.run()
    edit(crew, "greeter/references/ada.md")
    here = crew.run()
    assert "raw output" in crew.cli("prune", "--older-than", 0).stdout
    clone = shutil.copytree(crew.root, crew.root.parent / "clone")
    shutil.rmtree(clone / ".skill-evals")
    monkeypatch.chdir(clone)
    crew.root = clone
    assert crew.run().evaluation == here.evaluation
    crew.skill([task(name, checks=[{"file_absent": "x"}]) for name in NAMES])
    assert crew.run().requests == []


def test_a_borrowed_trial_that_must_run_again_is_not_filed_under_its_lender(crew):
    crew.run()
    edit(crew, "greeter/references/spare.md", "BROKEN")
    lent = crew.run().trials("ada")[0]["id"]
    (crew.root / f".skill-evals/store/trials/{lent[:2]}/{lent}.json").unlink()
    follow(crew, lambda name: reading("spare"))
    assert crew.run().trials("ada")[0]["score"] == 0
    edit(crew, "greeter/references/spare.md", "About spare.")
    assert crew.run().trials("ada")[0]["score"] == 1


def test_a_check_runs_todays_script_on_a_borrowed_trial_and_the_judge_is_not_asked_again(crew):
    checks = [{"verify": "sh scripts/check.sh"}, {"judge": "It greets"}]
    crew.skill([task("ada", checks=checks)])
    edit(crew, "greeter/scripts/check.sh", "exit 0")
    agent = crew.model.script
    crew.model.script = lambda r: (
        Reply({"evidence": "so", "passed": True}) if r.schema else agent(r)
    )
    assert crew.run().trials("ada")[0]["score"] == 1
    edit(crew, "greeter/scripts/check.sh", "exit 1 # stricter")
    ran = crew.run()
    assert (ran.requests, ran.trials("ada")[0]["score"]) == ([], 0.5)


@pytest.mark.parametrize("fault", ["no watches", "overflow"])
def test_where_the_kernel_cannot_say_everything_counts_as_opened(crew, monkeypatch, fault):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    def overflow(self, timeout):
        return [Event(-1, flags.Q_OVERFLOW, 0, "")]

    monkeypatch.setattr(
        INotify, *{"overflow": ("read", overflow)}.get(fault, ("add_watch", refuse))
    )
    assert crew.run().json["trials"]["errors"] == 0
    edit(crew, "greeter/references/spare.md")
    assert due(crew) == dict.fromkeys(NAMES, "the skill changed")


def test_the_interval_holds_where_an_edit_breaks_a_file_that_is_opened_only_sometimes():
    assert reuse_simulation.coverage(10, 3, [0.2] * 10, 600) >= 0.93
    assert reuse_simulation.coverage(30, 3, [0.3] * 30, 300) >= 0.93
    assert reuse_simulation.coverage(30, 3, [0.3] * 30, 300, reuse_simulation.those_hit) < 0.85


WAYS = ("tool", "grep", "script", "agent", "hook", "link")


def lay_out(author, target):
    """One task with no control, whose prompt is followed by another."""
    author.configure(targets=[target], runs=1, siblings=True)
    case = task("ada", checks=[{"skill_used": "greeter"}], follow_ups=["Thanks"])
    author.skill([case])
    author.skill(name="other", description="Does other things.")
    for way in (*WAYS, "unopened"):
        edit(author, f"greeter/{way}/notes.md", f"Text of {way}.")
    edit(author, "greeter/scripts/read.sh", 'cat "$(dirname "$0")/../script/no"tes.md')


def by_commands(folder):
    link = f"ln -s {folder}/link l && cat l/no''tes.md"
    return Shell(f"grep -r Text {folder}/grep; sh {folder}/scripts/read.sh; {link}")


def assert_reruns(author, ways):
    for way in (*WAYS, "unopened"):
        assert (f"Text of {way}." in "".join(r.text for r in author.model.requests)) == (
            way in ways
        )
        edit(author, f"greeter/{way}/notes.md", f"Test of {way}.")
        assert due(author) == ({"ada": f"opened {way}/notes.md"} if way in ways else {})
        edit(author, f"greeter/{way}/notes.md", f"Text of {way}.")


def assert_start_up_is_excused(author):
    edit(author, "greeter/README.md")
    author.skill(name="other", description="Does other things.", body="Do them well.")
    assert author.run().requests == []
    author.skill(body=f"{BODY} Be brief.")
    assert due(author) == {"ada": "the skill changed"}


@pytest.mark.needs("bwrap")
def test_claude_code_reruns_for_a_file_opened_in_any_way(author):
    lay_out(author, "claude")
    folder = "/home/agent/plugins/crew/skills/greeter"
    hook = {"type": "command", "command": 'cat "$CLAUDE_PLUGIN_ROOT"/skills/greeter/hook/notes.md'}
    author.write(".claude-plugin/plugin.json", '{"name": "crew"}')
    author.write("hooks/hooks.json", json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}))
    author.write(
        "agents/mate.md", "---\nname: mate\ndescription: Helps.\nskills: [other]\n---\nGo."
    )
    helper = CallTool("Agent", {"description": "d", "prompt": "Look", "subagent_type": "crew:mate"})
    own = [LoadSkill("greeter"), ReadFile(f"{folder}/tool/notes.md"), by_commands(folder), helper]
    main, sub = steps(*own, Say("Ahoy")), steps(ReadFile(f"{folder}/agent/notes.md"), Say("Seen"))
    author.model.script = lambda r: (sub if r.prompt.startswith("Look") else main)(r)
    author.run()
    assert_reruns(author, WAYS)
    author.skill(name="other", description="Does other things.", body="Preloaded.")
    assert due(author) == {"ada": "opened other/SKILL.md"}


@pytest.mark.needs("bwrap")
def test_codex_reruns_for_a_file_opened_in_any_way(author):
    """It runs no plugin's hooks."""
    lay_out(author, "codex")
    spawn = CallTool("spawn_agent", {"task_name": "a", "message": "Look", "fork_turns": "none"})
    own = [LoadSkill("greeter"), ReadFile(f"{OWN}/tool/notes.md"), by_commands(OWN), spawn]
    main = steps(*own, CallTool("wait_agent", {}), Say("Ahoy"))
    sub = steps(ReadFile(f"{OWN}/agent/notes.md"), Say("Seen"))
    author.model.script = lambda r: (sub if "x-openai-subagent" in r.headers else main)(r)
    author.run()
    assert_reruns(author, set(WAYS) - {"hook"})


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(("target", "plugin"), [("claude", 0), ("claude", 1), ("codex", 0)])
def test_what_a_harness_reads_at_each_start_does_not_count(author, target, plugin):
    lay_out(author, target)
    if plugin:
        author.write(".claude-plugin/plugin.json", '{"name": "crew"}')
    author.model.script = steps(LoadSkill("greeter"), Shell("sleep 0.7"), Say("Ahoy"))
    author.run()
    assert_start_up_is_excused(author)
