"""Nights of the watch, against a scripted model that is upgraded in between."""

import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from skill_evals.features.watch import night as due
from skill_evals.features.watch.night import probe
from skill_evals.harnesses.api import wording
from skill_evals.runner.bench import Bench
from skill_evals.runner.runner import Runner
from skill_evals.settings import open_project
from skill_evals_tests.author import BODY, TASK, greeter
from skill_evals_tests.scripted import Fail, LoadSkill, Say

BOB = {**TASK, "name": "<!channel>", "prompt": "Greet Bob"}


def forgets_bob(request):
    return Say("Hello") if "Bob" in request.prompt else greeter(request)


def upgrade(author, name, script=greeter):
    author.model.answers_as, author.model.script = name, script


def night(author, *arguments):
    """`skill-evals nightly`: its exit status, what it found, and the trials that it started."""
    seen = len(author.model.requests)
    result = author.cli("nightly", "--json", *arguments)
    found = json.loads(result.stdout)["evaluations"]
    return result.exit_code, found, sum(r.step == 0 for r in author.model.requests[seen:])


@pytest.fixture
def webhook(monkeypatch):
    """The messages posted. While `down` is set, each is refused."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.texts += [] if server.down else [body["text"]]
            self.send_response(503 if server.down else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts, server.down = [], False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SKILL_EVALS_WEBHOOK", f"http://127.0.0.1:{server.server_port}/T0-key")
        yield server
        server.shutdown()


def test_three_nights(author, webhook):
    # The scripted agent takes a turn more with the skill, so the skill saves nothing.
    author.configure(targets=["api"], runs=3)
    author.skill([TASK, BOB])
    assert author.run().evaluation["verdict"] == "helps"
    assert night(author)[::2] == (0, 1)

    upgrade(author, "second", forgets_bob)
    status, [found], trials = night(author)
    assert (status, found["cases"]) == (1, [{"id": "<!channel>", "before": 1, "after": 0}])
    assert trials >= 1 + 12 + 10
    assert night(author)[::2] == (1, 1)
    [alarm] = webhook.texts
    assert "&lt;!channel&gt; 100% to 0%" in alarm

    upgrade(author, "third", lambda r: greeter(r) if r.offers("greeter") else Say("Ahoy"))
    status, [found], _ = night(author)
    assert (status, found["finding"], len(webhook.texts)) == (0, "caught_up", 1)


def test_a_model_that_changes_while_a_fall_is_confirmed_raises_no_alarm(author):
    author.skill([TASK])
    night(author)
    seen = len(author.model.requests)

    def fails_until_upgraded_again(request):
        if sum(r.step == 0 for r in author.model.requests[seen:]) > 1 + 6:
            author.model.answers_as = "third"
        return Say("Hello")

    upgrade(author, "second", fails_until_upgraded_again)
    status, [found], _ = night(author)
    assert (status, found["measured"], "another model" in found["note"]) == (3, False, True)
    upgrade(author, "third")
    status, [found], _ = night(author)
    assert (status, found["finding"]) == (0, "unchanged")


def test_the_watch_compares_first_rounds_and_records_the_last(author):
    author.configure(targets=["api"], runs="auto")
    author.skill([TASK])
    for launched in (1 + 12, 1):
        _, [found], trials = night(author)
        assert (found["finding"], trials) == ("unchanged", launched)
        assert author.sql("select verdict, runs from verdicts") == [{"verdict": "helps", "runs": 6}]


def test_a_regression_stays_until_it_is_accepted(author, webhook):
    author.skill([TASK])
    assert night(author)[::2] == (0, 1 + 6)

    def loops(request):
        return LoadSkill("greeter") if request.offers("greeter") else Say("Hello")

    author.configure(targets=["api"], runs=1, max_turns=2)
    upgrade(author, "second", loops)
    webhook.down = True
    first = author.cli("nightly")
    assert first.exit_code == 1
    assert "regressed (ada 100% to 0%)" in first.stdout
    assert "the webhook answered 503" in first.stderr
    assert "T0-key" not in first.output

    webhook.down = False
    author.model.script = lambda request: Fail(401)
    status, [found], _ = night(author)
    assert (status, found["finding"], found["measured"]) == (1, "regressed", False)
    assert len(webhook.texts) == 1

    author.model.script = loops
    assert "regressed" in author.cli("accept").stdout
    assert author.cli("accept", "greter").exit_code == 2
    assert author.cli("accept", "greeter").exit_code == 0
    assert night(author)[::2] == (0, 1)


def test_a_cap_defers_the_alarm_and_an_edit_fixes_it(author):
    author.skill([TASK])
    night(author)
    upgrade(author, "second", lambda r: Say("Ahoy") if "Shout" in r.text else upgraded(r))

    def upgraded(request):
        reply = greeter(request)
        return Say("Hello") if isinstance(reply, Say) else reply

    status, [found], trials = night(author, "--max-trials", 7 + 9)
    assert (status, found["finding"], trials) == (3, "suspected", 9)
    status, [found], trials = night(author)
    assert (status, found["finding"], trials) == (1, "regressed", 1 + 10 - 2)

    author.skill(body=f"{BODY} Shout.")
    status, [found], trials = night(author)
    assert (status, found["finding"], trials) == (0, "unchanged", 1 + 3 + 10)


def test_bad_luck_raises_no_alarm(author):
    author.skill([TASK])
    night(author)
    luck = iter(["Hello"] * 3)

    def unlucky(request):
        reply = greeter(request)
        return Say(next(luck, "Ahoy")) if reply == Say("Ahoy there") else reply

    upgrade(author, "second", unlucky)
    status, [found], trials = night(author)
    assert (status, found["finding"], trials) == (0, "unchanged", 1 + 6 + 10)


def test_a_case_that_starts_to_pass_has_improved(author):
    upgrade(author, "first", forgets_bob)
    author.skill([BOB])
    night(author)
    upgrade(author, "second")
    status, [found], _ = night(author)
    assert (status, found["finding"]) == (0, "improved")
    upgrade(author, "third", forgets_bob)
    assert night(author)[0] == 1


def test_a_new_harness_is_rerun_at_most_weekly_and_old_trials_always(author, monkeypatch):
    author.skill([TASK])
    night(author)
    monkeypatch.setattr(wording, "VERSION", "next")
    assert night(author)[::2] == (0, 1 + 6)
    monkeypatch.setattr(wording, "VERSION", "the one after")
    _, [found], trials = night(author)
    assert (trials, "due on" in found["note"]) == (1, True)
    monkeypatch.setattr(due, "HARNESS_PAUSE", timedelta())
    assert night(author)[::2] == (0, 1 + 6)

    author.configure(targets=["api"], runs=1, watch={"max_age_days": 1e-9})
    _, [found], trials = night(author)
    assert (trials, "days old" in found["run_because"]) == (1 + 6, True)
    assert author.run().launches == []


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("target", ["claude", "codex:asked"])
def test_a_real_harness_is_probed_with_one_request(author, target):
    upgrade(author, "second")
    with Bench(open_project(author.root)) as bench:
        found = probe(Runner(bench), target)
    assert (found.error, found.model, len(author.model.requests)) == ("", "second", 1)


def test_a_night_after_one_case_was_renewed_runs_only_its_probe(author):
    author.configure(targets=["api"], runs=3)
    author.skill([TASK, BOB])
    author.run()
    author.run("--fresh", "--case", "ada")
    status, [found], trials = night(author)
    assert (status, found["finding"], trials) == (0, "unchanged", 1)
    assert author.run().requests == []
