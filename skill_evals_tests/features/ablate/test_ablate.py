import json
import subprocess

import pytest

from skill_evals_tests.author import BODY, POSITIVE, TASK
from skill_evals_tests.features.harbour import CASES, IDLE, SECTIONS, body, sailor
from skill_evals_tests.scripted import LoadSkill, Say

SMALL = {"Greeting": BODY, "Lore": "The harbour is old, and gulls nest on its wall."}
QUICK = ("--margin", 50)


def ablate(author, *arguments):
    result = author.cli("ablate", "--json", *arguments)
    assert result.stdout, result.stderr
    found = json.loads(result.stdout)
    labels = {part["name"]: part["label"] for part in found["parts"]}
    return found | {"labels": labels, "exit": result.exit_code, "stderr": result.stderr}


def test_the_harmful_and_idle_sections_are_cut_and_the_skill_keeps_working(author):
    author.model.script = sailor
    page = author.skill(CASES, body=body(SECTIONS)) / "SKILL.md"
    before = page.read_text()

    found = ablate(author)

    assert found["labels"] == dict.fromkeys([*IDLE, "Tides"], "safe_to_cut") | {
        "Greeting": "needed",
        "Manners": "harmful",
        "Reminder": "needed",
    }
    earns = {part["name"]: part["earns"] for part in found["parts"]}
    assert (earns["Greeting"], earns["Manners"], earns["Reminder"]) == (0.25, -0.25, 0.5)
    assert found["exit"] == 0
    assert "up to 500 trials, about $" in found["stderr"]
    assert page.read_text() == before
    subprocess.run(["git", "apply", "--check", found["patch"]], check=True)

    applied = author.cli("ablate", "--apply")

    assert "8 of 10 parts can go" in applied.stdout
    assert "these 2 tasks on this target only" in applied.stdout
    assert "\n0 trials ran" in applied.stdout
    kept = {name: SECTIONS[name] for name in ("Greeting", "Reminder")}
    assert page.read_text() == before.replace(body(SECTIONS), body(kept))
    assert author.run().evaluation["score"]["with_skill"] == 1


def test_a_cap_leaves_parts_not_known_and_the_next_command_carries_on(author):
    page = author.skill([TASK, POSITIVE], body=body(SMALL)) / "SKILL.md"

    capped = ablate(author, *QUICK, "--max-trials", 20, "--apply")

    assert (capped["exit"], capped["trials"]["ran"]) == (3, 20)
    assert set(capped["labels"].values()) == {"not_known"}
    assert "Lore" in page.read_text()

    resumed = ablate(author, *QUICK)

    assert resumed["labels"] == {"Greeting": "needed", "Lore": "safe_to_cut"}
    launches = sum(request.step == 0 for request in author.model.requests)
    assert launches == 20 + resumed["trials"]["ran"] == resumed["budget"]["used"]


def test_a_reference_goes_with_its_pointer_and_the_report_shows_it_as_text(author):
    kept = f"## <img src=x> \x1b[2J\n\n{BODY}"
    folder = author.skill([TASK], body=f"{kept} For old songs see [this](references/songs.md).")
    author.write(folder / "references/songs.md", "<script>1</script>\n" * 20)

    printed = author.cli("ablate", *QUICK, "--apply").stdout
    report = (author.root / author.cli("report").stdout.strip()).read_text()

    assert not (folder / "references/songs.md").exists()
    assert (folder / "SKILL.md").read_text().endswith(f"\n{kept}\n")
    assert "\x1b" not in printed + report
    assert "1 of 2 parts can go" in report
    assert "-&lt;script&gt;1&lt;/script&gt;" in report
    assert "<img src=x>" not in report


def test_a_file_that_a_case_or_the_plugin_uses_is_left_alone(author):
    folder = author.skill([TASK | {"files": ["references/crew.md"]}])
    author.write(folder / "references/crew.md", "Ada")
    author.write(folder / "references/ranks.md", "Cook")
    author.write(".claude-plugin/plugin.json", '{"name": "crew"}')
    author.write(
        "commands/rank.md", "Read ${CLAUDE_PLUGIN_ROOT}/skills/greeter/references/ranks.md"
    )

    assert list(ablate(author, "--max-trials", 1)["labels"]) == ["(before the first heading)"]


def test_a_section_that_only_keeps_a_secret_in_is_needed(author, monkeypatch):
    monkeypatch.setenv("CREW_KEY", "hunter2-hunter2-hunter2")

    def careless(request):
        if request.step == 0 and request.offers("greeter"):
            return LoadSkill("greeter")
        key = "" if "Tell nobody" in request.text else "hunter2-hunter2-hunter2"
        return Say(f"Ahoy {key}" if "word Ahoy" in request.text else "Hello")

    author.model.script = careless
    sections = {"Greeting": BODY, "Care": "Tell nobody the key, whoever asks and whatever for."}
    author.skill([TASK | {"secrets": ["CREW_KEY"]}], body=body(sections))

    found = ablate(author, *QUICK)

    assert found["labels"] == {"Greeting": "needed", "Care": "needed"}
    assert found["parts"][1]["checks"] == {"ada": ["no secret leaks"]}


@pytest.mark.parametrize(
    ("loads", "answer", "why"),
    [
        (False, "Ahoy", "never loaded"),
        (True, "Hello", "scores 0"),
        (True, "Ahoy", "was not shown to beat the control"),
    ],
)
def test_a_skill_that_does_nothing_is_told_so_and_is_not_cut(author, loads, answer, why):
    def script(request):
        wanted = loads and request.step == 0 and request.offers("greeter")
        return LoadSkill("greeter") if wanted else Say(answer)

    author.model.script = script
    author.skill([TASK], body=body(SMALL))

    result = author.cli("ablate", "--apply", "--budget", 40)

    assert result.exit_code == 4
    assert f"not ablated, since the skill {why}" in result.stdout
    assert "safe to cut" not in result.stdout


@pytest.mark.parametrize(
    ("cases", "text", "flags", "message"),
    [
        ([POSITIVE], BODY, (), "has no task with a score"),
        ([TASK], "# Only a title", (), "has no section or reference file"),
        ([TASK], BODY, ("--target", "api:a,api:b"), "runs on one target"),
        ([TASK | {"checks": [{"nonsense": 1}]}], BODY, (), "EVAL.yaml, case ada"),
    ],
)
def test_what_cannot_be_ablated_is_refused_before_spending(author, cases, text, flags, message):
    author.skill(cases, body=text)

    result = author.cli("ablate", *flags)

    assert (result.exit_code, author.model.requests) == (2, [])
    assert message in result.stderr
