"""Rounds of the fault test: a run meets one fault, and a rerun must make up for it."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from skill_evals_tests.runner.faults.rig import JOBS, Rig, on_own_disk
from skill_evals_tests.scripted import Drop, Fail, ScriptedModel
from skill_evals_tests.scripted.programs import harness_path

REPOSITORY = Path(__file__).parents[3]
# What a clean run asks of the model: 15 steps of agents, and 6 questions.
REQUESTS = 21


@dataclass
class Harm:
    """`landed` is false where the command had ended before the fault came."""

    landed: bool = True
    # How many trials and questions were under way in what was killed, at most.
    in_flight: int = 0
    # Trials and answers that a damaged file belonged to, and trials that it was the record of.
    trials: set = field(default_factory=set)
    answers: int = 0
    records: set = field(default_factory=set)
    detail: str = ""


def kill_the_command(rig, chance, *flags):
    _start_and_wait_a_while(rig, chance, *flags)
    os.kill(rig.pid, signal.SIGKILL)
    return Harm(rig.wait()[0] == -signal.SIGKILL, in_flight=JOBS)


def kill_an_agent(rig, chance):
    rig.start()
    rig.await_request(chance.randint(0, 4))
    time.sleep(chance.uniform(0, 0.1))
    landed = False
    while not landed and rig.running():
        with suppress(psutil.Error):
            started = psutil.Process(rig.pid).children(recursive=True)
            agents = [p for p in started if p.name() == "claude" and "--session-id" in p.cmdline()]
            if agents:
                chance.choice(agents).kill()
                landed = True
        time.sleep(0.02)
    rig.wait()
    return Harm(landed, in_flight=1)


def fill_the_disk(rig, chance):
    _start_and_wait_a_while(rig, chance)
    rig.fill_disk()
    _, _, errors = rig.wait()
    rig.free_disk()
    return Harm("No space left" in errors)


def truncate_a_file(rig, chance):
    """In a new sample, and half of the time after a kill, when more of the files are needed."""
    harm = Harm()
    if chance.random() < 0.5:
        harm = kill_the_command(rig, chance, "--fresh")
    else:
        rig.start("--fresh")
        rig.wait()
    kinds = defaultdict(list)
    for path in sorted(rig.state.rglob("*")):
        # That one is the user's to edit.
        if path.is_file() and path.stat().st_size and path.name != ".gitignore":
            kinds[path.relative_to(rig.state).parts[:2]].append(path)
    harm.landed = bool(kinds)
    if kinds:
        path = chance.choice(kinds[chance.choice(sorted(kinds))])
        for trial, (record, blobs) in stored_trials(rig).items():
            harm.records |= {trial} if path == record else set()
            harm.trials |= {trial} if path == record or path.name in blobs else set()
        harm.answers, harm.detail = int("answers" in path.parts), str(path.relative_to(rig.state))
        os.truncate(path, chance.randrange(path.stat().st_size))
    return harm


def fail_requests(rig, chance):
    failures = [Fail(429), Fail(500), Fail(529), Drop()]
    rig.failure = lambda: chance.choice(failures) if chance.random() < 1 / 3 else None
    rig.start()
    rig.wait()
    rig.failure = lambda: None
    return Harm(rig.requests != REQUESTS)


CHEAP_FAULTS = [kill_the_command, fill_the_disk, truncate_a_file, fail_requests]
FAULTS = [*CHEAP_FAULTS, kill_an_agent, *CHEAP_FAULTS, truncate_a_file]


def _start_and_wait_a_while(rig, chance, *flags):
    rig.start(*flags)
    rig.await_request(chance.randint(0, REQUESTS))
    time.sleep(chance.uniform(0, 0.1))


def stored_trials(rig):
    """Each finished trial with a whole record, that record's path, and the blobs that it needs."""
    store, found = rig.state / "store", {}
    for path in store.glob("trials/*/*.json"):
        with suppress(json.JSONDecodeError):
            record = json.loads(path.read_bytes())
            trees = [record[part] for part in ("before", "after", "installed")]
            blobs = {record["raw"], *trees}
            for tree in trees:
                with suppress(json.JSONDecodeError):
                    entries = json.loads((store / "blobs" / tree[:2] / tree).read_bytes())
                    blobs |= {entry.get("blob") for entry in entries.values()}
            if not record.get("error"):
                found[record["prompts"][0].split()[-1], record["has_skill"]] = path, blobs
    return found


def verdict(rig):
    rig.start()
    status, printed, errors = rig.wait()
    assert printed, errors
    [found] = printed["evaluations"]
    trials = [
        (case["id"], trial["arm"], trial["outcome"], trial["score"], trial["failed_checks"])
        for case in found["cases"]
        for trial in case["trials"]
    ]
    return status, trials, *(found[part] for part in ("verdict", "score", "lift", "gate"))


def play(rig, fault, chance, clean):
    """Raises AssertionError if anything was lost, paid for twice, or judged otherwise."""
    harm = fault(rig, chance)
    kept = set(stored_trials(rig)) - harm.trials
    answered = len(list(rig.state.glob("store/answers/*/*.json"))) - harm.answers
    answers_before = rig.answers
    reached = verdict(rig)
    assert reached == clean, f"{harm}: {reached} is not {clean}"
    assert not rig.launched & kept, f"{harm}: {rig.launched & kept} were stored, and ran again"
    assert harm.records <= rig.launched, f"{harm}: the damage went unnoticed"
    damaged_and_run = len(harm.trials & rig.launched)
    asked = rig.answers - answers_before
    assert asked <= len(rig.trials) - answered + damaged_and_run, f"{harm}: asked again"
    twice = sum(rig.finished[trial] - 1 for trial in rig.trials - harm.trials)
    twice += max(0, rig.answers - len(rig.trials) - harm.answers - damaged_and_run)
    assert twice <= harm.in_flight, f"{harm}: {twice} paid for twice, of {rig.finished}"
    return harm.landed


def play_all(scratch, first, count, seed):
    met, landed, failed, clean = Counter(), Counter(), 0, {}
    with ScriptedModel() as model:
        os.environ.update(model.env())
        rig = Rig(scratch, scratch / "disk", model)
        for number in range(first, first + count):
            fault = FAULTS[number % len(FAULTS)]
            target = "claude" if fault is kill_an_agent else "api"
            if target not in clean:
                rig.reset(target)
                clean[target] = verdict(rig)
                assert clean[target][1][0][2] == "pass", clean[target]
                assert rig.finished.total() == rig.answers == len(rig.trials)
            rig.reset(target)
            name = fault.__name__.replace("_", " ")
            met[name] += 1
            try:
                landed[name] += play(rig, fault, random.Random(f"{seed} {number}"), clean[target])
                print(f"round {number}, {name}: nothing lost", file=sys.stderr)
            except AssertionError as error:
                failed += 1
                print(f"round {number}, {name}: FAILED: {error}", file=sys.stderr)
    for name, times in met.items():
        print(f"{name}: {times} rounds, and the fault took effect in {landed[name]}")
    print(f"{count - failed} of {count} rounds lost nothing")
    return int(failed > 0)


def run_rounds(count, *, first=0, seed=0, **options):
    """In a process of its own, with a small disk, a fresh home folder and no variable of ours."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name in ("disk", "home", "certificates"):
            (scratch / name).mkdir()
        path = f"{harness_path(scratch / 'programs')}{os.pathsep}{os.defpath}"
        env = {"HOME": str(scratch / "home"), "PATH": path, "LANG": "C.UTF-8"}
        env["PYTHONPATH"] = str(REPOSITORY)
        env["SSL_CERT_DIR"] = str(scratch / "certificates")  # or each trial reads the system's
        argv = [sys.executable, "-m", __spec__.name, scratch, first, count, seed]
        return subprocess.run(on_own_disk(scratch / "disk", argv), env=env, cwd=scratch, **options)


if __name__ == "__main__":
    sys.exit(play_all(Path(sys.argv[1]), *map(int, sys.argv[2:])))
