"""Turns what a conversation got from outside into a case's `services` and `user`."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from skill_evals.cases.services import command_pattern
from skill_evals.cases.written import quoted
from skill_evals.features.authoring.scrubbing import REMOVED
from skill_evals.features.authoring.transcripts.exchange import (
    SMALL_TALK,
    CommandRun,
    Exchange,
    McpCall,
)
from skill_evals.shell import Step, read_command
from skill_evals.shortening import brief

LARGEST_REPLY = 50_000
# An agent is unlikely to word a longer argument the same way twice.
LONGEST_ARGUMENT = 60
MOST_MESSAGES, LONGEST_MESSAGE = 30, 4000

_OUTSIDE = re.compile(
    r"gh|glab|hub|tea|curl|wget|https?|xh|grpcurl|ssh|scp|sftp|dig|nslookup|whois"
    r"|aws|gcloud|gsutil|bq|az|azd|doctl|oci|hcloud|s3cmd|rclone|kubectl|oc|helm|argocd|flux"
    r"|terraform|tofu|pulumi|vault|op|vercel|netlify|fly(ctl)?|heroku|railway|wrangler|firebase"
    r"|supabase|stripe|twilio|sentry-cli|datadog-ci|circleci|jira|acli|linear|slack|sf|gws"
    r"|psql|mysql|mongosh|redis-cli|snow(sql)?|databricks|docker|hf|huggingface-cli"
)
# These need the network, and are too much a part of local work to be replaced.
_FETCHES = re.compile(
    r"\b(pip3?|uv|npm|pnpm|yarn|bun|cargo|go|gem|bundle|poetry) (install|i|ci|add|sync|get)\b"
    r"|\b(npx|uvx)\b"
)
_SILENT = ("cd", "export", "set", "mkdir", "sleep", "true", ":")
# What has been through one of these comes through it again unchanged.
_FILTERS = ("head", "tail", "cat", "tee", "sort", "grep")
_PROSE_FLAG = re.compile(r"-[mbtd]|--(message|body(-file)?|title|notes|description|comment|json)")
_CURL_BODY = re.compile(r"-d|-F|--(data(-\w+)?|json|form)")
_CURL_VALUE = re.compile(r"-[Xw]|--(request|write-out)")
_CREDENTIAL_FLAG = re.compile(r"-[up]|--(user|auth|[\w-]*(pass(word)?|token|secret|api-?key))")
_PRINTS_CREDENTIAL = re.compile(r"(?i)token|secret|password|credential|^(op|vault) ")
_NAMES_CREDENTIAL = re.compile(
    r"(?i)(?<![a-z])(pass(word|wd|phrase|code)|secret|token|credentials?|pin|(api|access).?key)"
    r"(?![a-z])"
)
# Commands and tools of a secret store, whose values have no name or shape that gives them away.
_KEEPS_SECRETS = re.compile(
    r"(?i)^(op|vault) |^([\w-]+ ){0,2}[\w-]*secret|--with-decryption|SecureString"
)
_ONLY_NAMES = re.compile(r"(?i)(?<![a-z])(list|ls|search|scanning)(?![a-z])")
_VALUE_FLAG = re.compile(r"-b|--(value|from-literal|secret-string)")
# In these, `-a` gives a password.
_AUTHENTICATES = ("redis-cli", "http", "https", "xh")
_ASKS = re.compile(r"(?i)[?\uff1f]|\b(let me know|tell me|please (confirm|provide|choose))\b")

Clean = Callable[[str], str]


def question_in(answer: str) -> str:
    """The lines near the end of an agent's answer that ask something."""
    return " ".join(line.strip() for line in answer.splitlines()[-12:] if _ASKS.search(line))


def replayed(
    request: Exchange, later: Sequence[Exchange], clean: Clean
) -> tuple[dict[str, Any], list[str]]:
    """A case's keys, and notes on what is left for its author to do."""
    commands = [call for call in request.calls.values() if isinstance(call, CommandRun)]
    tools = [call for call in request.calls.values() if isinstance(call, McpCall)]
    notes: list[str] = []
    services = dict(_command_services(commands, clean, notes))
    for server, service in _tool_services(tools, clean, notes):
        services[f"{server}-mcp" if server in services else server] = service
    keys: dict[str, Any] = {
        "user": _user(request, later, clean, notes),
        "services": services or None,
    }
    if any(_FETCHES.search(call.command) for call in commands):
        notes.append("It fetched packages: list them in `environment`, and set `network: false`.")
    else:
        keys["network"] = False
    return keys, notes


def _user(
    request: Exchange, later: Sequence[Exchange], clean: Clean, notes: list[str]
) -> dict[str, Any] | None:
    said = [*request.replies]
    for exchange in later:
        said += [("", exchange.prompt), *exchange.replies]
        said += [("", text) for text in exchange.interjections]
    said = [
        (question, text) for question, text in said if question or not SMALL_TALK.fullmatch(text)
    ]
    if len(said) > len(request.replies):
        notes.append("The user speaks only when asked: move any instruction to `follow_ups`.")
    if len(said) > MOST_MESSAGES:
        notes.append(f"The user knows only the first {MOST_MESSAGES} of {len(said)} messages.")
    # Cut after cleaning: half of a credential would not be recognised.
    lines = [
        f'Asked "{brief(clean(question), 300)}", you said: ' * bool(question)
        + (REMOVED if _gives_credential(question, text) else brief(clean(text), LONGEST_MESSAGE))
        for question, text in said[:MOST_MESSAGES]
    ]
    if not lines:
        return None
    more = len(request.replies) + 2
    return {"knows": "\n".join(lines)} | ({"max_replies": min(more, 50)} if more > 6 else {})


def _gives_credential(question: str, reply: str) -> bool:
    is_bare = len(reply.split()) <= 4 and not SMALL_TALK.fullmatch(reply)
    return is_bare and bool(_NAMES_CREDENTIAL.search(question))


def _is_secret(source: str, output: str, notes: list[str]) -> bool:
    """Whether all that a command or a tool gave may be a credential."""
    if _ONLY_NAMES.search(source) or not output.strip():
        return False
    if len(output.split()) == 1 and _PRINTS_CREDENTIAL.search(source.partition(" -")[0]):
        return True
    if found := _KEEPS_SECRETS.search(source):
        notes.append(f"Replies from a secret store are {REMOVED}: make up others.")
    return bool(found)


def _command_services(
    calls: Sequence[CommandRun], clean: Clean, notes: list[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    replies: defaultdict[str, dict[str, list[object]]] = defaultdict(dict)
    unknown: list[tuple[str, str]] = []
    for call in calls:
        steps = read_command(call.command).steps
        for step in (step for step in steps if _OUTSIDE.fullmatch(step.program)):
            pattern, known = command_pattern(_arguments(step, clean)), replies[step.program]
            if step.words[0] != step.program:
                notes.append(f"It ran {step.program} by a path, which no service can replace.")
            if call.output is None or not _prints_it_all(step, steps, call):
                unknown.append((step.program, pattern))
                continue
            output = clean(call.output)
            if _is_secret(step.text, output, notes):
                output = f"{REMOVED}\n"
            failure = {"stderr": output, "exit_code": min(abs(call.exit_code), 255)}
            known.setdefault(pattern, []).append(failure if call.exit_code else output)
    if lacking := [f"{name} {key}" for name, key in unknown if key not in replies[name]]:
        named = quoted(dict.fromkeys(lacking), 10)
        notes.append(f"Add a reply to these, whose own output was not saved: {named}.")
    for name, known in replies.items():
        in_turn = {pattern: _without_repeats(each) for pattern, each in known.items()}
        command = {pattern: each if each[1:] else each[0] for pattern, each in in_turn.items()}
        # With no reply at all, it must still take the real program's place.
        yield name, {"command": command or {"--version": f"{name}\n"}}


def _prints_it_all(step: Step, steps: Sequence[Step], call: CommandRun) -> bool:
    """Whether the saved output is this step's, and its alone."""
    others = [other for other in steps if other is not step and other.program not in _SILENT]
    is_piped = re.search(r"(?<!\|)\|(?!\|)", call.command) is not None
    # A `cat` may also give a long argument its text.
    is_filtered = all(
        (is_piped and other.program in _FILTERS and not {"-c", "-n"} & _grep_flags(other))
        or (other.words == ("cat",) and any("$(" in word for word in step.words))
        for other in others
    )
    is_captured = re.search(rf"(\$\(|`)\s*{re.escape(step.words[0])}\b", call.command)
    saves = step.program in ("curl", "wget") and any(
        re.fullmatch(r"-[a-zA-Z]*[oO]|--output", word) for word in step.words
    )
    is_dropped = re.search(r"(?<!2)> ?/dev/null", call.command)
    is_repeated = "xargs" in step.launchers or re.search(r"[;\n]\s*do\s", call.command)
    is_lost = step.outputs or saves or is_captured or is_dropped or is_repeated
    return is_filtered and not is_lost and len(call.output or "") <= LARGEST_REPLY


def _grep_flags(step: Step) -> set[str]:
    return set(step.words) if step.program == "grep" else set()


def _arguments(step: Step, clean: Clean) -> Iterator[str]:
    """With `*` for credentials, for what the shell expanded, and for prose."""
    words = [_fixed_part(step, before, word, clean) for before, word in pairwise(step.words)]
    for before, word in pairwise(("", *words)):
        flag, _, value = word.partition("=")
        if step.program == "curl":
            # Its many flags seldom change the answer.
            if _CURL_BODY.fullmatch(before):
                yield from (before, "*")
            elif _CURL_VALUE.fullmatch(before):
                yield from (before, word)
            elif re.match(r"(https?://|\*/|localhost|[\w.-]+\.[a-z]+(/|$)|-[iI]$|-X\w)", word):
                yield word
        elif _PROSE_FLAG.fullmatch(flag) and " " in value:
            yield f"{flag}=*"
        else:
            is_text = _PROSE_FLAG.fullmatch(before) and before != "--json" and word[:1] != "-"
            yield "*" if is_text and (" " in word or before[:2] == "--") else word
    if step.program == "curl":
        yield "*"


def _fixed_part(step: Step, before: str, word: str, clean: Clean) -> str:
    is_stored = _KEEPS_SECRETS.search(step.text)
    is_credential = (
        _CREDENTIAL_FLAG.fullmatch(before)
        or (before == "-a" and step.program in _AUTHENTICATES)
        or (is_stored and _VALUE_FLAG.fullmatch(before))
    )
    if (is_credential and not word.startswith("-")) or re.search(r"\$\(|`", word):
        return "*"
    if is_stored and "=" in word:
        word = f"{word.partition('=')[0]}=*"
    if joined := re.match(rf"(?:{_CREDENTIAL_FLAG.pattern})=|-p(?=\S{{4}})", word):
        return f"{joined[0]}*"
    return re.sub(rf"\$\{{[^}}]*\}}|\$[A-Z_]\w*|{re.escape(REMOVED)}", "*", clean(word))


def _tool_services(
    calls: Sequence[McpCall], clean: Clean, notes: list[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    servers: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    unknown = []
    for call in calls:
        server = re.sub(r"[^\w.+-]+", "_", call.server).lstrip(".+-") or "server"
        empty = {"parameters": {"type": "object", "properties": {}}, "replies": []}
        tool = servers[server].setdefault(call.tool, empty)
        for name, value in call.arguments.items():
            tool["parameters"]["properties"].setdefault(name, _schema(value))
        if call.result is None or len(call.result) > LARGEST_REPLY:
            unknown.append(call.tool)
            continue
        when = {name: one for name, one in call.arguments.items() if _is_exact(name, one, clean)}
        answer = REMOVED if _is_secret(call.tool, call.result, notes) else clean(call.result)
        reply = {"error": answer or "It failed."} if call.failed else {"returns": answer}
        tool["replies"].append(({"when": when} if when else {}) | reply)
    if unknown:
        notes.append(f"Add a reply to these tools, whose result was not saved: {quoted(unknown)}.")
    if servers:
        notes.append("A transcript has no tool descriptions: add each `description`.")
    return ((server, {"tools": tools}) for server, tools in servers.items())


def _is_exact(name: str, value: object, clean: Clean) -> bool:
    """Whether another agent would have to give this argument, and could."""
    text = json.dumps({name: value}, ensure_ascii=False)
    is_prose = name.lower() in ("title", "body", "text", "message", "description", "summary")
    is_private = _NAMES_CREDENTIAL.search(name) or name == "value" or clean(text) != text
    return not (is_prose or is_private) and len(text) - len(name) <= LONGEST_ARGUMENT


def _schema(value: object) -> dict[str, Any]:
    kinds = {str: "string", bool: "boolean", int: "number", float: "number", dict: "object"}
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0]) if value else {}}
    return {"type": kinds[type(value)]} if type(value) in kinds else {}


def _without_repeats(replies: list[object]) -> list[object]:
    """The last reply of a sequence repeats by itself."""
    while replies[1:] and replies[-1] == replies[-2]:
        replies = replies[:-1]
    return replies
