"""Writes one more store for later versions to open. Run it for each release that adds records:

    python -m skill_evals_tests.kept_stores.writing NAME [SOURCE]

SOURCE is a folder with another version's code, as from `git archive`. The model is scripted.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from skill_evals_tests.author import COMMAND, JUDGED, NEGATIVE, POSITIVE, Author, greeter
from skill_evals_tests.scripted import Fail, Reply, ScriptedModel, WriteFile
from skill_evals_tests.scripted.programs import harness_path

KEPT = Path(__file__).parent
# The endpoint is in every key and a port changes, so the scripted model stands in as its proxy.
ENDPOINT = "http://model.invalid"
CARD = {
    "name": "card",
    "prompt": "Greet Ada on a card",
    "files": [{"path": "crew.txt", "content": "Ada\n"}],
    "checks": [{"answer_contains": "Ahoy"}, {"file_exists": "card.txt"}],
}
# Starts nothing, and leaves their plans, which hold the keys.
PLAN_REAL_HARNESSES = ["run", "--target", "claude,codex", "--max-trials", "0", "--json"]
QUESTIONS = [
    ["history", "--all", "--json"],
    ["sql", "--json", "select skill, target, verdict, lift from current_verdicts"],
    *(
        ["sql", "--json", f"select count(*) as found from {table}"]
        for table in ("trials", "tool_calls", "grades", "verdicts")
    ),
    ["feedback", "export", "--target", "api", "--shape", "map"],
    ["calibrate", "--json"],
]


def variables(model):
    urls = {"ANTHROPIC_BASE_URL": ENDPOINT, "OPENAI_BASE_URL": f"{ENDPOINT}/v1"}
    return model.env() | urls | {"HTTP_PROXY": model.url}


def script(request):
    wanted = request.schema["properties"] if request.schema else ()
    if "summary" in wanted:
        return Reply({"summary": "It said hello."})
    if "fault" in wanted:
        return Reply({"evidence": "the skill never says how", "fault": "agent"})
    if not wanted and request.step == 1 and "card" in request.prompt:
        return WriteFile("card.txt", "For Ada\n")
    return greeter(request)


def overloaded(request):
    return Fail(500, "overloaded") if "Sort" in request.prompt else script(request)


def live(author, cli):
    """An author's day, which leaves every kind of record."""
    author.configure(targets=["api"], runs=2, retries=0, sandbox="none")
    author.skill([CARD, JUDGED, POSITIVE, NEGATIVE], body="Be brief.")
    author.model.script = overloaded
    cli("run", "--fresh", "--json", exits=3)
    author.model.script = script
    first = cli("run", "--json", exits=4)["evaluations"][0]
    cli("diagnose", "--json")
    cli("show", first["cases"][0]["trials"][0]["id"], "--summary", "--json")

    author.skill()
    second = cli("run", "--baseline", "previous", "--json")["evaluations"][0]
    [judged] = [case for case in second["cases"] if case["id"] == JUDGED["name"]]
    trial = judged["trials"][0]["id"]
    [grade] = cli("sql", "--json", f"select * from grades where trial = '{trial}'")
    mark = {"trial": trial, "check": grade["check_id"], "passed": True, "right": False}
    note = {"run_id": "eval-card-with_skill-run-1", "feedback": "too salty"}
    feedback = {"reviews": [note], "marks": [mark | {"at": "2026-01-01T00:00:00Z"}]}
    author.write("../feedback.json", json.dumps(feedback))
    cli("feedback", "import", "../feedback.json")
    cli("nightly", "--json")
    cli("prune", "--older-than", "0", "--json")
    cli(*PLAN_REAL_HARNESSES, exits=3)
    return [*QUESTIONS, ["show", trial, "--json"]]


def write(name, source, folder, model):
    author = Author(folder / "project", model)
    (folder / "home").mkdir()
    environment = variables(model) | {
        "HOME": str(folder / "home"),
        "PATH": f"{harness_path(folder / 'programs')}:{os.defpath}",
        "PYTHONPATH": str(Path(source).resolve()),
    }

    def cli(*arguments, exits=0):
        options = {"cwd": author.root, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run([*COMMAND, *arguments], **options)
        assert done.returncode == exits, (arguments, done.returncode, done.stdout, done.stderr)
        return json.loads(done.stdout) if done.stdout.startswith(("{", "[")) else None

    printed = [{"command": asked, "printed": cli(*asked)} for asked in live(author, cli)]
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
