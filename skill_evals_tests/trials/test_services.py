"""A case's services, from EVAL.yaml through `run` to the result."""

import shutil

import pytest

from skill_evals_tests.author import TASK
from skill_evals_tests.scripted import CallTool, Say, Shell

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
