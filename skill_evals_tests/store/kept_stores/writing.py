"""Writes a store for later versions to open. A release with new records adds a story, and runs:

    python -m skill_evals_tests.store.kept_stores.writing RELEASE [SOURCE]

SOURCE is a folder with that release's code, as from `git archive`, if it is not this checkout.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from skill_evals_tests.author import COMMAND, Author
from skill_evals_tests.scripted import ScriptedModel
from skill_evals_tests.scripted.programs import harness_path
from skill_evals_tests.store.kept_stores.stories import STORIES

KEPT = Path(__file__).parent
# The endpoint is in every key and a port changes, so the scripted model stands in as its proxy.
ENDPOINT = "http://model.invalid"


def variables(model):
    urls = {"ANTHROPIC_BASE_URL": ENDPOINT, "OPENAI_BASE_URL": f"{ENDPOINT}/v1"}
    return model.env() | urls | {"HTTP_PROXY": model.url}


def write(name, source, folder, model):
    author = Author(folder / "project", model)
    (folder / "home").mkdir()
    environment = variables(model) | {
        "HOME": str(folder / "home"),
        "PATH": f"{harness_path(folder / 'programs')}:{os.defpath}",
        "PYTHONPATH": str(Path(source).resolve()),
    }

    def cli(*arguments, exits=(0,)):
        options = {"cwd": author.root, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run([*COMMAND, *arguments], **options)
        assert done.returncode in exits, (arguments, done.returncode, done.stdout, done.stderr)
        return json.loads(done.stdout) if done.stdout.startswith(("{", "[")) else None

    printed = []
    for command, keys in STORIES[name](author, cli):
        whole = cli(*command, exits=(0, 4))
        printed.append({"command": command, "printed": {k: whole[k] for k in keys} or whole})
    litter = shutil.ignore_patterns("locks", "tables.json")
    shutil.copytree(author.root / ".skill-evals/store", KEPT / name / "store", ignore=litter)
    shutil.rmtree(author.root / ".skill-evals")
    files = (path for path in author.root.rglob("*") if path.is_file())
    # In one file, or `skill-evals run` in this repository would find its skill.
    project = {str(path.relative_to(author.root)): path.read_text() for path in files}
    for file, content in {"project": project, "printed": printed}.items():
        text = json.dumps(content, indent=1, sort_keys=True)
        (KEPT / name / f"{file}.json").write_text(text + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as scripted:
        write(sys.argv[1], (sys.argv[2:] or ["."])[0], Path(scratch), scripted)
