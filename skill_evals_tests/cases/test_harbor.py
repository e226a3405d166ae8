"""Reading Harbor tasks, and what their verifiers print."""

import json
import subprocess

import pytest

from skill_evals.cases.environment import CONTAINER, CONTEXT, DOCKERFILE
from skill_evals.cases.harbor import read_task
from skill_evals.grading.checks.reward import obstacle_in
from skill_evals_tests.sandbox.engine import IMAGE

PAGE = "---\nname: tide-table\ndescription: Finds high water.\n---\nRun high.sh.\n"
RECIPE = f"FROM {IMAGE}\nWORKDIR /app\nCOPY draft .\nCOPY skills /opt/skills\nENV HOME=/root\n"


def write_task(author, config="", dockerfile=RECIPE, verifier="true", name="tides"):
    task = author.root / "tasks" / name
    for path, text in {
        "task.toml": f'version = "1.0"\n{config}',
        "instruction.md": "<!-- a canary GUID -->\n\nWrite the time of high water to /srv/high.\n",
        "environment/Dockerfile": dockerfile.replace("ENV HOME", "RUN mkdir /srv\nENV HOME"),
        "environment/draft": "To be removed.",
        "environment/skills/tide_table/SKILL.md": PAGE,
        "environment/skills/tide_table/high.sh": "#!/bin/sh\necho 06:10\n",
        "tests/test.sh": verifier,
        "solution/solve.sh": "echo 06:10 > /srv/high\n",
    }.items():
        author.write(task / path, text)
    (task / "environment/skills/tide_table/high.sh").chmod(0o755)
    return task


def recipe_of(task):
    [case] = read_task(task).cases
    return {file.path: file.read() for file in case.environment.files}


def test_a_task_is_one_case_for_all_of_its_skills(author):
    config = '[agent]\ntimeout_sec = 90\n[environment]\nallow_internet = false\nmemory = "8G"\n'
    task = write_task(author, config + 'env = {KEY = "${PORT_KEY}", UNIT = "${UNIT:-m}"}')

    suite = read_task(task)

    [case] = suite.cases
    assert (suite.skill.name, [m.name for m in suite.skill.members]) == (
        "tides+whole",
        ["tide-table"],
    )
    assert case.prompt == "Write the time of high water to /srv/high."
    assert (case.timeout, case.network, case.secrets) == (90, False, ("PORT_KEY",))
    assert case.env == {"KEY": "[secret:PORT_KEY]", "UNIT": "m"}
    assert [file.path for file in case.solution.files] == ["solution/solve.sh"]
    assert json.loads(recipe_of(task)[CONTAINER])["memory_mb"] == 8192


def test_a_task_saved_on_windows_is_the_same_task(author):
    task = write_task(author, verifier="#!/bin/bash\ntrue\n")
    author.write(task / "tests/more.sh", "set -e\n")
    (task / "tests/rows.csv").write_bytes(b"a\r\n")
    clean = read_task(task).cases
    assert b"a\r\n" in [file.content for file in clean[0].checks[0].files]
    scripts = "tests/test.sh", "tests/more.sh"
    for path in ("task.toml", "instruction.md", "environment/Dockerfile", *scripts):
        (task / path).write_bytes(
            b"\xef\xbb\xbf" + (task / path).read_bytes().replace(b"\n", b"\r\n")
        )
    assert read_task(task).cases == clean


@pytest.mark.parametrize(
    ("line", "places"),
    [
        ("COPY skills/ /root/.claude/skills", [[".", "/root/.claude/skills"]]),
        ("copy --chown=1 ./skill[s] \\\n  ./lib/", [[".", "/app/lib/"]]),
        ("COPY . .", [[".", "/app/skills"]]),
        ('ENV TO=/x\nCOPY ["draft", "skills/tide_table", "$TO/"]', [["tide_table", "/x/"]]),
        ("COPY skills /a/s\nFROM x AS b\nCOPY --from=0 /a /b\nFROM b", [[".", "/b/s"]]),
        ("COPY skills /s\nRUN true && \\\n cp -r /s/* /t/; true", [[".", "/s"], [".", "/t"]]),
        ("COPY skills /s\nRUN cp -r /s /t/ 2>/dev/null", [[".", "/s"], [".", "/t/s"]]),
        ("COPY skills /s\nRUN mv /s/one two", [[".", "/s"], ["one", "/app/two"]]),
    ],
)
def test_the_image_has_no_skill_however_the_dockerfile_copies_them(author, line, places):
    task = write_task(author, dockerfile=f"FROM x\nWORKDIR /app\n{line}\nCOPY more /more\n")
    author.write(task / "environment/more/copy/SKILL.md", PAGE)
    author.write(task / "environment/more/chart", "kept")

    recipe = recipe_of(task)

    assert json.loads(recipe[CONTAINER])["skills"] == places
    assert {*recipe} - {f"{CONTEXT}/draft", f"{CONTEXT}/Dockerfile"} == {
        DOCKERFILE,
        CONTAINER,
        f"{CONTEXT}/more/chart",
    }
    assert b"tide_table" not in recipe[DOCKERFILE]


def test_a_commit_as_the_baseline_has_its_skills_in_the_same_places(author):
    task = write_task(author)
    commit = "git -c user.name=a -c user.email=a@example.invalid commit -qm first"
    subprocess.run(f"git init -q && git add tasks && {commit}", shell=True, check=True)

    def trials_to_run(*more):
        planned = json.loads(author.cli("plan", "tasks", "--json", *more).stdout)
        return [step for one in planned["evaluations"] for step in one["steps"]]

    assert trials_to_run("--baseline", "HEAD") == trials_to_run() == trials_to_run("--whole")
    author.write(task / "environment/skills/tide_table/high.sh", "echo 07:00")
    assert len(trials_to_run("--baseline", "HEAD")) > len(trials_to_run())


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("[environment]\ngpus = 1", "needs a GPU"),
        ('[[steps]]\nname = "one"', "has several steps"),
        ('[agent]\nnetwork_mode = "allowlist"', "limits the network"),
        ('[verifier.env]\nKEY = "${JUDGE_KEY}"', '"JUDGE_KEY" to its verifier alone'),
        ("[agent", "not valid TOML"),
        ('[agent]\ntimeout_sec = "soon"', "timeout_sec"),
    ],
)
def test_a_task_that_cannot_run_is_named_and_stops_no_other(author, config, said):
    write_task(author, name="3d-tides")
    write_task(author, config, name="odd")

    planned = author.cli("plan", "tasks", "--json")

    assert said in " ".join(planned.stderr.split())
    assert [one["skill"] for one in json.loads(planned.stdout)["evaluations"]] == ["3d-tides+whole"]


FAILED = "=== 2 failed, 1 passed in 0.31s ==="
IMPORT = "../tests/test_it.py:3: in <module>\n    import {0}\nE   ModuleNotFoundError: No module named '{0}'"  # noqa: E501


@pytest.mark.parametrize(
    ("output", "is_the_agents"),
    [
        (FAILED, True),
        (f"W: Failed to fetch InRelease\n{FAILED}", True),
        (IMPORT.format("almanac"), True),
        ("/tests/test.sh: line 4: almanac: command not found", True),
        ("curl: (6) Could not resolve host: example.invalid", False),
        ("ERROR: No matching distribution found for pytest", False),
        ("/usr/bin/python3: No module named pytest", False),
        (IMPORT.format("pandas"), False),
        (f"E   URLError: Temporary failure in name resolution\n{FAILED}", False),
        ("/tests/test.sh: line 9:    41 Killed    pytest", False),
    ],
)
def test_a_low_reward_counts_only_if_the_verifier_did_its_work(output, is_the_agents):
    assert (not obstacle_in(output, "Write almanac.py")) == is_the_agents
