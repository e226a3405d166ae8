"""Which requests reach Dagster. test_ui.py tries the real server from a real browser."""

import asyncio
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount

from skill_evals.defs.webserver import HOSTS_VARIABLE, guards, named_hosts

MUTATION = [("query", "query A { version } mutation B { logTelemetry }")]
LINK = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}


def answer(method="GET", query=(), **headers):
    app = Starlette(routes=[Mount("", PlainTextResponse("ok"))], middleware=guards(named_hosts()))
    headers = [(k.encode(), v.encode()) for k, v in ({"host": "127.0.0.1:3000"} | headers).items()]
    scope = {"type": "http", "method": method, "path": "/graphql", "headers": headers}
    sent = []

    async def send(message):
        sent.append(message)

    asyncio.run(app(scope | {"query_string": urlencode(query).encode()}, None, send))
    return sent[0]


@pytest.mark.parametrize(
    ("status", "asked"),
    [
        (200, {"method": "POST"}),
        (200, {"method": "POST", "origin": "http://127.0.0.1:3000"}),
        (200, {"method": "POST", "host": "localhost:8080", "origin": "http://localhost:8080"}),
        (200, {"query": [("query", "{ version }")]}),
        (200, {"query": [("query", "key:verdicts+")]}),
        (200, LINK),
        (403, {"method": "POST", "origin": "http://127.0.0.1:8000"}),
        (403, {"method": "POST", "origin": "null"}),
        (403, {"method": "POST", **LINK}),
        (403, {"sec-fetch-site": "same-site", "sec-fetch-dest": "image"}),
        (403, {"query": MUTATION}),
        (403, {"query": MUTATION, **LINK}),
        (403, {"query": [("query", "{ version }"), *MUTATION], "method": "HEAD"}),
        (400, {"host": "evals.example.com", "origin": "http://evals.example.com"}),
    ],
)
def test_only_the_uis_own_pages_links_and_programs_are_answered(status, asked):
    assert answer(**asked)["status"] == status


def test_no_page_may_be_framed():
    assert (b"x-frame-options", b"DENY") in answer()["headers"]


def test_a_deployment_names_its_hosts(monkeypatch):
    monkeypatch.setenv(HOSTS_VARIABLE, "Evals.example.com, 10.0.0.5:3000")
    assert answer("POST", host="10.0.0.5:3000", origin="http://10.0.0.5:3000")["status"] == 200
    for host in ("evals.example.com", "127.0.0.1:3000"):  # a proxy may send either
        assert answer("POST", host=host, origin="https://evals.example.com")["status"] == 200
        assert answer("POST", host=host, origin="https://evals.example.com:81")["status"] == 403
    assert answer(host="other.example.com")["status"] == 400


@pytest.mark.parametrize("host", ["*", "https://evals.example.com"])
def test_what_is_no_host_name_is_refused(author, monkeypatch, host):
    monkeypatch.setenv(HOSTS_VARIABLE, host)
    refused = author.cli("ui", "--port", 0)
    assert refused.exit_code == 2 and "is not a host name" in refused.stderr


@pytest.mark.parametrize("watch", [{"cron": "at night"}, {"timezone": "Atlantis"}])
def test_a_schedule_that_is_not_one_is_refused(author, watch):
    author.configure(watch=watch)
    result = author.cli("ui")
    assert (result.exit_code, "is not a schedule" in result.stderr) == (2, True)


def test_the_deployment_starts_this_server():
    compose = yaml.safe_load((Path(__file__).parents[2] / "deploy/compose.yaml").read_text())
    server = compose["services"]["webserver"]
    assert server["command"].startswith("skill-evals-webserver ")
    assert HOSTS_VARIABLE in server["environment"]
