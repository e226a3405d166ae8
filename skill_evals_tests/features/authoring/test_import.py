"""Conversations that people have had become draft cases."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from skill_evals.documents import read_yaml
from skill_evals.features.authoring import eval_file
from skill_evals_tests.scripted import LoadSkill, Say, Shell, WriteFile, steps

PROMPT = "Greet everyone in names.txt"
ANSWER = "Both of the crew are greeted, each by rank, in out.txt."


def cases(author):
    document = read_yaml(author.root / "skills/greeter/EVAL.yaml")
    return document["cases"] if isinstance(document, dict) else document


def recording(author, *steps, indent=None):
    author.write("agit.json", json.dumps({"data": {"steps": steps}}, indent=indent))
    return "agit.json"


def step(prompt, *, skill=None, **changes):
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": "Done."}]
    calls = [{"tool_name": "Skill", "args": json.dumps({"skill": skill})}] if skill else None
    diff = {"changes": [{"kind": kind, "path": path} for kind, path in changes.items()]}
    return {"hash": "ab12", "step": {"messages": messages, "tool_calls": calls}, "diff": diff}


def row(kind, content, **more):
    return {"type": kind, "uuid": "u", "cwd": "/srv/shop", "message": {"content": content}} | more


def result(**outcome):
    return row("user", [{"type": "tool_result", "tool_use_id": "t"}], toolUseResult=outcome)


def converse(author, harness, folder, *prompts, flags=()):
    """A real conversation, which the harness saves under the test's own home folder."""
    url = author.model.url
    first, later = {
        "claude": (["-p", "--allowedTools=Bash,Write,Skill,mcp__crm"], ["--continue"]),
        "codex": (
            ["exec", "--skip-git-repo-check", "-s", "workspace-write"],
            ["resume", "--last"],
        ),
    }[harness]
    first += ["-c", f'openai_base_url="{url}/v1"'] if harness == "codex" else []
    env = os.environ | {"CODEX_API_KEY": "made-up", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    for name, value in (("https_proxy", url), ("no_proxy", "127.0.0.1")):
        env |= {name: value, name.upper(): value}
    for number, prompt in enumerate(prompts):
        argv = [harness, *flags, *first, *(later if number else ()), prompt]
        subprocess.run(argv, cwd=folder, env=env, input=b"", capture_output=True, check=True)
    return Path.home() / {"claude": ".claude/projects", "codex": ".codex/sessions"}[harness]


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(("harness", "sign"), [("claude", "/"), ("codex", "$")])
def test_a_real_conversation_becomes_cases_with_its_files(author, harness, sign):
    page, work = author.skill() / "SKILL.md", Path.home() / "shop"
    author.write(work / "names.txt", "Ada\nGrace\n")
    for place in (".claude", ".agents"):
        author.write(work / place / "skills/greeter/SKILL.md", page.read_text())
    work_done = [Shell("cat names.txt"), WriteFile(str(work / "out.txt"), "Ahoy\n"), Say(ANSWER)]
    author.model.script = steps(LoadSkill("greeter"), *work_done, Say("Ahoy Bo"))
    prompt = f"Greet everyone in {work}/names.txt"
    saved = converse(author, harness, work, prompt, f"{sign}greeter now Bo")

    assert author.cli("import", saved).exit_code == 0
    first, second = cases(author)
    assert first["prompt"] == PROMPT
    assert first["files"] == [{"path": "names.txt", "content": "Ada\nGrace\n"}]
    assert first["checks"] == [{"file_exists": "out.txt"}]
    assert first["expectations"][-1].endswith(ANSWER)
    assert (first["should_trigger"], first["draft"]) == (True, True)
    assert second["prompt"] == f"{sign}greeter now Bo"
    assert "should_trigger" not in second
    assert "may rely on what went before" in second["description"]
    assert json.loads(author.cli("plan", "--json").stdout)["trials"]["run"] == 5


def test_claude_codes_own_rows_are_not_prompts_and_an_edit_gives_the_file_before_it(author):
    rows = [
        row("user", "<command-name>/clear</command-name>\n<command-args></command-args>"),
        row("user", "<local-command-stdout>a long line of its own output</local-command-stdout>"),
        row("user", "A summary of an earlier conversation", isCompactSummary=True),
        row("user", "<ide_opened_file>cart.py</ide_opened_file>Add a discount to the cart"),
        row("user", "The task that a sub-agent was given", isSidechain=True),
        result(file={"filePath": "/srv/shop/.env", "content": "A=b"}),
        result(file={"filePath": "/etc/hosts", "content": "x"}),
        result(
            file={"filePath": "/srv/shop/big.py", "content": "x", "numLines": 1, "totalLines": 9}
        ),
        row("assistant", "Shall I?"),
        row("user", "yes, do it"),
        result(filePath="/srv/shop/cart.py", originalFile="total = 1\n"),
        row("user", "thanks"),
    ]
    author.skill()
    author.write("t.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)) + '\n{"type": "us')
    assert "not JSON" in author.cli("import", "t.jsonl").stderr
    [case] = cases(author)
    assert (case["prompt"], case["follow_ups"]) == ("Add a discount to the cart", ["yes, do it"])
    assert case["files"] == [{"path": "cart.py", "content": "total = 1\n"}]
    assert '"big.py"' in case["description"]


def test_a_codex_transcript_that_has_calls_and_no_items(author):
    def called(output, **call):
        ended = {"type": f"{call['type']}_output", "output": output}
        return [("response_item", one | {"call_id": "c"}) for one in (call, ended)]

    def shell(command, printed, status=0):
        output = f"Wall time: 0.1 seconds\nProcess exited with code {status}\nOutput:\n{printed}"
        return called(output, type="function_call", arguments=json.dumps({"cmd": command}))

    def patch(path, line, output):
        text = f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch"
        return called(output, type="custom_tool_call", name="apply_patch", input=text)

    rows = [
        ("session_meta", {"cwd": "/srv/shop"}),
        ("event_msg", {"type": "user_message", "message": PROMPT}),
        ("event_msg", {"type": "error", "message": "Quota exceeded."}),
        ("event_msg", {"type": "user_message", "message": PROMPT}),
        *shell("sed -n 1,80p .agents/skills/greeter/SKILL.md", "Ahoy"),
        *shell("cd /srv/shop && cat names.txt", "Ada\r\nGrace\r\n"),
        *shell("head -n 5 ranks.csv", "Ada,mate"),
        *shell("cat absent.txt", "cat: absent.txt: No such file or directory", status=1),
        *shell("cd docs && cat elsewhere.txt", "x"),
        *patch("greet.py", "open('names.txt'); open('out.json', 'w')", "Success. Updated the"),
        *patch("never.txt", "x", "apply_patch verification failed"),
        *shell("python greet.py", "Wrote logs/run.log"),
        *shell("cat out.json", "the answer"),
        *shell("cat logs/run.log", "the answer again"),
        *shell("cat style.txt", "Be brief."),
        ("response_item", {"type": "message", "role": "assistant", "content": ANSWER}),
    ]
    author.skill()
    author.write("t.jsonl", "\n".join(json.dumps({"type": t, "payload": p}) for t, p in rows))
    assert "unanswered, and asked again" in author.cli("import", "t.jsonl", "--all").stderr
    [case] = cases(author)
    assert (case["should_trigger"], case["checks"]) == (True, [{"file_exists": "greet.py"}])
    assert case["files"] == [
        {"path": "names.txt", "content": "Ada\nGrace\n"},
        {"path": "style.txt", "content": "Be brief."},
    ]
    assert case["description"] == (
        'Add the files that the agent used, under `files`: "ranks.csv". '
        'Left out, since the agent may have made them: "out.json", "logs/run.log".'
    )


def test_a_long_conversation_keeps_its_real_answer_and_all_that_the_user_said(author):
    rows = [
        row("user", "Add a discount to the cart"),
        *(result(file={"filePath": f"/srv/shop/{n}.py", "content": "x"}) for n in range(10)),
        {"type": "queue-operation", "operation": "enqueue", "content": "and round it down"},
        {"type": "queue-operation", "operation": "remove"},
        row("assistant", "Half of it is done."),
        row("user", "continue until all of it is done"),
        result(filePath="/srv/shop/cart.py", originalFile="api_key: load_api_key()\n"),
        row("assistant", ANSWER),
        row("user", "<task-notification>a test run ended</task-notification>"),
        row("assistant", "That was an old run."),
        row("user", "Why does the server not start?"),
        row("assistant", "Let me look at the structure of the project first."),
        row("assistant", [{"type": "tool_use", "name": "Glob"}]),
        row("user", "[Request interrupted by user]"),
    ]
    author.skill()
    author.write("t.jsonl", "\n".join(map(json.dumps, rows)))
    author.cli("import", "t.jsonl")
    finished, interrupted = cases(author)
    assert finished["follow_ups"] == ["and round it down", "continue until all of it is done"]
    assert f"earlier answer: {ANSWER}" in finished["expectations"][-1]
    assert finished["files"][0] == {"path": "cart.py", "content": "api_key: load_api_key()\n"}
    assert len(interrupted["expectations"]) == 1


def test_an_import_that_would_make_the_file_too_large_to_read_is_refused(author):
    folder = author.skill()
    file = recording(author, step(PROMPT))
    author.write(folder / "EVAL.yaml", text := f"cases:\n# {'x' * 4_999_900}\n")
    assert "5 MB" in author.cli("import", file).stderr
    assert (folder / "EVAL.yaml").read_text() == text


@pytest.mark.parametrize("indent", [None, 2])
def test_an_agit_recording_keeps_whole_paths(author, indent):
    author.skill()
    made = step(PROMPT, added="out/greetings.txt", modified="log.txt")
    author.cli("import", recording(author, step("ok"), made, {"step": None}, indent=indent))
    [case] = cases(author)
    assert case["checks"] == [{"file_exists": "out/greetings.txt"}]
    assert '"log.txt"' in case["description"]


def test_only_prompts_that_loaded_the_skill_are_taken_unless_asked(author):
    author.skill()
    file = recording(author, step(PROMPT, skill="crew:greeter"), step("Sort this list of numbers"))
    assert "1 prompt left out: the skill did not load" in author.cli("import", file).stderr
    author.cli("import", file, "--should-not-trigger")
    author.cli("import", file, "--all")
    assert [(case["prompt"][:4], case.get("should_trigger")) for case in cases(author)] == [
        ("Gree", True),
        ("Sort", False),
        ("Sort", None),
    ]


def test_importing_again_adds_nothing_even_after_an_edit(author):
    path = author.skill() / "EVAL.yaml"
    file = recording(author, step(PROMPT), step("Greet the whole night watch"), step(PROMPT))
    assert PROMPT in author.cli("import", file, "--dry-run").stdout
    assert not path.exists()
    author.cli("import", file)
    renamed = path.read_text().replace(cases(author)[0]["name"], "mine")
    path.write_text(edited := renamed.replace("whole night watch", "watch"))
    assert "no new cases" in author.cli("import", file).stdout
    assert path.read_text() == edited


OWN = "- prompt: Hi  # why\n  should_trigger: yes"


@pytest.mark.parametrize(
    ("head", "tail"),
    [
        (f"# mine\n{OWN}", ""),
        (f"\ufeffcases:\n{OWN}\n# the end\n".replace("\n", "\r\n"), ""),
        (f"cases:\n{OWN}\n".replace("\n-", "\n    -").replace("\n  s", "\n      s"), ""),
        (f"cases:\n{OWN}\n", "\n# for all\ndefaults: {network: no}\n"),
        ("cases:", "\nskill: greeter\n"),
        ("# nothing yet\n", ""),
    ],
)
def test_the_users_file_stays_as_it_was_written(author, head, tail):
    path = author.skill() / "EVAL.yaml"
    path.write_bytes((head + tail).encode())
    assert author.cli("import", recording(author, step(PROMPT))).exit_code == 0
    text = path.read_bytes().decode()
    assert text.startswith(head)
    assert text.endswith(tail)
    assert text.count("\r") in (0, text.count("\n"))
    assert cases(author)[-1]["prompt"] == PROMPT


@pytest.mark.parametrize("text", ["[{prompt: Hi, should_trigger: yes}]", "graders: []", "a: ["])
def test_a_file_that_cannot_be_added_to_is_left_alone(author, text):
    author.write(path := author.skill() / "EVAL.yaml", text)
    assert author.cli("import", recording(author, step(PROMPT))).exit_code == 2
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("none.jsonl", None, "no such file"),
        ("t.jsonl", b"", "not a transcript"),
        ("t.jsonl", b"\xff\xfe{\x00", "not UTF-8"),
        ("t.json", b'{\n"data": ', "not valid JSON"),
        ("t.json", b'{"data": {"steps": [{"hash": "a"}]}}', "--include-step-objects"),
        ("t.json", b'{"data": {"steps": []}}', "no prompt"),
        ("t.json", b'{"data": {"steps": 3}}', "Expected `array`"),
    ],
)
def test_what_is_no_transcript_is_named(author, name, content, cause):
    author.skill()
    if content is not None:
        Path(name).write_bytes(content)
    result = author.cli("import", name)
    assert result.exit_code == 2
    assert name in result.stderr
    assert cause in result.stderr


def imported_prompt(author, text):
    author.skill()
    printed = author.cli("import", recording(author, step(text)), "--dry-run").stdout
    return yaml.safe_load(printed)[0]


# Joined here, so that no scanner takes this file for a leak.
@pytest.mark.parametrize(
    ("before", "secret"),
    [
        ("", "made-up-anthropic-key"),
        ("", "ghp_" + "a1" * 18),
        ("", "AKIA" + "ABCD2345" * 2),
        ("", "sk-ant-" + "api03-" + "abcd_efgh-" * 4),
        ("", "xoxb-" + "1234-5678-abcdEFGHijkl"),
        ("", "eyJhbGciOiJub25lIn0" + ".eyJzdWIiOiJhZGEifQ.c2ln-bmF0"),
        ("", "q7Zt2LmX9vRb4Kd8" + "WcY1nHs6PfG3"),
        ("", "-----BEGIN RSA PRIVATE" + " KEY-----\nabc\ndef\n-----END RSA PRIVATE KEY-----"),
        ("the password is ", "hunter2!"),
        ("DB_PASSWORD=", "swordfish"),
        ("--token ", "0123456789abcdef"),
        ("Authorization: Bearer ", "abcdefghijklmnopqrstuvwx"),
    ],
)
def test_credentials_are_removed(author, before, secret):
    case = imported_prompt(author, f"Use {before}{secret} to log in")
    assert case["prompt"] == f"Use {before}[removed] to log in"


def test_a_password_in_a_url_or_json_and_home_folders_are_removed(author):
    text = 'Copy postgres://ada:p@ss@db/x and {"api_key": "plain words"} to /Users/ada/notes'
    assert imported_prompt(author, text)["prompt"] == (
        'Copy postgres://ada:[removed]@db/x and {"api_key": "[removed]"} to ~/notes'
    )


def test_ordinary_text_and_code_stay(author):
    text = (
        "The token is missing since 3f786850e387550fdab836ed7e6dc881de23001b: see "
        "convertUtf8ToBase64WithoutPadding2, API_KEY=$KEY and token = read_token(2) in "
        "src/home/page.py, for order 123e4567-e89b-12d3-a456-426614174000"
    )
    assert imported_prompt(author, text)["prompt"] == text


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text("a :#-\n\r\t\"'\x85\u2028é0.", min_size=1), min_size=2, max_size=2))
def test_any_text_is_read_back_as_it_was(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("evals") / "EVAL.yaml"
    first, second = (eval_file.NewCase("a", {"prompt": text}) for text in texts)
    eval_file.create(path, "Drafts", [first])
    eval_file.append(path, [second])
    assert [case["prompt"] for case in read_yaml(path)["cases"]] == texts
