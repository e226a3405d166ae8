"""deploy/dagster.yaml on real servers: a daemon and two workers, of which one is killed."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg2

from skill_evals_tests.author import TASK, Author, greeter
from skill_evals_tests.defs.cluster import servers
from skill_evals_tests.scripted import ScriptedModel

REPOSITORY = Path(__file__).parents[3]
PROGRAMS = Path(sys.executable).parent
JOBS = 4
WORKER = ["-A", "dagster_celery.app", "worker", "--concurrency=1", "--disable-prefetch"]


@dataclass
class Outcome:
    started: dict[str, int]  # trials, by worker
    in_flight: int  # on the killed worker
    runs: dict[str, int]  # of `evaluate`, by status
    started_by_colleague: int
    trials_stored: int


def lose_a_worker(folder, store_variables, trials):
    """Two skills, one for each worker. Each machine has its own API key, to count its trials."""
    repeats, kill_after = trials // 4, trials // 4
    in_flight, dead, counting = [], threading.Event(), threading.Lock()
    admitted = []

    def stalls_half_way(request):
        with counting:
            if request.step == 0 and _sender(request) == "doomed":
                (admitted if len(admitted) < kill_after else in_flight).append(request)
            stalls = any(request is one for one in in_flight)
        if stalls:
            dead.wait()
        return greeter(request)

    with ExitStack() as stack:
        shared = store_variables | {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        shared |= stack.enter_context(servers.postgres(folder))
        shared |= stack.enter_context(servers.redis(folder))
        model = stack.enter_context(ScriptedModel(stalls_half_way))
        stack.callback(dead.set)
        names = ("doomed", "survivor", "daemon")
        machines = {name: _machine(folder / name, model, repeats, shared) for name in names}

        def start(machine, program, *arguments):
            argv, log = [PROGRAMS / program, *arguments], folder / f"{machine}.log"
            return stack.enter_context(servers.running(argv, log, **machines[machine]))

        def call(program, *arguments):
            argv = [PROGRAMS / program, *arguments]
            done = subprocess.run(argv, capture_output=True, text=True, **machines["daemon"])
            assert done.returncode in (0, 1, 4), done.stderr  # a verdict, whatever the gate says
            return done.stdout

        def query(sql):
            with closing(psycopg2.connect(database)) as link, link.cursor() as cursor:
                with suppress(psycopg2.errors.UndefinedTable):
                    cursor.execute(sql)
                    return [row[0] for row in cursor.fetchall()]
                return []

        def runs():
            return Counter(query("select status from runs where pipeline_name = 'evaluate'"))

        database = shared["DAGSTER_POSTGRES_URL"].replace("+psycopg2", "")
        code = ("-m", "skill_evals.defs.definitions")
        start("daemon", "dagster-daemon", "run", *code)
        doomed = start("doomed", "celery", *WORKER, "-n", "doomed@test")
        start("survivor", "celery", *WORKER, "-n", "survivor@test")
        partitions = "select partition from dynamic_partitions"
        servers.wait_until(lambda: len(query(partitions)) == 2, "the sensor to find the skills")
        for partition in query(partitions):
            tags = json.dumps({"dagster/partition": partition})
            start("daemon", "dagster", "job", "launch", *code, "-j", "evaluate", "--tags", tags)
        servers.wait_until(lambda: len(in_flight) == JOBS, "half of one worker's trials")
        servers.kill(doomed)
        dead.set()
        servers.wait_until(lambda: runs()["SUCCESS"] == 2, "the retry")
        call("skill-evals", "run")
        counted = call("skill-evals", "sql", "select count(*) as n from trials", "--json")
        stored = json.loads(counted)[0]["n"]
        started = Counter(_sender(request) for request in model.requests if request.step == 0)
        by_colleague = started.pop("daemon", 0)
        return Outcome(dict(started), len(in_flight), dict(runs()), by_colleague, stored)


def _machine(folder, model, repeats, shared):
    """A checkout, a home and a Dagster folder of its own."""
    author = Author(folder / "project", model)
    author.configure(targets=["api"], runs=repeats, jobs=JOBS)
    for name in ("greeter", "welcomer"):
        author.skill([TASK | {"prompt": f"Greet the {name}"}], name=name)
    own = {name: folder / name.lower() for name in ("HOME", "DAGSTER_HOME")}
    for place in own.values():
        place.mkdir()
    shutil.copy(REPOSITORY / "deploy" / "dagster.yaml", own["DAGSTER_HOME"])
    own["SKILL_EVALS_PROJECT"] = author.root
    env = shared | model.env() | {name: str(place) for name, place in own.items()}
    env["ANTHROPIC_API_KEY"] = f"made-up-key-of-{folder.name}"
    return {"cwd": author.root, "env": env}


def _sender(request):
    return (request.headers["x-api-key"] or request.headers["Authorization"]).rpartition("-")[2]
