"""Playwright drives only its own Firefox, so this speaks WebDriver BiDi to the system's."""

import json
import subprocess
import time
from pathlib import Path

import pytest
from websockets.sync.client import connect

from skill_evals.features.review.feedback import load_feedback
from skill_evals.store.store import Store
from skill_evals_tests.author import JUDGED


class Firefox:
    def __init__(self, socket):
        self._socket = socket
        self.send("session.new", capabilities={})
        self._tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self._socket.recv(timeout=120))
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, address):
        self.send("browsingContext.navigate", context=self._tab, url=address, wait="complete")

    def evaluate(self, expression):
        target = {"context": self._tab}
        found = self.send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        return found["result"]

    def find(self, selector):
        return eventually(
            lambda: self.evaluate(f"document.querySelector({selector!r})").get("sharedId")
        )

    def click(self, selector):
        origin = {"type": "element", "element": {"sharedId": self.find(selector)}}
        self.evaluate(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}})")
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self._act(
            "pointer", [move, *({"type": f"pointer{way}", "button": 0} for way in ("Down", "Up"))]
        )

    def type(self, text):
        self._act(
            "key", [{"type": f"key{way}", "value": key} for key in text for way in ("Down", "Up")]
        )

    def _act(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self.send("input.performActions", context=self._tab, actions=[source])


def eventually(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.fixture
def firefox(tmp_path):
    profile = tmp_path / "profile"
    profile.mkdir()
    settings = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(one)[1:-1]});\n" for one in settings.items())
    )
    command = [
        "firefox-esr",
        "--headless",
        "--offline",
        "--profile",
        profile,
        "--remote-debugging-port",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            told = profile / "WebDriverBiDiServer.json"
            server = json.loads(eventually(lambda: told.exists() and told.read_text()))
            with connect(f"ws://127.0.0.1:{server['ws_port']}/session", proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


@pytest.mark.needs("firefox-esr")
def test_feedback_survives_a_reload_and_is_saved_from_a_file_address(author, firefox, tmp_path):
    author.skill([JUDGED])
    [trial] = author.run().trials("grace")
    address = Path(author.cli("report").stdout.strip()).as_uri()
    firefox.open(address)
    firefox.click(".cell a")
    firefox.click(".marks button:last-child")
    firefox.click("textarea")
    firefox.type("Too formal")

    firefox.open("about:blank")
    firefox.open(address)
    firefox.click(".top .save")

    saved = tmp_path / "feedback.json"
    eventually(lambda: saved.exists() and saved.stat().st_size)
    assert author.cli("feedback", "import", saved).exit_code == 0
    kept = load_feedback(Store(author.root / ".skill-evals"))
    assert kept.notes == {trial["id"]: "Too formal"}
    assert [(mark.trial, mark.right) for mark in kept.marks] == [(trial["id"], False)]
