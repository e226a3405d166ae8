import json
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress

import psutil
import pytest

from skill_evals.errors import InputError, SetupError
from skill_evals.harnesses.base import Job, Question
from skill_evals.harnesses.cache import cached
from skill_evals.harnesses.local import harness as models
from skill_evals.harnesses.local import hub
from skill_evals.harnesses.registry import default_harness, open_harness
from skill_evals.sandbox.sandbox import Sandbox, open_box
from skill_evals.traces.events import Failed, Finished, Message, Model, Usage
from skill_evals_tests.scripted import ScriptedModel

SMALLEST = "local:smollm2-135m"


@pytest.fixture
def extra():
    pytest.importorskip("xllamacpp", reason='needs pip install ".[local]"')


@pytest.fixture
def smallest(extra):
    harness = open_harness(SMALLEST)
    harness.prepare()
    return harness


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def events_of(harness, prompt):
    reader = harness.reader()
    with open_box(Sandbox("file_tools")) as box:
        for line in filter(None, harness.run(Job((prompt,)), box)):
            yield from reader.read(json.loads(line))


def answer(harness, text, shape, max_tokens=40):
    schema = {"type": "object", "properties": {"it": shape}, "required": ["it"]}
    question = Question("Answer.", text, schema | {"additionalProperties": False}, (), max_tokens)
    with open_box(Sandbox("file_tools")) as box:
        return harness.ask(question, box)


def test_a_real_model_answers_through_the_loop(smallest):
    events = {}
    for event in events_of(smallest, "What is the capital of France?"):
        events[type(event)] = event
        if isinstance(event, Usage) and event.tokens.total > 2000:
            break

    assert Failed not in events
    assert events[Model].name == smallest.identity().settings["weights"]
    assert events[Usage].tokens.output > 0


def test_the_converted_model_still_knows_things_and_answers_in_the_schema(smallest):
    cities = {"enum": ["Madrid", "Oslo", "Paris", "Lima", "Cairo", "Tokyo"]}

    said = [answer(smallest, "What is the capital of France?", cities) for _ in range(3)]

    assert {"it": "Paris"} in [one.value for one in said]


def test_repeats_are_independent_draws(smallest):
    words = {"type": "string", "minLength": 60, "maxLength": 60}

    said = (answer(smallest, "Tell a story.", words, 120).value for _ in range(12))
    first = next(said)

    assert any(other != first for other in said)


def test_the_server_starts_once_on_loopback_and_wants_its_key(smallest):
    endpoint = smallest.endpoint()
    request = urllib.request.Request(f"{endpoint.url}/v1/messages", b"{}")

    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)

    assert refused.value.code == 401
    assert endpoint.url.startswith("http://127.0.0.1:")
    assert open_harness(SMALLEST).endpoint() == endpoint


def test_a_prompt_that_cannot_fit_is_an_error_and_no_score(smallest):
    last = list(events_of(smallest, "word " * 20_000))[-1]

    assert (last.cause, "context" in last.message) == ("setup", True)


def test_a_gguf_file_is_served_quietly_by_a_process_that_dies_with_ours(extra):
    script = (
        "import sys; from skill_evals.harnesses.registry import open_harness;"
        "open_harness(sys.argv[1]).prepare(); print('ready', flush=True); input()"
    )
    argv = [sys.executable, "-c", script, f"local:{models.SMALLEST.fetch()}"]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as run:
        assert run.stdout.readline() == b"ready\n"
        (server,) = psutil.Process(run.pid).children()
        run.kill()

    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 30
        while server.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_nothing_is_downloaded_unasked(extra, empty_cache, monkeypatch):
    monkeypatch.setattr(hub, "download", lambda *_: pytest.fail("downloaded"))
    monkeypatch.setattr(hub, "list_files", lambda *_: pytest.fail("asked the hub"))

    for target in ("local", SMALLEST, "local:hf.co/owner/model-GGUF:Q8_0"):
        open_harness(target).identity()
        open_harness(target).login()

    with pytest.raises(SetupError, match="no harness"):
        default_harness()
    assert not empty_cache.exists()


def test_a_gguf_file_is_known_by_its_content(extra, empty_cache, tmp_path):
    def identity(file):
        return open_harness(f"local:{file}").identity()

    (tmp_path / "a.gguf").write_bytes(b"GGUF one")
    shutil.copy(tmp_path / "a.gguf", tmp_path / "b.gguf")
    assert identity(tmp_path / "a.gguf") == identity(tmp_path / "b.gguf")

    (tmp_path / "b.gguf").write_bytes(b"GGUF other")
    assert identity(tmp_path / "a.gguf") != identity(tmp_path / "b.gguf")


def test_a_damaged_model_is_reported_with_its_path(extra, empty_cache, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\3\0\0\0")

    with pytest.raises(SetupError, match=r"could not load .*cut\.gguf"):
        open_harness(f"local:{tmp_path}/cut.gguf").prepare()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("smollm", "smollm3-3b, smollm2-135m, FILE.gguf"),
        ("missing.gguf", "no such file"),
        ("page.gguf", "not a GGUF file"),
        ("http://me:hunter2@models.invalid", "LLAMA_API_KEY"),
    ],
)
def test_a_wrong_model_is_explained(extra, tmp_path, monkeypatch, model, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.gguf").write_text("<html>")

    with pytest.raises(InputError, match=message) as refused:
        open_harness(f"local:{model}").identity()

    assert "hunter2" not in str(refused.value)


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)

    with pytest.raises(SetupError, match=r"pip install .*xllamacpp"):
        open_harness("local").identity()


@pytest.mark.parametrize(
    ("choice", "wanted"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":q8_0", ["Q8/m-Q8_0-00001-of-00002.gguf", "Q8/m-Q8_0-00002-of-00002.gguf"]),
        (":F16", ["m-F16.gguf"]),
    ],
)
def test_a_repositorys_file_is_chosen_and_downloaded_once(
    empty_cache, tmp_path, monkeypatch, choice, wanted
):
    names = ["README.md", "mmproj-F16.gguf", "m-BF16.gguf", "m-F16.gguf", "m-Q4_K_M.gguf"]
    names += [f"Q8/m-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
    asked = []
    monkeypatch.setattr(hub, "list_files", lambda repository: names)
    monkeypatch.setattr(hub, "download", lambda _, files: asked.append(files) or [tmp_path])

    for _ in range(2):
        models.read_model(f"hf.co/owner/model{choice}").fetch()

    assert asked == [wanted]
    with pytest.raises(InputError, match=r"0 GGUF files fit(.|\n)*m-F16\.gguf"):
        models.read_model("hf.co/owner/model:Q2").fetch()


def test_an_interrupted_conversion_leaves_no_half_model(empty_cache):
    def interrupted(file):
        file.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("model.gguf", interrupted)

    assert cached("model.gguf", lambda file: file.write_text("whole")).read_text() == "whole"


def test_a_users_own_server_gets_nothing_meant_for_anthropic(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-private-key")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: private\nauthorization: private")
    monkeypatch.setenv("LLAMA_API_KEY", "made-up-llama-key")

    with ScriptedModel() as server:
        events = list(events_of(open_harness(f"local:{server.url}/v1#qwen3:4b"), "Hello"))

    (request,) = server.requests
    assert events[-2:] == [Message("assistant", "Done."), Finished()]
    assert request.model == "qwen3:4b"
    assert request.headers["Authorization"] == "Bearer made-up-llama-key"
    assert "private" not in str(request.headers)
