"""An `environment` as people write it, and what is said of one that cannot be built."""

import json

import pytest

from skill_evals.planning.suites import load_suites
from skill_evals.settings import open_project
from skill_evals_tests.author import TASK


def read(author, environment, files):
    folder = author.skill([TASK | {"environment": environment}])
    for name, text in files.items():
        author.write(folder / name, text)
    [suite] = load_suites([folder], open_project(author.root))
    return suite


def built_from(author, environment, files):
    suite = read(author, environment, files)
    assert not suite.problems
    return {file.path: file.read().decode() for file in suite.cases[0].environment.files}


def test_a_requirements_file_is_read_with_all_that_it_names(author):
    files = {
        "evals/requirements.txt": "\ufeff-r more/base.txt\r\ntides \\\r\n  >=1  # why\r\n",
        "evals/more/base.txt": "-c pins.txt\n../moon-1.0-py3-none-any.whl[full]\n",
        "evals/more/pins.txt": "tides<3",
        "evals/moon-1.0-py3-none-any.whl": "a wheel",
    }
    assert built_from(author, {"python": "evals/requirements.txt", "node": None}, files) == {
        "python/requirements.in": "./files/moon-1.0-py3-none-any.whl[full]\ntides >=1",
        "python/constraints.in": "tides<3",
        "python/files/moon-1.0-py3-none-any.whl": "a wheel",
    }


def test_a_package_json_gives_what_a_list_of_its_packages_gives(author):
    packages = {"knots": "^1", "@ship/log": "*"}
    manifest = json.dumps({"version": "2.0.0", "scripts": {"a": "b"}, "dependencies": packages})
    from_file = built_from(author, {"node": "evals/package.json"}, {"evals/package.json": manifest})
    assert from_file == built_from(author, {"node": ["@ship/log", "knots@^1"]}, {})


def test_a_dockerfile_takes_what_it_copies_and_nothing_else(author):
    dockerfile = 'FROM a\ncopy --chown=1 *.cfg \\\n /etc/\nADD ["lib", "/lib"]\nCOPY --from=b c /c'
    files = dict.fromkeys(("evals/a.cfg", "evals/lib/b", "evals/c"), "")
    files["evals/Dockerfile"] = dockerfile
    assert sorted(built_from(author, {"dockerfile": "evals/Dockerfile"}, files)) == [
        "docker/Dockerfile",
        "docker/context/a.cfg",
        "docker/context/lib/b",
    ]


@pytest.mark.parametrize(
    ("environment", "text", "said"),
    [
        ({"pyhton": ["tides"]}, "", 'did you mean "python"?'),
        ({"python": "3.12"}, "", "for another Python or Node, give a dockerfile"),
        ({"python": "gone.txt"}, "", 'no file "gone.txt"'),
        ({"python": "given.txt"}, "-r given.txt", '"given.txt" includes itself'),
        ({"python": "given.txt"}, "-e .", '"." is a folder, which is not installed'),
        ({"python": "given.txt"}, "-i https://me:hush@index.invalid", "holds a password"),
        ({"python": "given.txt"}, "-r /etc/passwd", "is outside the repository"),
        ({"node": ["two words"]}, "", '"two words" is not a Node package'),
        ({"node": ["./given.txt"]}, "", '"given.txt" is not a Node package'),
        ({"programs": ["rm -r"]}, "", "environment.programs[0]"),
        ({"dockerfile": "given.txt"}, "COPY . /app", "copies the skill"),
        ({"dockerfile": "given.txt", "node": ["knots"]}, "", "both a dockerfile and packages"),
    ],
)
def test_a_mistake_is_named(author, environment, text, said):
    suite = read(author, environment, {"given.txt": text})
    [problem] = [problem for problem in suite.problems if problem.severity == "error"]
    assert said in f"{problem.message}\n{problem.hint}"
    assert "hush" not in problem.message


@pytest.mark.parametrize("destination", ["/etc/ship", "~/../ship", "~/", "~/.claude/skills"])
def test_a_mount_needs_a_place_of_its_own_in_the_home_folder(author, destination):
    author.skill([TASK])
    author.configure(targets=["api"], mounts=[{"source": ".", "destination": destination}])
    result = author.cli("plan")
    assert result.exit_code == 2
    assert f'a mount cannot go to "{destination}"' in result.stderr
