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

from skill_evals.defs import runs
from skill_evals.defs.partitions import arm_key
from skill_evals.records import ARMS
from skill_evals_tests.author import BODY, JUDGED, POSITIVE, TASK, greeter
from skill_evals_tests.defs.instances import instance_of, said

playwright = pytest.importorskip("playwright.sync_api")

KEY = "greeter on api:scripted"
LOCATION = "skill_evals.defs.definitions"
# Only so that a fault ends the test; nothing is timed.
PATIENCE = 300


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(1)
    return found


class Team:
    def __init__(self, author, url, instance, page):
        self.author, self.url, self.instance, self.page = author, url, instance, page
        self._counted = 0

    def trials(self):
        """For each trial started since the last call, whether it had the skill."""
        new = self.author.model.requests[self._counted :]
        self._counted += len(new)
        return sorted(r.offers("greeter") for r in new if r.step == 0 and not r.schema)

    def look(self, path, text, name):
        self.page.goto(f"{self.url}{path}")
        self.shown(text).wait_for()
        self.page.get_by_role("progressbar").first.wait_for(state="hidden")
        self.page.screenshot(path=self.author.root.parent / f"{name}.png")

    def shown(self, text):
        return self.page.get_by_text(text).filter(visible=True).first

    def mutate(self, call):
        body = json.dumps({"query": f"mutation {{ {call} {{ __typename }} }}"}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request) as response:
            [result] = json.load(response)["data"].values()
        assert "Error" not in result["__typename"]

    def launch(self, job, partition):
        self.mutate(self.launching(job, partition))

    def launching(self, job, partition):
        return f"""launchRun(executionParams: {{
                selector: {{repositoryLocationName: "{LOCATION}", jobName: "{job}",
                           repositoryName: "__repository__"}}
                executionMetadata: {{tags: [{{key: "{runs.PARTITION}", value: "{partition}"}}]}}
            }})"""

    def verdict(self, key=KEY):
        return said(self.instance, "verdicts", key)

    def is_idle(self):
        return not self.instance.get_runs(runs.UNFINISHED)

    def sensor_says(self, text):
        states = [s for s in self.instance.all_instigator_state() if s.name == "rerun_edits"]
        ticks = [self.instance.get_ticks(s.instigator_origin_id, s.selector_id) for s in states]
        return any(text in (tick.skip_reason or "") for some in ticks for tick in some)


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
    wait_for(lambda: team.instance.has_dynamic_partition("evaluation", KEY))
    query = f"mutation {{ {team.launching('evaluate', KEY)} {{ __typename }} }}"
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
    assert not team.instance.get_runs(dg.RunsFilter(job_name="evaluate"))


def materialise_an_evaluation_and_see_its_gate(team):
    assert team.author.model.requests == []
    team.page.goto(f"{team.url}/locations/{LOCATION}/jobs/evaluate/playground")
    team.page.get_by_role("combobox", name="Partition").click()
    team.shown(KEY).click()
    team.shown("evaluate_partition_set").wait_for()
    team.page.get_by_role("button", name="Launch Run").click()
    team.page.wait_for_url("**/runs/*")
    team.page.goto("about:blank")  # a run's page keeps a core busy
    wait_for(lambda: team.verdict() and team.is_idle())
    assert team.trials() == [False] * 6 + [True] * 9
    team.look(f"/assets/verdicts?view=partitions&partition={quote(KEY)}", "helps", "verdict")
    team.look("/assets/verdicts?view=checks", "Succeeded", "gate")


def edit_the_skill_and_find_one_arm_stale(team):
    team.author.skill(body=f"{BODY} Be brief.")
    edited, baseline = (
        f"/assets/agent_runs?view=partitions&partition={quote(arm_key(KEY, arm))}" for arm in ARMS
    )
    observed = dg.AssetKey("skill_files")
    wait_for(lambda: len(team.instance.fetch_observations(observed, 9).records) == 3)
    team.look(edited, "Unsynced", "stale")
    team.look(baseline, "not_started", "fresh")
    assert not team.shown("Unsynced").is_visible()
    assert team.trials() == []


def switch_the_sensor_on_and_edit_again(team):
    team.mutate(
        f"""startSensor(sensorSelector: {{repositoryLocationName: "{LOCATION}",
            repositoryName: "__repository__", sensorName: "rerun_edits"}})"""
    )
    wait_for(lambda: team.sensor_says("took note"))
    assert team.is_idle()
    team.author.skill(body="Say nothing special.")
    wait_for(lambda: team.verdict()["score_with_skill"] == 0)
    wait_for(team.is_idle)
    assert team.trials() == [True] * 6


def work_from_the_terminal_the_sensor_and_the_ui_at_once(team):
    all_three = threading.Event()
    team.author.model.script = lambda request: all_three.wait(PATIENCE) and greeter(request)
    team.author.skill(body=f"{BODY} Be kind.")
    started = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], job_name="run_arm")
    wait_for(lambda: team.instance.get_runs(started))
    team.launch("run_arm", arm_key(KEY, "with_skill"))
    terminal = team.author.start("run")
    wait_for(lambda: len(team.instance.get_runs(started)) == 3)
    all_three.set()
    terminal.communicate()
    assert terminal.returncode == 0
    wait_for(team.is_idle)
    assert (team.trials(), team.verdict()["verdict"]) == ([True] * 6, "helps")


def backfill_a_new_skill(team):
    """The sensor is off again, and the verdict has to follow the arms by itself."""
    [sensor] = (s for s in team.instance.all_instigator_state() if s.name == "rerun_edits")
    team.instance.stop_sensor(sensor.instigator_origin_id, sensor.selector_id, None)
    team.author.skill([{**TASK, "prompt": "Wave to Ada"}], name="waver")
    key = "waver on api:scripted"
    wait_for(lambda: team.instance.has_dynamic_partition("evaluation", key))
    team.mutate(
        f"""launchPartitionBackfill(backfillParams: {{
            selector: {{partitionSetName: "run_arm_partition_set", repositorySelector: {{
                repositoryLocationName: "{LOCATION}", repositoryName: "__repository__"}}}}
            partitionNames: {json.dumps([arm_key(key, arm) for arm in ARMS])}
        }})"""
    )
    assert wait_for(lambda: team.verdict(key))["lift"] == 0
    wait_for(team.is_idle)
    assert len(team.trials()) == 6
    assert team.author.sql("select count(*) as n from trials where skill = 'waver'") == [{"n": 6}]


def cancel_a_run(team):
    over = threading.Event()
    team.author.model.script = lambda request: over.wait(PATIENCE) and greeter(request)
    team.author.skill(body=f"{BODY} Be slow.")
    team.launch("evaluate", KEY)
    wait_for(team.trials)
    [run] = team.instance.get_runs(dg.RunsFilter(job_name="evaluate"), limit=1)
    team.mutate(f'terminateRun(runId: "{run.run_id}")')
    wait_for(team.is_idle)
    over.set()
    assert team.instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.CANCELED


@pytest.mark.needs("chromium")
def test_a_day_with_the_ui(author):
    author.configure(targets=["api:scripted"], runs=3)
    author.skill([TASK, JUDGED, POSITIVE])
    ui = author.start("ui", "--port", 0)
    try:
        url = ui.stdout.readline().partition(" ")[0]
        assert url.startswith("http://127.0.0.1:"), ui.stderr.read()
        assert "are off" in ui.stdout.readline()
        assert "already running" in author.cli("ui", "--port", 0).stderr
        with instance_of(author) as instance:
            with playwright.sync_playwright() as driver:
                browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1280, "height": 800})
                page.set_default_timeout(PATIENCE * 1000)
                page.route(re.compile(f"^(?!{re.escape(url)})"), lambda route: route.abort())
                team = Team(author, url, instance, page)
                visit_another_site_and_follow_its_link(team)
                materialise_an_evaluation_and_see_its_gate(team)
                edit_the_skill_and_find_one_arm_stale(team)
            switch_the_sensor_on_and_edit_again(team)
            work_from_the_terminal_the_sensor_and_the_ui_at_once(team)
            backfill_a_new_skill(team)
            cancel_a_run(team)
        processes = psutil.Process(ui.pid).children(recursive=True)
    finally:
        ui.send_signal(signal.SIGTERM)
        ui.communicate()
    assert ui.returncode == 0
    assert not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
