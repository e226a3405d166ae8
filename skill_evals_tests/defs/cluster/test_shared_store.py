import io
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from skill_evals.errors import SetupError
from skill_evals.store.store import Store
from skill_evals_tests.author import JUDGED, TASK
from skill_evals_tests.defs.cluster import servers


def test_a_colleague_with_no_folder_in_common_pays_for_nothing(
    author, shared, tmp_path, monkeypatch
):
    author.skill([TASK, JUDGED])
    theirs = shutil.copytree(author.root, tmp_path / "elsewhere" / "checkout")
    first = author.run()
    assert (len(first.launches), len(first.questions)) == (4, 2)
    assert author.sql("select count(*) as n from trials") == [{"n": 4}]

    monkeypatch.chdir(theirs)
    monkeypatch.setenv("HOME", str(theirs.parent))
    second = author.run()
    assert second.requests == []
    assert second.evaluation["cases"] == first.evaluation["cases"]
    assert author.sql("select count(*) as n from trials") == [{"n": 4}]
    assert "Ahoy there" in str(author.show(second.trials("ada")[0]))
    assert not list(tmp_path.glob("**/.skill-evals/store/trials"))


def test_two_machines_that_want_a_lock_take_turns(shared, tmp_path):
    def count(machine):
        store = Store(tmp_path / str(machine))
        for _ in range(5):
            with store.lock("counter"):
                store.put("leaks/count", [*(store.get("leaks/count", list[str]) or ()), "one"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert len(Store(tmp_path).get("leaks/count", list[str])) == 20


def test_a_lease_lasts_while_its_holder_lives_and_no_longer(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("skill_evals.store.bucket.LEASE_SECONDS", 3)
    hold = (
        "import pathlib, time; from skill_evals.store import bucket, store\n"
        "bucket.LEASE_SECONDS = 3\n"
        "with store.Store(pathlib.Path()).lock('trial'): print(flush=True); time.sleep(300)"
    )
    store, at_once = Store(tmp_path), threading.Event()
    at_once.set()
    argv, log = [sys.executable, "-c", hold], tmp_path / "log"
    with servers.running(argv, log, cwd=tmp_path, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        time.sleep(5)
        with pytest.raises(CancelledError), store.lock("trial", at_once):
            pass
    with store.lock("trial"), pytest.raises(CancelledError), store.lock("trial", at_once):
        pass


def test_a_large_blob_comes_back_whole(bucket, tmp_path):
    store, content = Store(tmp_path), os.urandom(12 << 20)
    assert store.read_blob(store.put_blob(io.BytesIO(content))) == content


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_SECRET_ACCESS_KEY", "another-made-up-secret"),
        ("SKILL_EVALS_STORE", "s3://mistyped/project"),
        ("SKILL_EVALS_STORE", "/no/such/mount"),
    ],
)
def test_a_store_that_cannot_be_read_starts_no_agent(author, bucket, monkeypatch, name, value):
    author.skill([TASK])
    monkeypatch.setenv(name, value)
    ran = author.run()
    assert (ran.exit_code, ran.requests) == (3, [])
    assert os.environ["SKILL_EVALS_STORE"] in ran.stderr


@pytest.mark.parametrize("status", [403, 404, 503])
def test_storage_that_begins_to_fail_never_reads_as_missing(tmp_path, monkeypatch, status):
    pytest.importorskip("obstore")
    failing = threading.Event()

    class Storage(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = (404, b"<Error><Code>NoSuchKey</Code></Error>")
            answer = (200, b"<ListBucketResult/>") if "list-type" in self.path else answer
            code, body = (status, b"out of order") if failing.is_set() else answer
            self.send_response(code)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setattr("skill_evals.store.bucket.RETRIES", 0)
    with ThreadingHTTPServer((servers.HOST, 0), Storage) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in servers.s3_variables(server.server_port).items():
            monkeypatch.setenv(name, value)
        store = Store(tmp_path)
        assert store.get("trial", int) is None
        failing.set()
        for read in (lambda name: store.get(name, int), store.has_blob, store.names):
            with pytest.raises(SetupError, match="cannot use the store"):
                read("trial")
        server.shutdown()


def test_a_shared_folder_that_goes_away_never_reads_as_missing(folder, tmp_path):
    store = Store(tmp_path)
    folder.rmdir()
    for read in (lambda name: store.get(name, int), store.has_blob, store.names):
        with pytest.raises(SetupError, match="there is no folder"):
            read("trial")


def test_prune_refuses_a_bucket(author, bucket):
    result = author.cli("prune")
    assert (result.exit_code, "cannot prune s3://" in result.stderr) == (2, True)
