"""What an author did to make each kept store, on a scripted model.

A story returns the commands that later versions repeat, with the keys of their JSON that must
stay as they were; no keys means all.
"""

import base64
import json
import shutil

from skill_evals_tests.author import BODY, JUDGED, NEGATIVE, POSITIVE, TASK, greeter
from skill_evals_tests.git import commit
from skill_evals_tests.grading.made_documents import xlsx
from skill_evals_tests.sandbox.packages import wheel
from skill_evals_tests.scripted import Fail, ReadFile, Refuse, Reply, Say, Shell, WriteFile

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


def script(request):
    wanted = request.schema["properties"] if request.schema else ()
    if "summary" in wanted:
        return Reply({"summary": "It said hello."})
    if "fault" in wanted:
        return Reply({"evidence": "the skill never says how", "fault": "agent"})
    if "new" in wanted:
        return Reply({"reason": "it is too plain", "old": BODY, "new": f"{BODY} Be salty."})
    if not wanted and "Be salty" in request.text:
        return Say("Ahoy matey")
    if not wanted and request.step == 1 and "card" in request.prompt:
        return WriteFile("card.txt", "For Ada\n")
    return greeter(request)


def overloaded(request):
    return Fail(500, "overloaded") if "Sort" in request.prompt else script(request)


def a_day(author, cli):
    """Two versions, an outage, a baseline, a review, a night and a pruning."""
    author.configure(targets=["api"], runs=2, retries=0, sandbox="none")
    author.skill([CARD, JUDGED, POSITIVE, NEGATIVE], body="Be brief.")
    author.model.script = overloaded
    cli("run", "--fresh", "--json", exits=(3,))
    author.model.script = script
    first = cli("run", "--json", exits=(4,))["evaluations"][0]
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
    cli(*PLAN_REAL_HARNESSES, exits=(3,))
    return [(asked, ()) for asked in (*QUESTIONS, ["show", trial, "--json"])]


def experiments(author, cli):
    """Rounds of repeats, a retry with a hint, a rewrite and an ablation."""
    checks = [{"answer_contains": "Ahoy"}, {"answer_contains": "matey"}]
    cases = [
        {"name": n, "prompt": f"Greet {n}", "checks": checks} for n in ("Al", "Bo", "Cy", "Di")
    ]
    author.configure(targets=["api"], runs=1, sandbox="none")
    author.skill(cases, body=f"## Greeting\n\n{BODY}\n\n## Lore\n\nGulls nest on the wall.")
    author.model.script = script
    asked = {
        "run --case Al --runs auto --max-runs 4": ("trials", "judge_calls"),
        "run --case Al --fix-attempts 1": ("trials", "judge_calls"),
        "improve --rounds 1 --confirm-runs 2": ("finding", "gain", "held_out", "diff", "trials"),
        "ablate --case Al --margin 50 --budget 40": ("parts", "trials"),
    }
    commands = [([*words.split(), "--json"], keys) for words, keys in asked.items()]
    for command, _ in commands:
        cli(*command, exits=(0, 4))
    return commands


def troubled(request):
    """Refuses one task, and in another leaks once, fails, and then looks for a missing program."""
    if not request.schema and "poison" in request.prompt:
        return Refuse()
    if not request.schema and "card" in request.prompt:
        if request.step == 0:
            return Shell("no-such-program; echo For Ada > card.txt; chmod 600 card.txt")
        return Say("Ahoy" if request.offers("greeter") else "Hello")
    return script(request)


def faults(author, cli):
    """A leak in a retried attempt, a refusal, a missing program and a second sample."""

    def leaky(request):
        if request.step == 0:
            return Shell("echo $BILLING_API_TOKEN")
        author.model.script = troubled
        return Fail(400)

    card = CARD | {"checks": [{"answer_contains": "Ahoy"}, {"verify": "test -f card.txt"}]}
    poison = TASK | {"name": "poison", "prompt": "Greet the poisoner"}
    author.configure(targets=["api"], runs=2, jobs=1)
    author.skill([card, JUDGED, poison])
    author.model.script = leaky
    cli("run", "--json", exits=(1,))
    cli("run", "--fresh", "--json", exits=(1, 3, 4))
    return [(QUESTIONS[0], ()), (QUESTIONS[1], ())]


def in_a_world(request):
    """Calls a service, makes a spreadsheet, asks a question, and is judged in a pair."""
    wanted = request.schema["properties"] if request.schema else ()
    if "reply" in wanted:
        asks = "Who is" in request.prompt.rpartition("<latest>")[2]
        return Reply({"message": "question" if asks else "finished", "reply": "Ada." * asks})
    if "better" in wanted:
        first_is_salty = "Ahoy" in request.prompt.partition("</answer>")[0]
        return Reply({"reason": "by ear", "better": "A" if first_is_salty else "B"})
    sheet = base64.b64encode(xlsx("Ada")).decode()
    work = f"gh pr list; echo {sheet} | base64 -d > crew.xlsx"
    if request.prompt.endswith("Ada."):
        return Say("Ahoy" if request.offers("greeter") else "Hello")
    return Say("Who is the guest?") if request.step else Shell(work)


def world(author, cli):
    """A user, a service, a document and a `prefer` check. A second skill had packages, a
    repository and a renewed case. It has gone, since the kept project holds only text."""
    card = {
        "name": "card",
        "prompt": "Write a card",
        "user": "The guest is Ada.",
        "services": {"gh": {"command": {"pr list": "12  Fix the login"}}},
        "checks": [
            {"answer_contains": "Ahoy"},
            {"service_called": {"name": "gh", "matches": "pr list"}},
            {"file_contains": {"path": "crew.xlsx", "text": "Ada"}},
            {"prefer": "Which greeting would a sailor rather hear?"},
        ],
    }
    name, content = wheel("tides", "1.0")
    packages = {"python": ["--no-index", f"./{name}"]}
    built = CARD | {"environment": packages, "repository": True, "checks": [{"verify": "git log"}]}
    author.configure(targets=["api"], runs=2, jobs=1)
    author.skill([card])
    gone = author.skill([built, TASK], name="builder")
    (gone / name).write_bytes(content)
    author.write("tides.txt", "High at six")
    commit(author.root)
    author.model.script = in_a_world
    cli("run", "--json", exits=(4,))
    cli("run", "skills/builder", "--fresh", "--case", "ada", "--json", exits=(4,))
    for folder in (gone, author.root / ".git"):
        shutil.rmtree(folder)
    verdicts = ["sql", "--json", f"{QUESTIONS[1][2]} order by skill"]
    return [(question, ()) for question in (QUESTIONS[0], verdicts, *QUESTIONS[2:6])]


def by_the_book(request):
    """Loads the skill for a greeting, reads the notes on Ada for her, and does as it was told."""
    if request.step == 1 and "Ada" in request.prompt and request.offers("greeter"):
        return ReadFile(".agents/skills/greeter/references/ada.md")
    return greeter(request)


def set_ups(author, cli):
    """A plugin whose reference and version change, taken whole and for routing; another
    candidate, a second target and an instruction file."""
    bo = TASK | {"name": "bo", "prompt": "Greet Bo", "solution": {"answer": "Ahoy"}}
    bo |= {"checks": [*TASK["checks"], {"verify": "test ! -e mess.txt"}]}
    author.configure(targets=["api"], runs=2, jobs=1)
    author.skill([TASK, bo, POSITIVE])
    author.skill([NEGATIVE], name="parter", description="Takes leave.", body="Say fair winds.")
    author.write("drafts/b/SKILL.md", "---\nname: greeter\ndescription: Greets.\n---\nBe brief.")
    author.write("AGENTS.md", BODY)
    author.write("AGENTS.EVAL.yaml", json.dumps({"cases": [TASK]}))
    author.model.script = by_the_book
    for version in ("1.0.0", "1.1.0"):
        author.write(".claude-plugin/plugin.json", json.dumps({"name": "crew", "version": version}))
        author.write("skills/greeter/references/ada.md", f"She has sailed since {version}.")
        cli("run", "skills/greeter", "--json", exits=(0, 4))
    asked = {
        "skills/greeter --baseline ./drafts/b": ("trials",),
        "skills/greeter --target api,api:claude-haiku-4-5": ("trials", "across_targets"),
        "skills --whole": ("trials",),
        "skills --routing": ("trials",),
        "AGENTS.md": ("trials",),
    }
    commands = [(["run", *words.split(), "--json"], keys) for words, keys in asked.items()]
    for command, _ in commands:
        cli(*command, exits=(0, 4))
    verdicts = "select skill, subject, target, verdict, lift from current_verdicts order by all"
    return [*commands, (["sql", "--json", verdicts], ())]


STORIES = {
    "0.1.0": a_day,
    "0.2.0": experiments,
    "0.3.0": faults,
    "0.4.0": world,
    "0.5.0": set_ups,
}
