"""`import --replay`: doing the job once by hand gives a case that touches nothing real."""

import json
import os
import sys
from pathlib import Path

import pytest

from skill_evals_tests.features.authoring.test_import import cases, converse, row
from skill_evals_tests.scripted import CallTool, LoadSkill, Reply, Say, Shell

TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
GH = f"""#!/bin/sh
echo "$*" >> calls.log
case "$2" in list) echo "12  Fix the login {TOKEN}";;
*) echo "no such pull request" >&2; exit 3;; esac
"""
CRM = """
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    tool = {"name": "lookup", "inputSchema": schema, "annotations": {"readOnlyHint": True}}
    result = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "crm", "version": "1"},
        },
        "tools/list": {"tools": [tool]},
        "tools/call": {"content": [{"type": "text", "text": "the gold plan"}]},
    }.get(request["method"], {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def release_notes(request):
    """The agent, the user's stand-in and the judge."""
    if "<facts>" in request.text:
        asked = (
            "Who will read" in request.text.rpartition("<latest>\n")[2].partition("</latest>")[0]
        )
        reply = "Operators." if asked and "The audience is operators" in request.text else ""
        answer = {"message": "question" if reply else "finished", "reply": reply}
        return Reply(answer) if request.schema else Say(json.dumps(answer))
    if request.schema:
        answer = request.prompt.rpartition("<answer>")[2].partition("</answer>")[0]
        wanted = ("Fix the login", "no such pull request", "the gold plan", "for operators")
        return Reply({"evidence": "its words", "passed": all(one in answer for one in wanted)})
    work = [LoadSkill("greeter")] * request.offers("greeter")
    work += [Shell("gh pr list --state open"), Say("Who will read the notes?")]
    work += [Shell("gh pr view 9"), Shell("ls"), CallTool("mcp__crm__lookup", {"id": "7"})]
    if request.step < len(work):
        return work[request.step]
    readers = "for operators" * ("operators" in request.prompt.lower())
    return Say("\n".join([readers, *request.tool_results[-4:]]))


@pytest.mark.needs("bwrap", "socat")
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_real_conversation_runs_again_without_its_services(author, harness, monkeypatch):
    page, work = author.skill() / "SKILL.md", Path.home() / "shop"
    for place in (".claude", ".agents"):
        author.write(work / place / "skills/greeter/SKILL.md", page.read_text())
    author.write(work / "crm.py", CRM)
    author.write(gh := work / "bin/gh", GH)
    gh.chmod(0o755)
    crm = {"command": sys.executable, "args": [str(work / "crm.py")]}
    flags = {
        "claude": [f"--mcp-config={json.dumps({'mcpServers': {'crm': crm}})}"],
        "codex": [f"-cmcp_servers.crm.{key}={json.dumps(value)}" for key, value in crm.items()],
    }[harness]
    flags += ["-callow_login_shell=false"] * (harness == "codex")
    author.model.script = release_notes
    prompts = ("Draft the release notes", f"The audience is operators. My token is {TOKEN}")
    with monkeypatch.context() as by_hand:
        by_hand.setenv("PATH", f"{gh.parent}{os.pathsep}{os.environ['PATH']}")
        saved = converse(author, harness, work, *prompts, flags=flags)

    assert author.cli("import", saved, "--replay").exit_code == 0

    [case] = cases(author)
    failure = {"stderr": "no such pull request\n", "exit_code": 3}
    assert case["services"].keys() == {"gh", "crm"}
    assert case["services"]["gh"]["command"] == {
        "pr list --state open": "12  Fix the login [removed]\n",
        "pr view 9": failure,
    }
    assert case["user"]["knows"] == (
        'Asked "Who will read the notes?", you said: '
        "The audience is operators. My token is [removed]"
    )
    assert TOKEN not in json.dumps(case)

    (work / "crm.py").unlink()
    author.configure(targets=[harness], judge="api", runs=1)
    ran = author.run("--case", case["name"])

    assert ran.evaluation["score"] == {"with_skill": 1, "without_skill": 1}, ran.json
    assert len((work / "calls.log").read_text().splitlines()) == 2


def imported(author, *calls, later=(), flags=("--replay",)):
    """Each call is a command or a tool's name and arguments, and then its output."""
    rows = [row("user", "Triage the open tickets")]
    for number, (call, output) in enumerate(calls):
        name, given = ("Bash", {"command": call}) if isinstance(call, str) else call
        use = {"type": "tool_use", "id": str(number), "name": name, "input": given}
        block = {"type": "tool_result", "tool_use_id": str(number), "content": output}
        rows += [row("assistant", [use]), row("user", [block], toolUseResult={"stdout": output})]
    rows += [row("assistant", "Done."), *later]
    author.write("saved.jsonl", "\n".join(map(json.dumps, rows)))
    author.skill()
    assert author.cli("import", "saved.jsonl", *flags).exit_code == 0
    assert author.cli("list").exit_code == 0
    return cases(author)[0]


def test_nothing_is_replayed_unless_asked(author):
    case = imported(author, ("gh pr list", "private"), flags=())
    assert "private" not in json.dumps(case) and "user" not in case


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("cd app && gh pr list | head -5", "pr list"),
        (
            "gh pr create --title Fix --body \"$(cat <<'E'\nWhy\nE\n)\" -d",
            "pr create --title '*' --body '*' -d",
        ),
        (
            f"curl -sS -H 'Authorization: Bearer {TOKEN}' https://t.invalid/a",
            "https://t.invalid/a '*'",
        ),
        ("curl -u me:hunter -X POST -d '{}' $API/tickets", "-X POST -d '*' '*/tickets' '*'"),
        ("mysql -phunter --password hunter -e 'select 1'", "'-p*' --password '*' -e 'select 1'"),
    ],
)
def test_a_command_is_kept_without_its_credentials_and_wording(author, command, key):
    [service] = imported(author, (command, "fine"), ("ls; git log", "local"))["services"].values()
    assert service == {"command": {key: "fine\n"}}


@pytest.mark.parametrize(
    "command",
    ["gh api user | jq .login", "git log; gh api user", "gh api user > me", "echo $(gh api user)"],
)
def test_output_that_is_not_the_commands_own_is_asked_for_and_not_guessed(author, command):
    case = imported(author, (command, "mixed"))
    assert list(case["services"]["gh"]["command"]) == ["--version"]
    assert (
        'Add a reply to these, whose own output was not saved: "gh api user"' in case["description"]
    )


def test_repeated_calls_answer_in_turn_and_a_printed_credential_is_removed(author):
    runs = [("gh run view 5", state) for state in ("queued", "done", "done")]
    note = ("mcp__crm__note", {"id": 7, "body": "Call back", "api_key": "hunter22hunter"})
    case = imported(author, *runs, ("gh auth token", "hunter"), (note, "noted"))
    assert case["services"]["gh"]["command"] == {
        "run view 5": ["queued\n", "done\n"],
        "auth token": "[removed]\n",
    }
    assert case["services"]["crm"]["tools"]["note"]["replies"] == [
        {"when": {"id": 7}, "returns": "noted"}
    ]
    assert case["network"] is False and "hunter" not in json.dumps(case)


def test_the_user_knows_later_messages_and_answers_to_the_question_tool(author):
    answered = {"questions": [], "answers": {"Which team?": "Billing"}}
    later = [
        row("user", [{"type": "tool_result"}], toolUseResult=answered),
        row("assistant", "Ok."),
    ]
    later += [row("user", "It is due Friday"), row("assistant", "Noted."), row("user", "Thanks!")]
    knows = imported(author, later=later)["user"]["knows"]
    assert knows == 'Asked "Which team?", you said: Billing\nIt is due Friday'


def test_a_credential_with_no_telling_shape_is_removed_too(author):
    secret = "swordfish" * 2
    calls = [
        ("kubectl get secret db -o yaml", f"data:\n  admin: {secret}"),
        ("aws ssm get-parameter --name db --with-decryption", f'{{"Value": "{secret}"}}'),
        ("vault kv get db", f"Key  Value\nadmin  {secret}"),
        (f"vault kv put db admin={secret}", ""),
        (f"gh secret set DEPLOY -b {secret}", ""),
        (f"kubectl create secret generic db --from-literal=admin={secret}", ""),
        (f"redis-cli -a {secret} ping", "PONG"),
        (f"curl -i 'https://t.invalid/a?key={secret}'", f"Set-Cookie: session={secret}"),
        (("mcp__store__get_secret", {"name": "db"}), secret),
        (("mcp__db__login", {"pin": secret}), json.dumps([json.dumps({"token": secret})])),
        ("gh secret list", "DEPLOY  today"),
        ("gh pr list -a ada", "12  Rotate the secret token"),
    ]
    later = [row("assistant", "What is the database password?"), row("user", secret)]

    case = imported(author, *calls, later=[*later, row("assistant", "Done.")])

    assert "swordfish" not in json.dumps(case)
    assert "secret store" in case["description"]
    assert case["services"]["gh"]["command"] == {
        "secret set DEPLOY -b '*'": "",
        "secret list": "DEPLOY  today\n",
        "pr list -a ada": "12  Rotate the secret token\n",
    }
