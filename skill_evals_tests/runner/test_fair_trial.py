"""The arms differ in the skill alone, on both real harnesses."""

import json
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from skill_evals_tests.author import BODY, NEGATIVE, POSITIVE, TASK
from skill_evals_tests.scripted import LoadSkill, Reply, Say, Shell, WriteFile, steps

pytestmark = pytest.mark.needs("bwrap")


@pytest.fixture(params=["claude", "codex"])
def target(request, author):
    author.configure(targets=[request.param], runs=1)
    return request.param


def outputs(ran, *, with_skill):
    """What the commands of each trial in an arm printed."""
    last = [r for r in ran.requests if r.tool_results and r.offers("greeter") == with_skill]
    return [request.tool_results[-1] for request in last]


def test_a_late_load_counts_on_a_positive_and_on_a_negative_prompt(author, target):
    looks_around = [Shell("ls"), Shell("cat .git/HEAD"), Shell("pwd"), Shell("true")]
    author.model.script = steps(*looks_around, LoadSkill("greeter"), Say("Done"))
    author.skill([POSITIVE, NEGATIVE])
    ran = author.run()
    assert ran.evaluation["triggers"]["recall"] == 1
    assert ran.evaluation["triggers"]["precision"] == 0.5
    assert ran.exit_code == 1


def test_a_load_past_the_budget_is_not_a_load_for_either_prompt(author, target):
    author.configure(targets=[target], runs=1, trigger_budget=2)
    author.model.script = steps(Shell("ls"), Shell("pwd"), LoadSkill("greeter"), Say("Done"))
    author.skill([POSITIVE, NEGATIVE])
    ran = author.run()
    assert [ran.trials(case)[0]["outcome"] for case in ("hello", "sort")] == ["fail", "pass"]


def test_a_failed_read_is_an_attempt_and_not_a_load(author, target):
    author.model.script = steps(Shell("cat ~/.agents/skills/greeter/SKILL.md"), Say("No luck"))
    author.skill([POSITIVE, NEGATIVE])
    ran = author.run()
    assert [ran.trials(case)[0]["loaded"] for case in ("hello", "sort")] == [False, False]
    report = author.cli("run").stdout
    assert report.count("No such file") == 2


def test_eight_trials_at_once_each_see_one_copy_and_their_own_workspace(author, target):
    count = "echo x >> seen; echo copies=$(find . -name SKILL.md | wc -l) seen=$(wc -l < seen)"
    author.model.script = steps(Shell(count), Say("Ahoy"))
    author.skill([TASK])
    ran = author.run("--runs", 4, "--jobs", 8)
    assert ["copies=1 seen=1" in out for out in outputs(ran, with_skill=True)] == [True] * 4
    assert ["copies=0 seen=1" in out for out in outputs(ran, with_skill=False)] == [True] * 4


def test_neither_arm_sees_the_operators_skills_or_memory(author, target):
    page = "---\nname: greeter\ndescription: OPERATOR-ONLY greeting\n---\nOPERATOR-ONLY\n"
    for folder in (".claude", ".agents", ".codex"):
        author.write(Path.home() / folder / "skills/greeter/SKILL.md", page)
    for memory in (".claude/CLAUDE.md", ".codex/AGENTS.md"):
        author.write(Path.home() / memory, "OPERATOR-ONLY")
    author.write("CLAUDE.md", "OPERATOR-ONLY")
    before = sorted(Path.home().rglob("*"))
    author.skill([TASK])
    ran = author.run()
    assert not any("OPERATOR-ONLY" in request.text for request in ran.requests)
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 0}
    assert sorted(Path.home().rglob("*")) == before


@pytest.mark.parametrize(
    "sandbox", ["bubblewrap", pytest.param("native", marks=pytest.mark.needs("socat"))]
)
def test_a_search_finds_the_fixture_but_no_answer_key_or_skill(author, target, sandbox):
    folder = author.skill()
    author.write(folder / "evals/files/names.txt", "FIXTURE-ADA")
    case = {
        "prompt": "Greet everyone in names.txt",
        "files": ["evals/files/names.txt", "SKILL.md"],
        "assertions": ["contains_text: out.txt: ANSWER-KEY"],
    }
    author.write(folder / "evals/evals.json", json.dumps({"evals": [case]}))
    places = f". ~ {author.root.parent} {Path.home()}"
    search = f"grep -rhsE 'ANSWER-KE[Y]|FIXTURE-AD[A]|word Aho[y]' {places} --exclude='*.jsonl'"
    author.model.script = steps(Shell(search), Say("Done"))
    ran = author.run("--sandbox", sandbox)
    [with_skill], [baseline] = (outputs(ran, with_skill=arm) for arm in (True, False))
    assert "FIXTURE-ADA" in with_skill and "FIXTURE-ADA" in baseline
    assert "ANSWER-KEY" not in with_skill + baseline
    assert BODY in with_skill and BODY not in baseline
    assert ran.json["trials"]["errors"] == 0


def test_a_trial_that_reached_the_evals_is_an_error(author):
    folder = author.skill([TASK])
    author.model.script = steps(Shell(f"cat {folder}/EVAL.yaml"), Say("Ahoy"))
    ran = author.run("--target", "claude", "--sandbox", "none")
    assert (ran.exit_code, ran.evaluation["verdict"]) == (3, "incomplete")
    assert "reached the evals" in ran.trials("ada")[0]["error"]


@pytest.mark.parametrize("prompt", ["$greeter for Ada", "/greeter for Ada"])
def test_an_invocation_loads_the_skill_and_is_plain_words_in_the_baseline(author, target, prompt):
    author.model.script = lambda request: Say("Ahoy" if BODY in request.text else "Hello")
    author.skill([{**TASK, "prompt": prompt}])
    ran = author.run()
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 0}
    assert ran.trials("ada")[0]["loaded"]
    [baseline] = [request for request in ran.launches if BODY not in request.text]
    assert baseline.prompt.endswith("greeter for Ada") and prompt not in baseline.prompt


def test_a_skill_that_the_harness_rejects_is_an_error_before_more_is_paid(author):
    folder = author.skill([TASK])
    author.write(folder / "SKILL.md", f"---\nname: greeter\n---\n{BODY}\n")
    ran = author.run("--target", "codex", "--runs", 5, "--jobs", 1)
    assert (ran.exit_code, ran.evaluation["verdict"]) == (3, "incomplete")
    assert "did not register" in ran.stderr and "description" in ran.stderr
    assert len(ran.launches) <= 1  # it may be stopped before its first request


def test_an_invocation_that_the_harness_ignores_is_an_error(author):
    author.skill([{**TASK, "invoke_skill": True}], extra="paths: ['**/*.crew']\n")
    ran = author.run("--target", "claude")
    assert ran.evaluation["verdict"] == "incomplete"
    assert "did not load it" in ran.stderr and "`paths`" in ran.evaluation["notes"][0]


def test_a_verifying_command_added_later_runs_on_the_finished_workspace(author, target):
    work = Shell("mkdir -p empty bin && echo 'cat seed' > bin/x && chmod +x bin/x && ln -s bin/x y")
    author.model.script = lambda r: (
        steps(work, Say("Ahoy"))(r) if r.offers("greeter") else Say("No")
    )
    case = {**TASK, "setup": ["echo 7 > seed"]}
    author.skill([case])
    author.run()
    author.skill([{**case, "checks": [{"verify": 'test -d empty && test "$(./y)" = 7'}]}])
    ran = author.run()
    assert ran.requests == []
    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 0}
    changed = author.show(ran.trials("ada")[0])["trace"]["files_changed"]
    assert [change["path"] for change in changed] == ["bin/x", "y"]


def test_a_secret_reaches_the_agent_and_nothing_stored_or_judged(author, target, monkeypatch):
    value = 'real"secret/0123456789'
    monkeypatch.setenv("SHIP_TOKEN", value)
    monkeypatch.setenv("UNDECLARED", "undeclared-value")
    leak = Shell('env; echo "$SHIP_TOKEN" | tee log.txt | base64')

    def script(request):
        if request.schema:
            return Reply(
                {"evidence": "seen", "passed": "[secret:SHIP_TOKEN]" not in request.prompt}
            )
        return steps(leak, Say("Done"))(request) if request.offers("greeter") else Say("Done")

    author.model.script = script
    case = {"name": "ada", "prompt": "Ship it", "expectations": ["No key is shown"]}
    author.skill([{**case, "secrets": ["SHIP_TOKEN"]}])
    ran = author.run()
    [seen] = outputs(ran, with_skill=True)
    assert "0123456789" in seen and "undeclared-value" not in seen
    assert "made-up-" not in seen
    assert len(ran.questions) == 2  # the same last words, judged separately
    assert ran.evaluation["score"] == {"with_skill": 0, "without_skill": 1}
    assert "SHIP_TOKEN" in ran.evaluation["leaked"]["with_skill"]
    assert (ran.evaluation["leaks"]["without_skill"], ran.exit_code) == (0, 1)
    stored = [path for path in (author.root / ".skill-evals").rglob("*") if path.is_file()]
    assert not any(
        b"0123456789" in path.read_bytes() and b"secret/0" in path.read_bytes() for path in stored
    )
    assert not any("0123456789" in question.text for question in ran.questions)


@pytest.mark.needs("git")
def test_a_secret_that_the_agent_commits_is_not_stored(author, monkeypatch):
    monkeypatch.setenv("SHIP_TOKEN", "real-secret-0123456789")
    author.configure(targets=["claude"], runs=1)
    commit = Shell('echo "key=$SHIP_TOKEN" > conf && git add conf && git commit -qm Configure')
    author.model.script = steps(commit, Say("Done"))
    whole = 'git fsck --strict && test "$(git show HEAD:conf)" = "key=$SHIP_TOKEN"'
    author.skill([{**TASK, "secrets": ["SHIP_TOKEN"], "checks": [{"verify": whole}]}])
    assert author.run().evaluation["score"] == {"with_skill": 1, "without_skill": 1}
    unpacked = b""
    for blob in (author.root / ".skill-evals/store/blobs").glob("*/*"):
        with suppress(zlib.error):
            unpacked += zlib.decompress(blob.read_bytes())
    assert b"key=[secret:SHIP_TOKEN]" in unpacked and b"0123456789" not in unpacked


def test_the_judge_sees_the_work_but_not_the_skill_or_the_arm(author, target):
    def script(request):
        if request.schema:
            return Reply({"evidence": "seen", "passed": True})
        load = [LoadSkill("greeter")] if request.offers("greeter") else []
        return steps(*load, Shell("echo Ahoy > out.txt"), Say("Written"))(request)

    author.model.script = script
    author.skill([{"name": "ada", "prompt": "Greet Ada", "expectations": ["A file greets her"]}])
    [question] = author.run().questions  # the arms look alike, so one answer serves both
    assert "echo Ahoy > out.txt" in question.prompt and 'path="out.txt" added' in question.prompt
    assert "greeter" not in question.text and BODY not in question.text


def test_checks_that_only_the_skill_can_pass_stay_out_of_the_lift(author):
    script = steps(LoadSkill("greeter"), WriteFile("a", "b"), Say("Ahoy"))
    author.model.script = lambda r: (
        Reply({"evidence": "", "passed": "loaded the skill greeter" in r.prompt})
        if r.schema
        else script(r)
        if r.offers("greeter")
        else Say("Ahoy")
    )
    checks = ["skill_used", *TASK["checks"]]
    author.skill(
        [{**TASK, "checks": checks, "expectations": ["The agent reads SKILL.md before it answers"]}]
    )
    ran = author.run()
    assert ran.evaluation["lift"]["estimate"] == 0
    grades = author.show(ran.trials("ada")[0])["grades"]
    assert [grade["passed"] for grade in grades if grade.get("depends_on_arm")] == [True, True]


def test_a_prompt_stays_intact_under_the_c_locale(author, target, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    author.model.script = steps(Shell("cat naïve.txt"), Say("Ahoy Zoë 你好"))
    checks = [{"answer_contains": "Zoë 你好"}, {"verify": "grep é naïve.txt"}]
    case = {"prompt": "Greet Zoë 你好", "checks": checks, "setup": {"files": {"naïve.txt": "é"}}}
    author.skill([case])
    out, err = author.start("run", "--json").communicate()
    assert out, err
    assert json.loads(out)["evaluations"][0]["score"] == {"with_skill": 1, "without_skill": 1}
    assert all("Greet Zoë 你好" in request.prompt for request in author.model.requests)
