"""Carries a program's question tool to the case's user, and the answers back.

Claude Code and Codex both run a hook for the tool. Ours leaves the call in a folder, and waits
there for what it is to print.
"""

import json
import os
import shlex
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from skill_evals.harnesses.base import Box, Respondent
from skill_evals.harnesses.lines import parse

# We time the user's model ourselves, and the hook ends with its box.
HOOK_SECONDS = 86_400
LARGEST_CALL = 1 << 20
_HOOK = (
    'cd {folder} && n=$(mktemp XXXXXXXX) && cat > "$n" && : > "$n.ready" && '
    'until [ -e "$n.reply" ]; do sleep 0.05; done && cat "$n.reply" && rm "$n" "$n.reply"'
)

# From the tool's arguments and the answer to each of its questions, what the hook prints.
Wording = Callable[[dict[str, Any], list[str]], dict[str, Any]]


class QuestionHook:
    def __init__(self, user: Respondent, box: Box, wording: Wording) -> None:
        self._user, self._wording = user, wording
        # A harness runs hooks outside its own sandbox, so there the agent must not reach this.
        is_unconfined = bool(box.own_sandbox and box.own_sandbox.denied)
        self._folder = (box.home.parent if is_unconfined else box.home) / ".questions"
        self._folder.mkdir()
        command = _HOOK.format(folder=shlex.quote(box.inside(self._folder)))
        self.handler = {"type": "command", "command": command, "timeout": HOOK_SECONDS}

    def answer_waiting(self) -> Iterator[bytes]:
        """An empty line for each call that it answers. The agent may write in the folder, so no
        link is followed and no pipe is waited for."""
        with suppress(OSError):
            folder = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                ready = [name for name in os.listdir(folder) if name.endswith(".ready")]  # noqa: PTH208
                for name in ready:
                    os.unlink(name, dir_fd=folder)
                    self._answer(folder, name.removesuffix(".ready"))
                    yield b""
            finally:
                os.close(folder)

    def _answer(self, folder: int, name: str) -> None:
        def opener(path: str, flags: int) -> int:
            return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=folder)

        with open(name, "rb", opener=opener) as file:
            given = parse(file.read(LARGEST_CALL) or b"").get("tool_input")
        arguments = given if isinstance(given, dict) else {}
        answers = self._user.answer(questions_of(arguments))
        partial = uuid.uuid4().hex
        with open(partial, "x", opener=opener) as reply:
            json.dump(self._wording(arguments, answers), reply)
        os.rename(partial, f"{name}.reply", src_dir_fd=folder, dst_dir_fd=folder)


def questions_of(arguments: dict[str, Any]) -> list[str]:
    """Each question of a call to a harness's question tool, with its choices."""
    if isinstance(arguments.get("input"), str):  # as a trace keeps Codex's
        arguments = parse(arguments["input"])
    asked = arguments.get("questions")
    return list(map(_in_words, asked if isinstance(asked, list) else [arguments]))


def _in_words(asked: object) -> str:
    match asked:
        case {"options": [_, *_] as options, **rest}:
            several = ["(More than one may be chosen.)"] if rest.get("multiSelect") else []
            return "\n".join([_in_words(rest), *(f"- {_in_words(o)}" for o in options), *several])
        case {"label": label, "description": description}:
            return f"{label}: {description}"
        case {"question": text} | {"title": text} | {"label": text}:
            return str(text)
    return str(asked)
