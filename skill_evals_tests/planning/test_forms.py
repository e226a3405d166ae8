"""Changes that mean nothing to an agent cost nothing, and those that might still reach it."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from skill_evals.planning.inputs import Inputs
from skill_evals.store.store import Store
from skill_evals.store.trees import get_tree
from skill_evals.trials.record import load_trial
from skill_evals_tests.author import POSITIVE, TASK

SKILL = "skills/greeter"
CREW = f"{SKILL}/evals/crew.csv"
WITH_FILE = TASK | {"files": [{"source": "evals/crew.csv", "path": "crew.csv"}]}


def git(*arguments):
    settings = ("-c", "user.name=Author", "-c", "user.email=author@example.org")
    subprocess.run(["git", *settings, *arguments], check=True, capture_output=True)


def commit():
    git("init", "-q")
    git("add", "-A")
    git("commit", "-qm", "Save")


def files(author):
    found = (author.root / "skills", author.root / ".claude-plugin")
    return [path for folder in found for path in folder.rglob("*") if path.is_file()]


def check_out_with_crlf(author, *, configured=True):
    """If it is not `configured`, as WSL sees what git for Windows wrote."""
    for path in files(author):
        path.unlink()
    git("-c", "core.autocrlf=true", "checkout", "--", ".")
    if configured:
        git("config", "core.autocrlf", "true")
    assert b"\r\n" in (author.root / SKILL / "SKILL.md").read_bytes()


def given(author, ran, name):
    """The bytes of a file that the agent with the skill got, and whether it could run it."""
    store = Store(author.root / ".skill-evals")
    trial = load_trial(store, ran.trials("ada")[0]["id"])
    tree = get_tree(store, trial.installed) | get_tree(store, trial.before)
    entry = next(entry for path, entry in tree.items() if path.endswith(name))
    return store.read_blob(entry.blob), entry.executable


@contextmanager
def as_in_0_4_0(monkeypatch):
    """It installed every file as it was on disk."""
    with monkeypatch.context() as patched:
        patched.setattr(Inputs, "as_installed", lambda self, *as_read: as_read)
        yield


def release(author, version, **more):
    manifest = {"name": "crew", "version": version, **more}
    author.write(".claude-plugin/plugin.json", json.dumps(manifest, indent=2))
    listing = {"name": "port", "plugins": [{"name": "crew", "version": version}]}
    author.write(".claude-plugin/marketplace.json", json.dumps(listing, indent=2))


@pytest.fixture
def crew(author):
    author.configure(targets=["api"], runs=1, siblings=True)
    author.skill([WITH_FILE, POSITIVE])
    author.skill(name="cook", description="Plans the meals.")
    author.write(CREW, "Ada\nGrace\n")
    author.write(f"{SKILL}/references/ranks.md", "Captain\nCook\n")
    return author


@pytest.mark.parametrize("configured", [True, False])
def test_a_checkout_with_crlf_costs_nothing_and_is_no_edit(crew, configured):
    script = {"verify": "sh evals/check.sh"}
    crew.write(f"{SKILL}/evals/check.sh", "test -f crew.csv\ntrue\n")
    crew.skill([WITH_FILE | {"checks": [script]}, POSITIVE])
    commit()
    first = crew.run()
    check_out_with_crlf(crew, configured=configured)

    planned = json.loads(crew.cli("plan", "--json").stdout)["trials"]
    assert planned == {"run": 0, "grade": 0, "reuse": 3}
    assert "edited" not in crew.cli("report").stderr
    assert crew.run().trials("ada") == first.trials("ada")
    assert crew.run("--baseline", "HEAD").launches == []


def test_an_edit_in_a_crlf_checkout_installs_what_git_will_hold(crew):
    commit()
    crew.run()
    check_out_with_crlf(crew)
    page = crew.root / SKILL / "SKILL.md"
    page.write_bytes(page.read_bytes() + b"Be brief.\r\n")

    ran = crew.run()
    assert len(ran.launches) == 1
    assert given(crew, ran, "greeter/SKILL.md")[0] == page.read_bytes().replace(b"\r\n", b"\n")


@pytest.mark.parametrize("how", ["committed", "-text", "eol=crlf", "untracked", "binary"])
def test_crlf_that_is_meant_reaches_the_agent(crew, how):
    content = b"Ada\r\nGrace\r\n" + b"\0" * (how == "binary")
    (crew.root / CREW).write_bytes(content)
    if how in ("-text", "eol=crlf"):
        crew.write(".gitattributes", f"*.csv {how}\n")
    commit()
    check_out_with_crlf(crew)
    if how == "untracked":
        git("rm", "-q", "--cached", CREW)

    assert given(crew, crew.run(), "crew.csv")[0] == content


@pytest.mark.parametrize("in_repository", [True, False])
def test_a_fixture_that_its_author_turns_to_crlf_runs_again(crew, in_repository):
    if in_repository:
        commit()
    crew.run()
    (crew.root / CREW).write_bytes(b"Ada\r\nGrace\r\n")

    assert given(crew, crew.run(), "crew.csv")[0] == b"Ada\r\nGrace\r\n"


def test_committing_a_skill_that_was_written_with_crlf_costs_nothing(crew):
    git("init", "-q")
    git("config", "core.autocrlf", "true")
    for path in files(crew):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    crew.run()
    commit()

    assert crew.reasons() == set()


def test_only_a_program_keeps_its_bit_where_every_file_is_executable(crew):
    for name, text in (("hail", "#!/bin/sh\n"), ("wave.sh", "echo\n")):
        crew.write(f"{SKILL}/scripts/{name}", text)
        (crew.root / SKILL / "scripts" / name).chmod(0o755)
    crew.write(f"{SKILL}/LICENSE", "Free to use.\n")
    crew.run()
    for path in files(crew):
        path.chmod(0o777)

    assert crew.reasons() == set()
    ran = crew.run("--fresh")
    runnable = [given(crew, ran, name)[1] for name in ("hail", "wave.sh", "ranks.md", "crew.csv")]
    assert runnable == [True, True, False, False]


def test_a_script_has_the_mode_that_git_holds_where_every_file_is_executable(crew):
    for name in ("plain.py", "marked.py"):
        crew.write(f"{SKILL}/scripts/{name}", f"#!/usr/bin/env python3\n# {name}\n")
    (crew.root / SKILL / "scripts/marked.py").chmod(0o755)
    commit()
    crew.run()
    git("config", "core.fileMode", "false")
    for path in (*files(crew), crew.root / ".git/HEAD"):
        path.chmod(0o777)
    assert crew.reasons() == set()

    crew.write(f"{SKILL}/scripts/new.py", "#!/usr/bin/env python3\n")
    (crew.root / SKILL / "scripts/new.py").chmod(0o777)
    ran = crew.run("--fresh")
    runnable = [given(crew, ran, name)[1] for name in ("plain.py", "marked.py", "new.py")]
    assert runnable == [False, True, True]
    git("add", "-A")
    assert crew.reasons() == set()


def test_a_fixture_that_alone_is_executable_stays_so(crew):
    (crew.root / CREW).chmod(0o755)

    assert given(crew, crew.run(), "crew.csv")[1]


def test_a_version_number_is_free_and_the_rest_of_a_manifest_is_not(author):
    def installed():
        plan = json.loads(author.cli("plan", "--json").stdout)
        return plan["trials"]["run"]

    def package(version, needs):
        manifest = {"version": version, "dependencies": {"docx": needs}}
        author.write(f"{SKILL}/package.json", json.dumps(manifest))

    author.skill([TASK])
    package("1.0.0", "9")
    author.write(f"{SKILL}/assets/package.json", '{"version": "1.0.0"}')
    first = author.run("--fresh")
    package("1.1.0", "9")
    assert installed() == 0
    assert author.run().evaluation["version"] == first.evaluation["version"]

    package("1.1.0", "10")
    author.write(f"{SKILL}/assets/package.json", '{"version": "2.0.0"}')
    ran = author.run("--fresh")
    assert b'"1.1.0"' in given(author, ran, "greeter/package.json")[0]
    assert b'"2.0.0"' in given(author, ran, "assets/package.json")[0]


def test_a_case_about_the_version_gets_the_manifest_that_has_it(author):
    author.skill([TASK])
    author.write(f"{SKILL}/package.json", '{"version": "1.0.0"}')
    author.run()
    author.write(f"{SKILL}/package.json", '{"version": "1.1.0"}')
    author.skill([TASK | {"checks": [{"answer_contains": "1.1.0"}]}])

    assert b"1.1.0" in given(author, author.run("--fresh"), "package.json")[0]


def test_a_version_that_is_more_than_a_label_is_installed_as_it_is(author):
    def is_free(name, text, before, after):
        author.write(f"{SKILL}/{name}", text % before)
        first = author.run().evaluation["version"]
        author.write(f"{SKILL}/{name}", text % after)
        return author.run().evaluation["version"] == first

    author.skill([TASK | {"checks": [{"answer_contains": "7.0.0"}]}])
    author.write(f"{SKILL}/CHANGELOG.md", "1.1.0")
    author.write(f"{SKILL}/uv.lock", 'version = "3.1.0"')
    own = '[project]\nauthors = [\n  "Ada",\n]\nversion = "%s"'
    assert is_free("pyproject.toml", own, "1.0.0", "1.1.0")
    assert not is_free("pyproject.toml", own, "1.0.0", "3.1.0")
    assert not is_free("pyproject.toml", '[project]\n[tool.api]\nversion = "%s"', "1.0", "2.0")
    assert not is_free("package.json", '{"version": "%s"}', "7.0.0", "7.1.0")
    assert not is_free("plugin.json", '{"version": %s}', '"1.0.0"', "1.1")
    assert not is_free("manifest.json", '{"version": %s}', 1, 2)


def test_a_store_of_0_4_0_keeps_its_trials_and_survives_a_release(crew, monkeypatch):
    crew.configure(targets=["claude"], runs=1)
    release(crew, "1.2.0")
    commit()
    check_out_with_crlf(crew)
    for path in files(crew):
        path.chmod(0o777)
    with as_in_0_4_0(monkeypatch):
        first = crew.run()
    assert given(crew, first, "crew.csv") == (b"Ada\r\nGrace\r\n", True)
    assert not (crew.root / ".skill-evals/store/forms").exists()

    assert crew.reasons() == set()
    release(crew, "1.3.0")
    assert crew.run().launches == []
    shutil.rmtree(crew.root / ".skill-evals/store/results")
    release(crew, "1.4.0")
    assert crew.reasons() == set()
    page = crew.root / SKILL / "SKILL.md"
    page.write_bytes(page.read_bytes() + b"Be brief.\r\n")
    assert json.loads(crew.cli("plan", "--json").stdout)["trials"]["run"] == 1
    release(crew, "1.4.0", description="For the crew.")
    assert json.loads(crew.cli("plan", "--json").stdout)["trials"]["run"] == 3
