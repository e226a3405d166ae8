"""Trials, and Dagster's runs, in containers. One file, so that its tests share an engine."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import dagster as dg
import psutil
import pytest
import yaml

import skill_evals
from skill_evals.defs import PROJECT_VARIABLE
from skill_evals.defs.serving import CONFIGURATION
from skill_evals.errors import SetupError
from skill_evals.sandbox.sandbox import Sandbox, open_box
from skill_evals.settings import DockerRules
from skill_evals_tests.author import BODY, JUDGED, TASK
from skill_evals_tests.defs.instances import instance_of
from skill_evals_tests.harnesses.test_api_examples import (
    EXAMPLES,
    FLAGS_WITH_GIFT_CARDS,
    SEARCH_FLAG,
)
from skill_evals_tests.sandbox.engine import IMAGE, running_engine
from skill_evals_tests.scripted import LoadSkill, Say, Shell, steps

# The scripted model listens on this machine's loopback.
RULES = {"image": IMAGE, "network": "host"}


@pytest.fixture(scope="module")
def started_engine():
    with running_engine() as engine:
        yield engine


@pytest.fixture
def engine(started_engine, isolated, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", started_engine.host)
    yield started_engine
    assert not started_engine.containers()


def configure(author, target="api", docker=RULES, **more):
    mounts = [sys.base_prefix]
    author.configure(
        targets=[target], runs=1, sandbox="docker", docker=docker, mounts=mounts, **more
    )


def box(env=None, hidden=(), mounts=(), network=True, **rules):
    sandbox = Sandbox("docker", hidden, mounts, DockerRules(**RULES | rules))
    return open_box(sandbox, env, network=network)


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def test_feature_flags_is_worked_and_verified_in_containers_by_claude_code(author, engine):
    def script(request):
        if not request.offers("feature-flags"):
            return Say("Done.")
        work = f"echo '{json.dumps(FLAGS_WITH_GIFT_CARDS)}' > flags.json"
        if "gift cards" not in request.prompt:
            work = f"""echo '{json.dumps(SEARCH_FLAG)}' > flags.json
                sed -i 's/enabled("checkout.free_shipping")/True/' shop.py
                echo checkout.free_shipping > retired-flags.txt"""
        only_in_docker = Shell(f"test -e /.dockerenv || exit\n{work}")
        return steps(LoadSkill("feature-flags"), only_in_docker, Say("Done."))(request)

    author.model.script = script
    configure(author, "claude:sonnet")
    folder = shutil.copytree(EXAMPLES / "feature-flags", author.root / "feature-flags")

    ran = author.run(folder, "--case", "add", "--case", "retire")

    assert ran.evaluation["score"] == {"with_skill": 1.0, "without_skill": 0.0}, ran.stderr


def test_trials_are_reused_until_the_image_or_a_limit_changes(author, engine):
    author.skill([TASK])
    engine.docker("tag", IMAGE, "mine")
    configure(author, docker=RULES | {"image": "mine"})
    assert len(author.run().launches) == 2

    configure(author, docker=RULES | {"memory": "4GB"})
    assert not author.reasons()
    configure(author, docker=RULES | {"memory": "1g"})
    assert author.reasons() == {"the sandbox changed"}
    engine.import_image("mine", "ENV REBUILT=1")
    configure(author, docker=RULES | {"image": "mine"})
    assert author.reasons() == {"the sandbox changed"}


def test_setup_and_stand_ins_reach_the_agent_and_the_verifying_command(author, engine):
    case = TASK | {"setup": ["deploy > log"], "stand_ins": {"deploy": "echo pretend"}}
    author.skill([case | {"checks": [{"verify": "deploy | grep -qf - log && test -e done"}]}])
    author.model.script = steps(Shell("deploy >> log && echo > done"), Say("Done."))
    configure(author, network=False)

    assert author.run().evaluation["score"] == {"with_skill": 1.0, "without_skill": 1.0}


def test_a_command_has_no_privileges_and_no_network_when_it_is_off(engine):
    with box(network=False) as opened:
        said = opened.run_command("id -un; cat /proc/self/status /proc/net/dev; : > /x", 60).output

    assert said.startswith("agent\n") and "Uid:\t65534" in said
    assert "CapBnd:\t0000000000000000" in said and "NoNewPrivs:\t1" in said
    assert [line.split()[0] for line in said.split("compressed\n")[1].splitlines()[:-1]] == ["lo:"]
    assert "Read-only file system" in said


def test_memory_processes_and_time_are_limited(engine):
    with box(memory="32m", processes=8) as opened:
        hungry = opened.run_command("exec tail /dev/zero", 60)
        many = opened.run_command("sh -c 'for n in 1 2 3 4 5 6 7 8 9; do sleep 60 & done'", 60)
        slow = opened.run_command("sleep 600", 1)

    assert hungry.exit_code == 137
    assert "fork" in many.output.lower()
    assert slow.exit_code is None


def test_the_evals_stay_hidden_inside_a_mount_which_is_read_only(engine, tmp_path):
    shown = tmp_path / 'a, "b"'
    (shown / "evals").mkdir(parents=True)
    for name in ("tool", "EVAL.yaml", "evals/key"):
        (shown / name).write_text(f"<{name}>")
        (shown / name).chmod(0o666)

    with box(hidden=(shown / "evals", shown / "EVAL.yaml"), mounts=(shown,)) as opened:
        said = opened.run_command(f"cd '{shown}'; grep -rh '<' .; cat EVAL.yaml; : > tool", 60)

    assert said.output.count("<") == 1 and "<tool>" in said.output
    assert (shown / "tool").read_text() == "<tool>"


def test_a_secret_reaches_the_agent_but_neither_the_engine_nor_a_command_line(engine):
    secret = "made-up 'secret'\nof $two lines"
    argv = ["bash", "-c", 'echo "$TOKEN"; cat; sleep 600']
    with box({"TOKEN": secret}) as opened, opened.start_agent(argv, {}, b"asked\n") as agent:
        lines = agent.lines()
        assert b"\n".join(next(lines) for _ in range(3)).decode() == f"{secret}\nasked"
        assert "made-up" not in engine.docker("inspect", *engine.containers())
        assert "made-up" not in str([child.cmdline() for child in psutil.Process().children()])
        opened.stop()
        assert not list(lines)


def test_no_container_outlives_a_command_that_is_killed(author, engine):
    author.skill([TASK])
    author.model.script = steps(Shell("sleep 600"), Say("Done."))
    configure(author)

    with author.start("run") as command:
        try:
            wait_for(lambda: engine.docker("ps", "--quiet"))
        finally:
            command.kill()

    wait_for(lambda: not engine.containers())


def test_a_container_that_cannot_start_is_not_a_command_that_failed(engine):
    engine.import_image("no-bash", "ENV PATH=/nowhere")
    with box(image="no-bash") as opened, pytest.raises(SetupError, match="did not start"):
        opened.run_command("true", 60)


@pytest.mark.parametrize(
    ("settings", "status", "said"),
    [
        ({"docker": {"image": "absent"}}, 3, 'no image "absent"'),
        ({"docker": {"memory": "lots"}}, 2, "docker.memory"),
        ({"target": "claude:sonnet", "network": False}, 2, "with the network off"),
        ({"target": "claude:sonnet", "docker": RULES | {"network": "absent"}}, 3, "absent"),
    ],
)
def test_what_cannot_work_is_refused_before_spending(author, engine, settings, status, said):
    author.skill([JUDGED])
    configure(author, **settings)

    ran = author.cli("run")

    assert (ran.exit_code, author.model.requests) == (status, []), ran.output
    assert said in ran.output


def test_doctor_proves_the_container_and_reports_an_engine_that_is_down(
    author, engine, monkeypatch
):
    configure(author, "claude")
    well = author.cli("doctor")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{engine.folder}/absent.sock")
    down = author.cli("doctor")

    assert well.exit_code == 0 and "docker, image sha256:" in well.stdout
    assert down.exit_code == 3 and "absent.sock" in down.stdout


def test_dagster_launches_a_run_in_a_container(author, engine):
    pytest.importorskip("dagster_docker")
    author.configure(targets=["api"], runs=1, sandbox="none")
    author.skill([TASK])
    partition = f"greeter on {author.run().evaluation['target']}"
    author.skill(body=f"{BODY} Be brief.")
    variables = author.model.env() | {PROJECT_VARIABLE: str(author.root)}
    code = {sys.prefix, sys.base_prefix, Path(skill_evals.__file__).parents[1]}
    volumes = [f"{author.root}:{author.root}", *(f"{path}:{path}:ro" for path in code)]
    launcher = {"module": "dagster_docker", "class": "DockerRunLauncher"}
    launcher["config"] = RULES | {
        "env_vars": [*variables, f"PATH={Path(sys.executable).parent}:/bin"],
        "container_kwargs": {"auto_remove": True, "volumes": volumes},
    }
    # With no queue, the run needs no daemon.
    unqueued = {"module": "dagster._core.run_coordinator", "class": "DefaultRunCoordinator"}
    settings = yaml.safe_load(CONFIGURATION) | {"run_launcher": launcher}
    del settings["run_queue"]
    home = author.root / ".skill-evals/dagster"
    author.write(home / "dagster.yaml", yaml.safe_dump(settings | {"run_coordinator": unqueued}))
    seen = len(author.model.requests)

    launch = [sys.executable, "-m", "dagster", "job", "launch", "-j", "evaluate"]
    launch += ["-m", "skill_evals.defs.definitions"]
    launch += ["--tags", json.dumps({"dagster/partition": partition})]
    subprocess.run(launch, env=os.environ | variables | {"DAGSTER_HOME": str(home)}, check=True)
    wait_for(lambda: not engine.containers())

    with instance_of(author) as instance:
        [run] = instance.get_runs(dg.RunsFilter(job_name="evaluate"))
    assert run.is_success and run.tags["docker/container_id"]
    assert [r.offers("greeter") for r in author.model.requests[seen:] if r.step == 0] == [True]
    assert not author.reasons()
