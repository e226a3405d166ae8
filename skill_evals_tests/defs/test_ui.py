"""A day with `skill-evals ui`: the real web server and daemon, and Chromium.

It is one test because Dagster takes ten seconds to start. Screenshots are left in its tmp_path.
"""

import json
import re
import shutil
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import dagster as dg
import psutil
import pytest

from skill_evals.defs import DEFINITIONS
from skill_evals.defs.partitions import PARTITION
from skill_evals.defs.sensors import UNFINISHED
from skill_evals_tests.author import BODY, JUDGED, POSITIVE, TASK, greeter
from skill_evals_tests.defs.instances import KEY, TARGET, instance_of, said
from skill_evals_tests.scripted import Fail

playwright = pytest.importorskip("playwright.sync_api")

PLACE = f'repositoryLocationName: "{DEFINITIONS}", repositoryName: "__repository__"'
SENSOR = f'sensorSelector: {{{PLACE}, sensorName: "rerun_edits"}}'
ASSETS = ("prompt_cases", "agent_runs", "traces", "check_grades", "judge_grades", "verdicts")
# Only so that a fault ends the test. Each step waits for a state, and none for a time or a tick.
PATIENCE = 900
SETTINGS = {"targets": [TARGET], "runs": 3, "timeout": 2 * PATIENCE}


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(1)
    return found


class Team:
    def __init__(self, author, url, instance, page):
        self.author, self.url, self.instance, self.page = author, url, instance, page
        self._counted = len(author.model.requests)

    def trials(self):
        """For each trial started since the last call, whether it had the skill."""
        new = self.author.model.requests[self._counted :]
        self._counted += len(new)
        return sorted(r.offers("greeter") for r in new if r.step == 0 and not r.schema)

    def look(self, path, text, name):
        self.page.goto(f"{self.url}{path}")
        self.shown(text).wait_for()
        self.page.screenshot(path=self.author.root.parent / f"{name}.png")
        self.page.goto("about:blank")  # Dagster's pages keep a core busy

    def shown(self, text):
        return self.page.get_by_text(text).filter(visible=True).first

    def ask(self, query):
        body = json.dumps({"query": query}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)["data"]

    def mutate(self, call, fields=""):
        [result] = self.ask(f"mutation {{ {call} {{ __typename {fields} }} }}").values()
        assert "Error" not in result["__typename"]
        return result

    def launch(self, job):
        return self.started(self.launching(job))

    def started(self, call):
        return self.mutate(call, "... on LaunchRunSuccess { run { id } }")["run"]["id"]

    def launching(self, job):
        return f"""launchRun(executionParams: {{
            selector: {{{PLACE}, jobName: "{job}"}}
            executionMetadata: {{tags: [{{key: "{PARTITION}", value: "{KEY}"}}]}}
        }})"""

    def ending(self, run):
        wait_for(lambda: self.instance.get_run_by_id(run).is_finished)
        return self.instance.get_run_by_id(run).status.value

    def runs(self, **only):
        return self.instance.get_runs(dg.RunsFilter(**only))

    def verdict(self, key=KEY):
        return said(self.instance, "verdicts", key)

    def staleness(self, key=KEY):
        """As Dagster works it out, for all the assets of an evaluation."""
        nodes = (
            f'{name}: assetNodeOrError(assetKey: {{path: ["{name}"]}})'
            f' {{ ... on AssetNode {{ staleStatus(partition: "{key}") }} }}'
            for name in ASSETS
        )
        return {node["staleStatus"] for node in self.ask(f"{{ {' '.join(nodes)} }}").values()}

    def wait_until(self, staleness, key=KEY):
        wait_for(lambda: not self.runs(statuses=UNFINISHED) and self.staleness(key) == {staleness})

    def sensor(self):
        state = "id ticks { skipReason }"
        query = f"{{ sensorOrError({SENSOR}) {{ ... on Sensor {{ sensorState {{ {state} }} }} }} }}"
        return self.ask(query)["sensorOrError"]["sensorState"]


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()

    def log_message(self, *_):
        pass


TRY_TO_LAUNCH = """async ([url, query]) => {
    const asked = `${url}/graphql?query=${encodeURIComponent(query)}`;
    const load = (tag, src) => new Promise(done => document.body.append(
        Object.assign(document.createElement(tag), {src, onload: done, onerror: done})));
    await load("img", asked);
    await load("iframe", url);
    await fetch(asked, {method: "POST", mode: "no-cors"}).catch(() => {});
    document.body.append(Object.assign(document.createElement("a"), {href: url, text: "the UI"}));
}"""
OPENS_A_SOCKET = """url => new Promise(done => {
    const socket = new WebSocket(`${url.replace("http", "ws")}/graphql`, "graphql-ws");
    socket.onopen = () => done(true);
    socket.onerror = () => done(false);
})"""


def visit_another_site_and_follow_its_link(team):
    query = f"mutation {{ {team.launching('evaluate')} {{ __typename }} }}"
    page = team.page.context.browser.new_page()
    page.set_default_timeout(PATIENCE * 1000)
    answers = []
    page.on("response", lambda answer: answers.append(answer.status))
    with ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        for host in ("127.0.0.1", "localhost"):
            page.goto(f"http://{host}:{site.server_port}")
            page.evaluate(TRY_TO_LAUNCH, [team.url, query])
            assert not page.evaluate(OPENS_A_SOCKET, team.url)
            assert "Dagster" not in page.frames[1].title()
        site.shutdown()
    assert 403 in answers
    page.get_by_text("the UI").click()
    page.get_by_role("link", name="Runs").first.wait_for()
    assert page.evaluate(OPENS_A_SOCKET, team.url)
    assert page.goto(team.url.replace("127.0.0.1", "other.localhost")).status == 400
    page.close()
    assert not team.runs()


VERDICT = f"/assets/verdicts?view=partitions&partition={quote(KEY)}"


def find_what_the_terminal_ran_before_the_ui_started(team):
    team.wait_until("FRESH")
    team.look(VERDICT, "helps", "verdict")
    team.look("/assets/verdicts?view=checks", "Succeeded", "gate")


def edit_the_gate_and_take_the_edit_back(team):
    team.author.configure(**SETTINGS, gate={"min_score": 0.99})
    team.wait_until("STALE")
    team.look(VERDICT, "Unsynced", "unsynced")
    team.author.configure(**SETTINGS)
    team.wait_until("FRESH")


def have_the_key_refused_and_re_execute(team):
    team.author.model.script = lambda request: Fail(401)
    team.author.skill(body=f"{BODY} Be brief.")
    failed = team.launch("evaluate")
    assert team.ending(failed) == "FAILURE"
    team.look(f"/runs/{failed}", "agent_runs lacks 6 trials", "refused")
    team.trials()
    team.author.model.script = greeter
    asked = f'parentRunId: "{failed}", strategy: FROM_FAILURE'
    again = team.started(f"launchRunReexecution(reexecutionParams: {{{asked}}})")
    assert (team.ending(again), team.trials()) == ("SUCCESS", [True] * 6)
    team.wait_until("FRESH")
    team.look(f"/runs/{again}", "helps, gate passed", "run")


def work_from_the_sensor_the_ui_and_the_terminal_at_once(team):
    team.mutate(f"startSensor({SENSOR})")
    wait_for(lambda: "took note" in json.dumps(team.sensor()["ticks"]))
    all_three = threading.Event()
    team.author.model.script = lambda request: all_three.wait(PATIENCE) and greeter(request)
    team.author.skill(body="Say nothing special.")
    wait_for(lambda: team.runs(tags={"dagster/sensor_name": "rerun_edits"}))
    terminal, launched = team.author.start("run"), team.launch("evaluate")
    wait_for(lambda: len(team.runs(statuses=[dg.DagsterRunStatus.STARTED])) == 2)
    all_three.set()
    terminal.communicate()
    assert (terminal.returncode, team.ending(launched)) == (4, "SUCCESS")
    team.wait_until("FRESH")
    assert (team.trials(), team.verdict()["score_with_skill"]) == ([True] * 6, 0)
    team.mutate(f'stopSensor(id: "{team.sensor()["id"]}")')


def terminate_the_run_that_has_the_agents(team):
    over = threading.Event()
    team.author.model.script = lambda request: over.wait(PATIENCE) and greeter(request)
    team.author.skill(body=f"{BODY} Be slow.")
    run = team.launch("evaluate")
    wait_for(team.trials)
    assert [one.run_id for one in team.runs(statuses=UNFINISHED)] == [run]
    team.mutate(f'terminateRun(runId: "{run}")')
    assert team.ending(run) == "CANCELED"
    seen = len(team.author.model.requests)
    over.set()
    wait_for(lambda: "STALE" in team.staleness())
    # An agent that lived on would now load the skill, and ask again.
    assert not any(request.step for request in team.author.model.requests[seen:])


def rename_the_skill_and_materialise_all(team):
    shutil.rmtree(team.author.root / "skills/greeter")
    team.author.skill([{**TASK, "prompt": "Wave to Ada"}], name="waver")
    key = f"waver on {TARGET}"
    wait_for(lambda: team.instance.get_dynamic_partitions("evaluation") == [key])
    everything = ", ".join(f'{{path: ["{name}"]}}' for name in (*ASSETS, "benchmark"))
    asked = f"assetSelection: [{everything}], allPartitions: true"
    backfill = team.mutate(
        f"launchPartitionBackfill(backfillParams: {{{asked}}})",
        "... on LaunchBackfillSuccess { backfillId }",
    )["backfillId"]
    status = wait_for(
        lambda: (
            (found := team.instance.get_backfill(backfill).status.value) != "REQUESTED" and found
        )
    )
    assert (status, team.verdict(key)["lift"]) == ("COMPLETED_SUCCESS", 0)
    team.wait_until("FRESH", key)
    assert team.author.sql("select count(*) as n from trials where skill = 'waver'") == [{"n": 6}]


@pytest.mark.needs("chromium")
def test_a_day_with_the_ui(author):
    author.configure(**SETTINGS)
    author.skill([TASK, JUDGED, POSITIVE])
    author.run()
    ui = author.start("ui", "--port", 0)
    try:
        url = ui.stdout.readline().partition(" ")[0]
        assert url.startswith("http://127.0.0.1:"), ui.stderr.read()
        assert "are off" in ui.stdout.readline()
        assert "already running" in author.cli("ui", "--port", 0).stderr
        with instance_of(author) as instance:
            with playwright.sync_playwright() as driver:
                browser = driver.chromium.launch(
                    executable_path=shutil.which("chromium"), timeout=PATIENCE * 1000
                )
                page = browser.new_page(viewport={"width": 1280, "height": 800})
                page.set_default_timeout(PATIENCE * 1000)
                page.route(re.compile(f"^(?!{re.escape(url)})"), lambda route: route.abort())
                team = Team(author, url, instance, page)
                find_what_the_terminal_ran_before_the_ui_started(team)
                visit_another_site_and_follow_its_link(team)
                edit_the_gate_and_take_the_edit_back(team)
                have_the_key_refused_and_re_execute(team)
            work_from_the_sensor_the_ui_and_the_terminal_at_once(team)
            terminate_the_run_that_has_the_agents(team)
            rename_the_skill_and_materialise_all(team)
        processes = psutil.Process(ui.pid).children(recursive=True)
    finally:
        ui.send_signal(signal.SIGTERM)
        ui.communicate(timeout=120)
    assert ui.returncode == 0
    assert not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
