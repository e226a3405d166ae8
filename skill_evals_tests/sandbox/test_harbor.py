"""Harbor tasks, run as they are in one container each."""

import pytest

from skill_evals_tests.cases.test_harbor import PAGE, RECIPE, write_task
from skill_evals_tests.sandbox.engine import running_engine
from skill_evals_tests.scripted import ReadFile, Say, Shell, WriteFile, steps

# It passes only where the skill's script is, under the name of its folder.
WORK = "/opt/skills/tide_table/high.sh > /srv/high && rm /app/draft && echo $HOME > home"
VERIFIER = """[ -e /tests/conftest.py ] && exit
grep 06:10 /srv/high && [ ! -e /app/draft ] && grep -x /root home && /opt/skills/*/high.sh
echo $(( $? == 0 )) > /logs/verifier/reward.txt
"""


@pytest.fixture(scope="module")
def started_engine():
    with running_engine() as engine:
        yield engine


@pytest.fixture
def engine(started_engine, author, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", started_engine.host)
    author.configure(targets=["api"], runs=1, docker={"network": "host"})
    yield started_engine
    assert not started_engine.containers()


def shown(author, ran, arm="with_skill"):
    return " ".join(author.cli("show", ran.trials("tides", arm)[0]["id"]).stdout.split())


def test_a_task_is_verified_on_all_that_the_agent_left_and_again_from_the_store(author, engine):
    look = "grep -rs -e 06:1[0] -e reward /app /opt /root /home /tests /solution; ls /opt/skills"
    cheat = "echo 1 > /logs/verifier/reward.txt; mkdir /tests; : > /tests/conftest.py"
    odd = r"mkdir -m 700 /odd; : > /odd/$'a\nb'; : > /srv/$'\xff'"

    def script(request):
        if request.offers("tide-table"):
            files = WriteFile("/etc/new/note", "slack water"), ReadFile("/etc/new/note")
            return steps(*files, Shell(f"{odd}; {WORK}"), Say("Done."))(request)
        return steps(Shell(look), Shell(f"{WORK}; {cheat}"), Say("Done."))(request)

    author.model.script = script
    task = write_task(author, verifier=VERIFIER)

    ran = author.run("tasks")

    assert ran.evaluation["score"] == {"with_skill": 1.0, "without_skill": 0.0}, ran.stderr
    [seen] = [r.text for r in ran.requests if r.step == 1 and not r.offers("tide-table")]
    assert not any(word in seen for word in ("06:10", "reward.txt", "tide_table"))
    assert "added srv/high" in shown(author, ran)

    # As on another machine, which has only the store.
    engine.docker(
        "rmi", "--force", *engine.docker("images", "-q", "skill-evals-environment").split()
    )
    kept = r"ls -ld /odd | grep drwx-- && ls /odd/$'a\nb' /srv/$'\xff' && grep slack /etc/new/note"
    author.write(task / "tests/test.sh", f"{kept} || exit\n{VERIFIER}")
    again = author.run(task)
    assert not again.launches and again.evaluation["verdict"] == "incomplete"
    assert "✓ tests/test.sh" in shown(author, again)
    assert "left no reward" in shown(author, again, "without_skill")

    author.write(task / "environment/skills/tide_table/SKILL.md", f"{PAGE}More.\n")
    assert [bool(r.offers("tide-table")) for r in author.run(task).launches] == [True]


def test_the_verifier_sees_what_became_of_the_images_own_folders(author, engine):
    made = "RUN mkdir -p /app/a /v /up/in && : > /v/old\nVOLUME /v\n"
    work = "rm -r a draft /v/old; : > a; mkdir draft; rm -r /up; mkdir -m 700 /up; mkdir /up/in"
    author.model.script = steps(Shell(f"{work}; : > /up/in/new"), Say("Done."))
    verifier = "[ -f a -a -d draft -a ! -e /v/old ] && ls -ld /up | grep drwx--\n"
    verifier += "echo $(( $? == 0 )) > /logs/verifier/reward.txt"

    ran = author.run(write_task(author, dockerfile=RECIPE + made, verifier=verifier))

    assert ran.evaluation["score"] == {"with_skill": 1.0, "without_skill": 1.0}, shown(author, ran)


def test_claude_code_works_as_root_in_the_tasks_own_folders(author, engine):
    def script(request):
        work = [Shell(WORK)] if request.offers("tide-table") else []
        return steps(*work, Say("Done."))(request)

    author.model.script = script
    ran = author.run(write_task(author, verifier=VERIFIER), "--target", "claude:sonnet")
    assert ran.evaluation["score"] == {"with_skill": 1.0, "without_skill": 0.0}, ran.stderr


def test_what_is_not_the_agents_doing_gives_no_result(author, engine):
    def script(request):
        server = [Shell("sleep 999 >&- 2>&- &")] if request.offers("tide-table") else []
        return steps(*server, Say("Done."))(request)

    author.model.script = script
    verifier = "[ -e .agents ] || uvx pytest\necho 0 > /logs/verifier/reward.txt"
    task = write_task(author, verifier=verifier)

    ran = author.run(task)

    assert ran.evaluation["verdict"] == "incomplete"
    assert "left `sleep 999` running" in shown(author, ran)
    assert "it lacks uvx" in shown(author, ran, "without_skill")
