"""Real S3, PostgreSQL and Redis servers on loopback. Each yields its clients' variables."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

HOST, BUCKET = "127.0.0.1", "evals"
KEY, SECRET = "made-up-s3-key", "made-up-s3-secret"
# Debian keeps PostgreSQL's server off PATH.
POSTGRES = shutil.which("postgres") or max(
    Path("/usr/lib/postgresql").glob("*/bin/postgres"), default=None
)


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def wait_until(condition, what, seconds=360):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


def kill(process):
    """With all that it started, as a power cut would."""
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        parent.suspend()
        for one in (*parent.children(recursive=True), parent):
            with suppress(psutil.Error):
                one.kill()
        process.wait()


@contextmanager
def running(argv, log, **options):
    with log.open("ab") as output:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(list(map(str, argv)), **pipes | options)
    try:
        yield process
    finally:
        kill(process)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def s3_variables(port):
    return {
        "SKILL_EVALS_STORE": f"s3://{BUCKET}/project",
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "NO_PROXY": HOST,
    }


@contextmanager
def s3(folder):
    from obstore.store import S3Store

    parts = ("master", "volume", "filer", "s3")
    flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "team", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    argv = [
        *("weed", "server", "-s3", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"),
        *("-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=32"),
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]
    variables = s3_variables(ports["-s3.port"])
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    with running(argv, folder / "weed.log", cwd=folder, env=env):
        wait_until(lambda: listens(ports["-s3.port"]), "SeaweedFS", 90)
        # SeaweedFS makes a bucket when an administrator first writes to it.
        S3Store(
            BUCKET,
            endpoint=variables["AWS_ENDPOINT_URL"],
            access_key_id=KEY,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
        ).put("ready", b"yes")
        yield variables


@contextmanager
def redis(folder):
    [port] = free_ports(1)
    argv = ["redis-server", "--bind", HOST, "--port", port, "--save", ""]
    with running(argv, folder / "redis.log", cwd=folder):
        wait_until(lambda: listens(port), "Redis", 30)
        url = f"redis://{HOST}:{port}/0"
        yield {"CELERY_BROKER_URL": url, "CELERY_RESULT_BACKEND": url}


@contextmanager
def postgres(folder):
    programs, [port] = Path(POSTGRES).resolve().parent, free_ports(1)
    with tempfile.TemporaryDirectory() as data:
        options = {"cwd": data}
        if os.geteuid() == 0:  # which PostgreSQL refuses to be
            shutil.chown(data, "nobody")
            options["user"] = "nobody"
        make = [programs / "initdb", "-D", data, "-U", "dagster", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(make, check=True, capture_output=True, **options)
        argv = [programs / "postgres", "-D", data, "-h", HOST, "-p", port, "-k", data, "-F"]
        with running(argv, folder / "postgres.log", **options) as server:
            ask = [programs / "pg_isready", "-q", "-h", HOST, "-p", str(port)]
            wait_until(lambda: subprocess.call(ask) == 0, "PostgreSQL", 60)
            try:
                url = f"postgresql+psycopg2://dagster@{HOST}:{port}/postgres"
                yield {"DAGSTER_POSTGRES_URL": url}
            finally:
                server.send_signal(signal.SIGINT)  # a kill would leave its shared memory behind
                server.wait(30)
