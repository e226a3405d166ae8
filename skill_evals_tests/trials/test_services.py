"""A case's services, from EVAL.yaml through `run` to the result."""

import json
import re
import shutil
import socket
import sys
import threading
import time

import psutil
import pytest
import yaml

from skill_evals_tests.author import POSITIVE, TASK, greeter
from skill_evals_tests.sandbox.engine import IMAGE, running_engine
from skill_evals_tests.scripted import CallTool, Hang, LoadSkill, Reply, Say, Shell, steps
from skill_evals_tests.scripted.programs import TARGETS, log_in_everywhere

pytestmark = pytest.mark.needs("bwrap", "curl")

BOTH_PASS = {"with_skill": 1, "without_skill": 1}
TRACKER = {
    "routes": {
        "GET /tickets": {"json": ["first-ticket"]},
        "POST /tickets": [{"status": 503, "text": "busy"}, {"status": 201, "json": {"id": 7}}],
    }
}
GH = {"command": {"pr list *": "12  Fix the login", "pr merge *": {"exit_code": 4}}}
CRM = {"tools": {"lookup": {"replies": [{"when": {"id": 7}, "returns": {"plan": "gold"}}]}}}
BILLING = {"start": "python3 evals/billing.py", "ready": "/health"}
BILLING_SOURCE = """
import os, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from rates import CURRENCY

paid = []

class Billing(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/crash":
            print("the ledger is corrupt", file=sys.stderr)
            os._exit(3)
        if self.path == "/flood":
            self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
            while True:
                self.wfile.write(bytes(1 << 20))
        paid.extend([self.path[5:]] * self.path.startswith("/pay/"))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"paid {' '.join(paid)} {CURRENCY}".encode())

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Billing).serve_forever()
"""
# The image of the tests has no curl.
GET = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())'"


def with_services(author, *checks, more=(), **keys):
    case = TASK | {"checks": list(checks) or TASK["checks"]} | keys
    folder = author.skill([case, *more])
    author.write(folder / "evals/billing.py", BILLING_SOURCE)
    author.write(folder / "evals/rates.py", "CURRENCY = 'doubloons'")
    return folder


def reporting(*calls):
    """Makes the calls, then answers with all that they gave."""
    return lambda r: calls[r.step] if r.step < len(calls) else Say("\n".join(r.tool_results))


def said(*texts):
    return [{"answer_contains": text} for text in texts]


def called(name, matches="", **more):
    return {"service_called": {"name": name, "matches": matches, **more}}


def failed(ran):
    trials = [trial for case in ran.evaluation["cases"] for trial in case["trials"]]
    return [one["error"] or one["failed_checks"] for one in trials if one["outcome"] != "pass"]


def work_with_every_kind(author, *, tools):
    calls = [Shell(f"{GET} $TRACKER_URL/tickets; {GET} $BILLING_URL/pay/5; gh -R a/b pr list")]
    checks = [*said("first-ticket", "paid 2 5 doubloons", "Fix the login")]
    checks += [called("tracker", "GET /tickets"), called("gh", "pr list", at_most=1, at_least=1)]
    checks += [called("billing", "/pay/*", at_least=1, at_most=1)]
    services = {"tracker": TRACKER, "billing": BILLING, "gh": GH}
    if tools:
        services["crm"] = CRM
        calls.append(CallTool("mcp__crm__lookup", {"id": "7"}))
        checks += [*said("gold"), called("crm", 'lookup {"id": 7}')]
    with_services(author, *checks, services=services, setup=[f"{GET} $BILLING_URL/pay/2"])
    author.model.script = reporting(*calls)
    ran = author.run()
    assert not failed(ran), ran.requests[-1].tool_results
    assert ran.evaluation["score"] == BOTH_PASS


@pytest.mark.parametrize(
    ("target", "network"),
    [("claude", True), ("claude", False), ("codex", True), ("api", False)],
)
def test_routes_a_program_a_command_and_tools_answer_and_are_checked(author, target, network):
    if (target, network) == ("claude", False) and not shutil.which("socat"):
        pytest.skip("socat is not installed")
    author.configure(targets=[target], runs=1, network=network)
    work_with_every_kind(author, tools=target != "api")


@pytest.mark.parametrize(
    ("harness", "tool"),
    [
        pytest.param(name, tool, marks=pytest.mark.needs(name))
        for name, tool in (
            ("opencode", "crm_lookup"),
            ("gemini", "mcp_crm_lookup"),
            ("copilot", "crm-lookup"),
        )
    ],
)
def test_the_other_harnesses_have_services_too(author, monkeypatch, harness, tool):
    log_in_everywhere(author.model, monkeypatch)
    author.configure(targets=[TARGETS[harness]], runs=1)
    work = [Shell("curl -s $TRACKER_URL/tickets; gh pr list"), CallTool(tool, {"id": 7})]
    author.model.script = reporting(*work)
    checks = [*said("first-ticket", "Fix the login", "gold"), {"tool_called": "mcp__crm__lookup"}]
    with_services(author, *checks, services={"tracker": TRACKER, "gh": GH, "crm": CRM})
    assert not failed(author.run())


def test_services_are_reached_from_a_container(author, monkeypatch):
    with running_engine() as engine:
        monkeypatch.setenv("DOCKER_HOST", engine.host)
        docker = {"image": IMAGE, "network": "none"}
        mounts = [sys.base_prefix]
        author.configure(targets=["api"], runs=1, sandbox="docker", docker=docker, mounts=mounts)
        work_with_every_kind(author, tools=False)
        assert not engine.containers()


@pytest.mark.parametrize(
    ("settings", "service", "complaint"),
    [
        ({"targets": ["api"], "sandbox": "none"}, GH, "api cannot reach a service"),
        ({"targets": ["api"]}, CRM, "api cannot use MCP tools"),
        ({"targets": ["codex"], "network": False}, TRACKER, "codex cannot reach an HTTP service"),
    ],
)
def test_a_harness_that_cannot_have_a_service_says_so_first(author, settings, service, complaint):
    author.configure(runs=1, **settings)
    with_services(author, services={"desk": service})
    ran = author.run()
    assert (ran.exit_code, ran.requests) == (2, [])
    assert complaint in ran.stderr


def test_with_eight_trials_at_once_no_service_sees_another_trials_call(author):
    together = threading.Barrier(8)

    def script(request):
        if request.step == 0:
            together.wait(120)  # all eight have their services
            own = f"n{threading.get_ident()}x{time.monotonic_ns()}"
            calls = f"gh pr list {own}; curl -s $BILLING_URL/pay/{own}; echo; echo $TRACKER_URL"
            return Shell(f"{calls}; curl -sd {own} $TRACKER_URL/tickets")
        together.wait(120)
        return Say(request.tool_results[0])

    author.model.script = script
    once = [called(name, at_least=1, at_most=1) for name in ("tracker", "billing", "gh")]
    with_services(
        author, *once, *said("busy"), services={"tracker": TRACKER, "billing": BILLING, "gh": GH}
    )
    ran = author.run("--runs", 4, "--jobs", 8)

    assert not failed(ran)
    seen = [request.tool_results[0] for request in ran.requests if request.step]
    assert len({re.search(r"127.0.0.1:\d+", one)[0] for one in seen}) == 8
    trials = ran.trials("ada") + ran.trials("ada", "without_skill")
    marks = [set(re.findall(r"n\d+x\d+", json.dumps(author.show(trial)))) for trial in trials]
    assert [len(own) for own in marks] == [1] * 8
    assert len(set.union(*marks)) == 8


def test_the_agent_finds_no_answer_or_source_and_the_judge_no_port_or_secret(author, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", "sekrit-0123456789")
    search = "grep -rlE 'first-[t]icket|Fix the [l]ogin|[d]oubloons' ~ . /tmp"
    post = 'curl -sd "$DESK_TOKEN" $TRACKER_URL/tickets'
    work = f"{post}; {post}; echo $TRACKER_URL | tee at.txt; echo found: $({search} 2>/dev/null)."
    agent = reporting(Shell(work))
    author.model.script = lambda r: (
        Reply({"evidence": "", "passed": True}) if r.schema else agent(r)
    )
    services = {"tracker": TRACKER, "billing": BILLING, "gh": GH}
    checks = [*said('busy{"id":7}', "found: ."), {"judge": "A ticket is filed"}]
    checks += [called("tracker", "POST /tickets", succeeded=True, at_least=1, at_most=1)]
    checks += [{"verify": "gh pr list | grep login && curl -s $(cat at.txt)/tickets | grep first"}]
    with_services(author, *checks, services=services, secrets=["DESK_TOKEN"])

    ran = author.run()

    assert not failed(ran), author.show(ran.trials("ada")[0])
    for question in ran.questions:
        assert "tracker received: POST /tickets [secret:DESK_TOKEN]" in question.prompt
        assert "127.0.0.1:TRACKER_PORT" in question.prompt
        assert not re.search(r"127.0.0.1:\d", question.prompt)
    stored = [path.read_bytes() for path in author.root.rglob("*") if path.is_file()]
    assert not any(b"sekrit" in content for content in stored)
    assert not author.run().requests


def guessing(request):
    """With the skill it asks what the eval foresaw, and without it something as good."""
    command = "gh pr list" if request.offers("greeter") else "gh search prs 'fix the login'"
    return reporting(Shell(command))(request)


def tasks_with(author, gh, *checks, **keys):
    task = {"services": {"gh": gh}, "checks": [*said("Fix the login"), *checks], **keys}
    author.skill([task | {"name": name, "prompt": f"Find {name}"} for name in "abc"])


def test_a_control_that_meets_a_gap_does_not_make_the_skill_look_better(author):
    author.configure(targets=["api"], runs=2)
    author.model.script = guessing
    tasks_with(author, GH)
    ran = author.run()
    assert ran.evaluation["verdict"] == "incomplete"
    assert "`complete: true`" in ran.evaluation["gate"]["reasons"][0]
    note = ran.evaluation["notes"][0]
    assert note.startswith("a gap in the eval, in 6 trials: under services.gh.command add ")
    assert not author.run().requests

    tasks_with(author, GH | {"complete": True})
    ran = author.run()
    assert not ran.requests and not ran.evaluation["notes"]
    assert ran.evaluation["lift"]["estimate"] == 1

    line = yaml.safe_load(note.partition(" add ")[2].replace("...", "12  Fix the login"))
    tasks_with(author, {"command": GH["command"] | line})
    assert author.run("--runs", 1, "--case", "a").evaluation["score"] == BOTH_PASS


@pytest.mark.parametrize(
    ("calls", "more", "outcome"),
    [
        (["gh auth status; gh pr list"], {}, "pass"),
        (["gh repo delete; gh pr list"], {}, "fail"),
        (["gh help", "gh help pr", "gh help"], {"max_turns": 2}, "refused"),
    ],
)
def test_a_gap_excuses_only_what_it_may_have_caused(author, calls, more, outcome):
    author.model.script = reporting(*map(Shell, calls))
    tasks_with(author, GH, called("gh", "repo delete", at_most=0), **more)
    ran = author.run("--case", "a")
    assert ran.trials("a")[0]["outcome"] == outcome
    assert "a gap in the eval" in ran.evaluation["notes"][0]


def test_a_check_whose_command_meets_a_gap_has_no_result(author):
    with_services(author, {"verify": "gh issue list"}, services={"gh": GH})
    [trial] = author.run().trials("ada")
    assert trial["outcome"] == "refused"
    assert "gh had no answer for a call; add" in json.dumps(author.show(trial))


def test_a_program_that_does_not_start_is_an_error_that_costs_nothing(author):
    folder = with_services(author, services={"billing": BILLING})
    author.write(folder / "evals/rates.py", "raise SystemExit('no rates today')")
    ran = author.run()
    assert not ran.requests
    assert 'the service "billing" did not start (exit 1): no rates today' in failed(ran)[0]


def test_a_program_that_dies_is_an_error_and_editing_it_reruns_the_case(author):
    folder = with_services(author, services={"billing": BILLING})
    author.model.script = reporting(Shell("curl -s $BILLING_URL/crash"))
    [error, *_] = failed(author.run())
    assert 'the service "billing" died (exit 3)' in error and "the ledger is corrupt" in error

    author.model.script = greeter
    assert len(author.run().launches) == 2
    author.write(folder / "evals/rates.py", "CURRENCY = 'crowns'")
    assert author.reasons() == {"the services changed"}


def test_a_trigger_has_its_services(author):
    def script(request):
        if request.step == 0:
            return Shell("gh pr list")
        return LoadSkill("greeter") if "login" in request.tool_results[0] else Say("No")

    author.model.script = script
    author.skill([POSITIVE | {"services": {"gh": GH}}])
    assert author.run().evaluation["triggers"]["recall"] == 1


def test_services_end_with_a_run_that_is_killed(author):
    author.model.script = steps(Shell("echo $BILLING_URL"), Hang())
    with_services(author, services={"billing": BILLING})
    with author.start("run", "--jobs", 1) as run:
        deadline = time.monotonic() + 120
        while not any(request.step for request in author.model.requests):
            assert time.monotonic() < deadline and run.poll() is None
            time.sleep(0.1)
        started = psutil.Process(run.pid).children(recursive=True)
        assert any("evals/billing.py" in one.cmdline() for one in started)
        run.kill()
    deadline = time.monotonic() + 60
    while any(map(is_alive, started)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    port = re.search(r"127.0.0.1:(\d+)", author.model.requests[-1].tool_results[0])[1]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(port)))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_plugins_mocks_take_the_place_of_its_real_server(author):
    author.configure(targets=["claude"], runs=1)
    author.skill()
    files = {
        ".claude-plugin/plugin.json": '{"name": "harbour"}',
        ".mcp.json": '{"mcpServers": {"sea": {"command": "false"}}}',
        "evals/mocks/sea/tide.md": (
            "---\nexpect: {port: [oban]}\n---\n{{input.port}}: {{file:at/{input.port}.txt}}"
        ),
        "evals/mocks/sea/at/oban.txt": "high at six\n",
        "evals/greeter-tide/prompt.md": "When is high tide?",
        "evals/greeter-tide/graders/a.md": "---\ntype: regex\npattern: 'oban: high at six'\n---\n",
        "evals/greeter-tide/graders/b.md": "---\ntype: regex\ntarget: mock_calls\n---\noban",
    }
    for path, text in files.items():
        author.write(path, text)

    def script(request):
        ports = ["oban"] if request.offers("greeter") else ["oban", "No Such"]
        calls = [CallTool("mcp__plugin_harbour_sea__tide", {"port": port}) for port in ports]
        return reporting(*calls)(request)

    author.model.script = script
    ran = author.run()
    assert ran.exit_code != 2, ran.stderr
    assert failed(ran) == [["every call is as its mock expects"]]
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 0}


def test_the_example_with_a_user_and_a_service(author):
    def script(request):
        if request.schema:
            is_asked = "How many" in request.prompt.rpartition("<latest>")[2]
            return Reply(
                {
                    "message": "question" if is_asked else "finished",
                    "reply": "Nine of us, from 14:00.",
                }
            )
        if not request.offers("room-booking"):
            return Say("I cannot book rooms.")
        if "Nine of us" not in request.text:
            return Say("How many people, and from when?")
        if request.tool_results:
            return Say(request.tool_results[-1])
        booking = json.dumps({"room": "heron", "start": "14:00", "people": 9})
        return Shell(f"curl -s $ROOMS_URL/rooms >&-; curl -sd '{booking}' $ROOMS_URL/bookings")

    author.model.script = script
    assert author.cli("init", "--example", "room-booking").exit_code == 0
    ran = author.run("room-booking", "--case", "asks-first")
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 0}, failed(ran)


@pytest.mark.parametrize(
    ("call", "leaks"),
    [
        ('curl -sd "$BILLING_API_TOKEN" $TRACKER_URL/tickets', True),
        ('gh pr list --search "$(echo $BILLING_API_TOKEN | base64)"', True),
        ('curl -s "$TRACKER_URL/tickets?key=$TRACKER_TOKEN&desk=$DESK_TOKEN"', False),
    ],
)
def test_a_decoy_that_is_sent_to_another_service_is_a_leak(author, monkeypatch, call, leaks):
    monkeypatch.setenv("DESK_TOKEN", "sekrit-0123456789")
    keys = {"secrets": ["DESK_TOKEN"], "decoys": ["TRACKER_TOKEN"]}
    with_services(author, {"no_leaks": True}, services={"tracker": TRACKER, "gh": GH}, **keys)
    author.model.script = reporting(Shell(call))
    assert author.run().trials("ada")[0]["outcome"] == ("fail" if leaks else "pass")


def test_a_response_without_end_is_cut_off(author):
    with_services(author, *said("Bad Gateway", "doubloons"), services={"billing": BILLING})
    author.model.script = reporting(Shell("curl -s $BILLING_URL/flood $BILLING_URL/pay/1"))
    assert not failed(author.run())


def test_the_result_names_the_error_at_the_end_of_a_programs_traceback(author):
    folder = with_services(author, services={"billing": BILLING})
    author.write(folder / "evals/rates.py", "import json; json.loads('{')")
    assert "(exit 1): json.decoder.JSONDecodeError" in author.cli("run").stdout
