"""One agent runs wild beside one that behaves."""

import pytest

from skill_evals.sandbox import scratch
from skill_evals.trials import driver, watch
from skill_evals_tests.author import TASK, greeter
from skill_evals_tests.scripted import Say, Shell, steps

pytestmark = pytest.mark.needs("bwrap")

WILD = {"name": "wild", "prompt": "Run wild", "checks": [{"verify": "test -f done"}]}


def beside_a_good_agent(author, *replies):
    wild = steps(*replies)
    author.model.script = lambda r: wild(r) if "Run wild" in r.prompt else greeter(r)
    author.skill([WILD, TASK])
    ran = author.run()
    assert ran.trials("ada")[0]["outcome"] == "pass"
    return ran


def slowly(command):
    """Without end as far as a lowered limit can tell, and harmless if the limit fails."""
    return Shell(f"touch done; for i in $(seq 600); do {command}; sleep 0.05; done")


@pytest.mark.parametrize("place", [".", "~", "/tmp"])
def test_an_agent_that_writes_without_end_is_stopped_and_fails(author, monkeypatch, place):
    monkeypatch.setattr(watch, "MOST_BYTES", 1 << 20)
    writing = slowly(f"head -c 200000 /dev/urandom >> {place}/heap")
    ran = beside_a_good_agent(author, writing, Say("Done"))
    [trial] = ran.trials("wild")
    assert (trial["limit"], trial["score"]) == ("output", 0)
    assert "the agent wrote over" in trial["damage"][0]
    assert not any(request.step and "Run wild" in request.prompt for request in ran.requests)
    assert not author.run().requests


def test_an_agent_that_makes_files_without_end_is_stopped(author, monkeypatch):
    monkeypatch.setattr(watch, "MOST_FILES", 50)
    ran = beside_a_good_agent(author, slowly("touch ~/$i-{1..20}"), Say("Done"))
    assert ran.trials("wild")[0]["limit"] == "output"


def test_an_agent_that_prints_without_end_is_stopped_and_fails(author, monkeypatch):
    monkeypatch.setattr(driver, "MOST_OUTPUT", 100_000)
    ran = beside_a_good_agent(author, Shell("yes | head -c 20000000"))
    [trial] = ran.trials("wild")
    assert (trial["limit"], trial["score"]) == ("output", 0)
    assert "used up its output" in author.cli("run").stdout


@pytest.mark.parametrize(
    ("command", "reported"),
    [
        ("mkfifo pipe", "pipe was not kept: it is a pipe"),
        ("ln -s loop loop; ln -s / root; ln -s /dev/zero zero; ln -s .. up", None),
        ("mkdir shut; touch shut/in $'\\xff\\n'; chmod 0 shut/in shut done", None),
        ("mkdir -p $(printf 'a/%.0s' {1..1500})", "over 100 folders deep"),
        ("n=$(printf 'n%.0s' {1..250}); for i in {1..20}; do mkdir $n; cd $n; done", "too long"),
    ],
    ids=["pipe", "links", "unreadable", "deep", "long"],
)
def test_odd_things_in_a_workspace_leave_the_rest_graded(author, command, reported):
    ran = beside_a_good_agent(author, Shell(f"touch done; {command}"), Say("Done"))
    [trial] = ran.trials("wild")
    assert trial["outcome"] == "pass"
    assert reported in trial["damage"][0] if reported else not trial["damage"]
    assert not any(box for folder in scratch._reapers for box in folder.iterdir())


def test_a_full_disk_under_the_workspace_is_not_held_against_the_agent(author, monkeypatch):
    author.configure(targets=["api"], runs=1, retries=0)
    author.skill([TASK])
    with monkeypatch.context() as patch:
        patch.setattr(watch, "LEAST_FREE", 1 << 70)
        [trial] = author.run().trials("ada")
    assert trial["outcome"] == "error" and "make room" in trial["error"]
    assert author.run().trials("ada")[0]["outcome"] == "pass"


def test_a_full_disk_under_a_verifying_command_leaves_it_undecided(author, monkeypatch):
    author.skill([TASK])
    author.run()
    author.skill([TASK | {"checks": [{"verify": "false"}]}])
    with monkeypatch.context() as patch:
        patch.setattr(watch, "LEAST_FREE", 1 << 70)
        assert not author.run().trials("ada")[0]["failed_checks"]
    ran = author.run()
    assert ran.trials("ada")[0]["failed_checks"] and not ran.launches
