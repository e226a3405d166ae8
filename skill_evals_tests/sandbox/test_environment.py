"""A case's packages or Dockerfile: built once, the same everywhere, and part of the key."""

import shutil
import sys
from pathlib import Path

import pytest

from skill_evals_tests.author import POSITIVE
from skill_evals_tests.sandbox.engine import IMAGE, running_engine
from skill_evals_tests.sandbox.packages import PASSWORD, Index, tarball, wheel
from skill_evals_tests.scripted import LoadSkill, Say, Shell, steps
from skill_evals_tests.scripted.programs import log_in_everywhere

pytestmark = pytest.mark.needs("bwrap")

TIDES = "python3 -c 'import tides; print(tides.VERSION)'"


@pytest.fixture
def cache(author, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/skill-evals/environments"


@pytest.fixture
def index(author, cache, monkeypatch):
    """As an operator sets one up: in pip.conf and .npmrc, with a password."""
    with Index() as index:
        index.release("tides", "1.0", "moon")
        index.release("moon", "1.0")
        index.publish("knots", "1.0.0")
        home = Path.home()
        url = f"http://crew:{PASSWORD}@{index.address}/simple"
        author.write(home / ".config/pip/pip.conf", f"[global]\nindex-url = {url}\n")
        token = f"//{index.address}/:_authToken=${{CREW_TOKEN}}"
        author.write(home / ".npmrc", f"registry=http://{index.address}/\n{token}\n")
        monkeypatch.setenv("CREW_TOKEN", PASSWORD)
        yield index


def task(environment, verify="true", **more):
    checks = [{"verify": verify}]
    return {
        "name": "tide",
        "prompt": "Chart it",
        "environment": environment,
        "checks": checks,
    } | more


def agent_runs(author, command):
    author.model.script = steps(Shell(command), Say("Done."))


def scores(ran):
    assert ran.json and ran.json["evaluations"], ran.stderr
    return [
        trial["score"]
        for arm in ("with_skill", "without_skill")
        for trial in ran.trials("tide", arm)
    ]


def counts(ran):
    assert ran.json, ran.stderr
    return ran.json["trials"]["ran"], ran.json["trials"]["reused"]


def files_under(*folders):
    return (path for folder in folders for path in folder.rglob("*") if path.is_file())


@pytest.mark.needs("npm")
def test_setup_the_agent_and_the_checks_have_the_same_packages_and_no_password(
    author, index, cache
):
    look = f"""{TIDES} && tides && moon && knots && node -p 'require("knots").version' &&
        node --input-type=module -e 'import k from "knots"; console.log(k.version)'"""
    said = "1.0\ntides 1.0\nmoon 1.0\nknots 1.0.0\n1.0.0\n1.0.0\n"
    verify = f"({look}) > checked && cmp checked expected && cmp checked set-up && cmp checked seen"
    setup = {"files": {"expected": said}, "commands": [f"({look}) > set-up"]}
    environment = {"python": ["tides"], "node": ["knots@1"], "programs": ["tides", "knots"]}
    author.skill([task(environment, verify, setup=setup)])
    agent_runs(author, f"({look}) > seen; env; grep -rs barnacl ~ /node_modules /etc/pip.conf")
    ran = author.run()
    assert scores(ran) == [1, 1]
    assert not any(PASSWORD in request.text for request in ran.requests)
    assert not any(PASSWORD.encode() in f.read_bytes() for f in files_under(author.root, cache))


def test_a_trial_may_install_more_and_cannot_change_the_next_ones(author, index):
    name, content = wheel("gulls", "1.0")
    (author.skill() / name).write_bytes(content)
    spoil = "echo 'VERSION = 0' >> $(python3 -c 'import tides; print(tides.__file__)')"
    work = f"! python3 -c 'import gulls' && pip install -q --no-index {name} && gulls > fresh"
    agent_runs(author, f"{spoil}; {work}; {TIDES} > seen")
    verify = f"grep -x 1.0 seen && grep gulls fresh && {TIDES} | grep -x 1.0"
    author.skill([task({"python": "tides"}, verify, files=[name])])
    assert scores(author.run("--jobs", 1)) == [1, 1]


def test_nothing_is_built_or_paid_for_twice_and_a_new_release_changes_nothing(author, index, cache):
    agent_runs(author, f"{TIDES} > seen")
    cases = [task({"python": ["tides"]}, "grep -x 1.0 seen")]
    author.skill(cases)
    assert author.reasons() == {"never run"}
    assert not (index.requests or cache.exists())
    assert counts(author.run()) == (2, 0)

    index.release("tides", "2.0")
    index.requests.clear()
    shutil.rmtree(cache)  # as on a second machine
    assert not author.reasons()
    assert counts(author.run()) == (0, 2)
    assert not (index.requests or cache.exists())

    author.skill(cases, description="Minds the tide.")
    ran = author.run()
    assert (counts(ran), scores(ran)) == ((1, 1), [1, 1])

    author.skill(
        [task({"python": "requirements.txt"}, "grep -x 1.0 seen")], description="Minds the tide."
    )
    author.write("requirements.txt", "\ufeff# as before\r\nTides==1.0  # pinned\r\n")
    assert counts(author.run()) == (0, 2)

    author.write("requirements.txt", "tides>=2")
    assert author.reasons() == {"the environment changed"}
    ran = author.run()
    assert (counts(ran), scores(ran)) == ((2, 0), [0, 0])


def test_both_arms_start_again_where_a_version_can_no_longer_be_had(author, index, cache, caplog):
    agent_runs(author, f"{TIDES} > seen")
    author.skill([task({"python": ["tides"]}, "grep -x 2.0 seen")])
    assert scores(author.run()) == [0, 0]
    index.wheels.clear()
    index.release("tides", "2.0")
    shutil.rmtree(cache)
    author.skill(description="Minds the tide.")
    ran = author.run()
    assert (counts(ran), scores(ran)) == ((2, 0), [1, 1])
    assert "can no longer be built" in ran.stderr + caplog.text


def test_packages_that_a_cleaner_took_part_of_are_installed_again(author, index, cache):
    author.skill([task({"python": ["tides"]}, TIDES)])
    author.run()
    next(cache.rglob("tides/__init__.py")).unlink()
    author.skill(description="Minds the tide.")
    ran = author.run()
    assert (counts(ran), scores(ran)) == ((1, 1), [1, 1])


def test_a_package_that_does_not_exist_is_named_before_anything_is_spent(author, index):
    author.skill([task({"python": ["tydes"]})])
    ran = author.run()
    assert (ran.exit_code, ran.requests) == (2, [])
    assert "case tide: environment: uv failed" in ran.stderr
    assert "tydes" in ran.stderr and PASSWORD not in ran.stderr


@pytest.mark.needs("npm")
def test_an_index_that_is_down_is_an_outage_and_not_bad_input(author, index):
    index.shutdown()
    index.server_close()
    author.skill([task({"python": ["tides"]})])

    ran = author.run()

    assert (ran.exit_code, ran.requests) == (3, []), ran.stderr


def test_what_a_package_runs_as_it_installs_is_confined_and_cannot_keep_a_password(author, index):
    pry = f"cat {author.root}/skill-evals.yaml > pried; touch {author.root}/planted; true"
    (author.root / "pry.tgz").write_bytes(tarball("pry", "1.0.0", scripts={"install": pry})[1])
    verify = "test -f /node_modules/pry/pried && ! test -s /node_modules/pry/pried"
    author.skill([task({"node": ["pry.tgz"]}, verify)])
    assert scores(author.run()) == [1, 1]
    assert not (author.root / "planted").exists()

    keep = {"install": "cp ~/.npmrc kept"}
    (author.root / "pry.tgz").write_bytes(tarball("pry", "1.0.0", scripts=keep)[1])
    ran = author.run()
    assert (ran.exit_code, ran.requests) == (2, [])
    assert "a password of your package index into pry/kept" in ran.stderr


def test_a_missing_program_stops_its_tasks_and_triggers_before_anything_is_spent(author):
    needs = {"environment": {"programs": ["sh", "sextant"]}}
    author.skill([task(**needs, setup="sextant --version"), POSITIVE | needs])
    ran = author.run()
    assert (ran.exit_code, ran.requests) == (3, [])
    assert '`environment` declares the program "sextant", which "tide", "hello"' in ran.stderr


def test_what_setup_installs_outside_the_workspace_is_there_for_the_checks(author, index):
    name, content = wheel("gulls", "1.0")
    (author.skill() / name).write_bytes(content)
    setup = [f"pip install -q --no-index {name}", "mkdir ~/tools && echo 51N > ~/tools/chart"]
    verify = "gulls && python3 -c 'import gulls, tides' && grep -x 51N ~/tools/chart"
    author.skill([task({"python": ["tides"]}, verify, files=[name], setup=setup)])
    agent_runs(author, "echo 0N > ~/tools/chart")
    assert scores(author.run()) == [1, 1]


def test_local_wheels_need_no_index_and_this_machines_packages_are_not_seen(author, cache):
    (author.root / "wheels").mkdir()
    for name, content in (wheel("tides", "1.0", "moon"), wheel("moon", "1.0")):
        (author.root / "wheels" / name).write_bytes(content)
    python = ["--no-index", "--find-links wheels", "wheels/tides-1.0-py3-none-any.whl"]
    author.skill([task({"python": python}, "python3 -c 'import tides, moon, msgspec'")])
    printed = author.cli("run").stdout
    assert "the Python module msgspec" in printed and "`environment`" in printed


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_a_mount_with_a_destination_is_in_the_trials_home_and_in_its_key(author, sandbox):
    author.write("ship/config", "port: Oban\n")
    mount = {"source": "ship", "destination": "~/.config/ship"}
    author.configure(targets=["api"], runs=1, sandbox=sandbox, mounts=[mount])
    setup = "cp ~/.config/ship/config seen; echo port: Hull > ~/.config/ship/config; true"
    author.skill([task({}, "grep Oban seen && grep Oban ~/.config/ship/config", setup=setup)])
    assert scores(author.run()) == [1, 1]
    assert not author.reasons()
    author.write("ship/config", "port: Wick\n")
    assert author.reasons() == {"the mounts changed"}


@pytest.mark.parametrize("target", ["claude", "codex"])
def test_a_harness_of_its_own_has_the_packages_in_a_trigger_too(author, index, monkeypatch, target):
    log_in_everywhere(author.model, monkeypatch)

    def script(request):
        if request.step == 0:
            return Shell("tides")
        return LoadSkill("greeter") if "tides 1.0" in request.text else Say("No tides.")

    author.model.script = script
    author.skill([POSITIVE | {"environment": {"python": ["tides"]}}])
    ran = author.run("--target", target)
    assert (ran.exit_code, counts(ran)) == (0, (1, 0))
    assert [trial["loaded"] for trial in ran.trials("hello")] == [True]


@pytest.fixture(scope="module")
def started_engine():
    with running_engine() as engine:
        yield engine


@pytest.fixture
def engine(started_engine, author, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", started_engine.host)
    return started_engine


def test_packages_are_installed_and_used_in_containers(author, index, engine):
    docker = {"image": IMAGE, "network": "host"}
    author.configure(
        targets=["api"], runs=1, sandbox="docker", docker=docker, mounts=[sys.base_prefix]
    )
    agent_runs(author, "test -e /.dockerenv && tides > seen")
    author.skill([task({"python": ["tides"]}, f"grep 'tides 1.0' seen && {TIDES}")])
    assert scores(author.run()) == [1, 1]


def test_a_dockerfile_is_keyed_by_what_it_installs_and_not_by_the_build(author, engine):
    def built():
        return engine.docker("images", "--quiet", "skill-evals-environment").split()

    author.configure(targets=["api"], runs=1, docker={"network": "host"})
    engine.import_image("harbour")
    folder = author.skill() / "evals"
    steps = "COPY sextant /bin/\nRUN mkdir -p /var/log && echo $RANDOM > /var/log/built"
    author.write(folder / "Dockerfile", f"FROM harbour\n{steps}\n")
    author.write(folder / "sextant", "#!/bin/sh\necho 51N\n")
    (folder / "sextant").chmod(0o755)
    agent_runs(author, "sextant > seen")
    environment = {"dockerfile": "evals/Dockerfile", "programs": ["sextant"]}
    author.skill([task(environment, "grep 51N seen && sextant")])
    assert author.reasons() and not built()
    assert scores(author.run()) == [1, 1]

    engine.docker("rmi", "--force", *built())
    author.write(folder / "notes.md", "Not copied.")
    assert counts(author.run()) == (0, 2) and not built()
    assert counts(author.run("--runs", 2)) == (2, 2)

    engine.docker("rmi", "--force", *built())
    engine.import_image("harbour", "ENV RELEASE=2")
    assert counts(author.run("--runs", 3)) == (6, 0)
