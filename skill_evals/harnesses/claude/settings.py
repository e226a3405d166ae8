"""The operator's settings that change what the model is sent, and their reasoning effort."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from skill_evals.errors import SetupError
from skill_evals.harnesses.cache import cached
from skill_evals.harnesses.claude.login import CLOUDS, operator_settings
from skill_evals.harnesses.lines import parse
from skill_evals.harnesses.programs import Program
from skill_evals.records import digest

EFFORT_VARIABLE = "CLAUDE_CODE_EFFORT_LEVEL"
CARRIED = (
    "alwaysThinkingEnabled",
    "modelOverrides",
    "skillListingBudgetFraction",
    "skillListingMaxDescChars",
)
ABOUT_EFFORT = ("effortLevel", "maxEffortLevel", "modelSettings")
GET_SETTINGS = {
    "type": "control_request",
    "request_id": "1",
    "request": {"subtype": "get_settings"},
}


def carried_settings() -> dict[str, object]:
    written = {name: value for name, value in operator_settings().items() if name in CARRIED}
    # Thinking is on by default, so `true` changes nothing, and must not change a key.
    return {name: value for name, value in written.items() if value is not True and value != {}}


def configured_effort(
    program: Callable[[], Program], model: str, env: Mapping[str, str]
) -> str | None:
    """The effort that the operator's settings give this model, if it is not the default.

    Claude Code is asked, since that depends on what an alias stands for, on caps, and on the
    model's age: `effortLevel` outside `modelSettings` does not count for the newest.
    """
    written = operator_settings()
    if not (own := {name: written[name] for name in ABOUT_EFFORT if name in written}):
        return None
    base = carried_settings()
    chosen, default = (_remembered(program(), model, env, each) for each in (base | own, base))
    return chosen if chosen and chosen != default else None


def _remembered(
    program: Program, model: str, env: Mapping[str, str], settings: dict[str, object]
) -> str:
    name = f"efforts/{digest(program.version, model, dict(env), settings)}"
    return cached(
        name, lambda path: path.write_text(_applied(program, model, env, settings))
    ).read_text()


def _applied(
    program: Program, model: str, env: Mapping[str, str], settings: dict[str, object]
) -> str:
    """With an empty home folder, no login and no prompt, so no model is asked."""
    no_login = {
        f"{switch.replace('_USE_', '_SKIP_')}_AUTH": "1" for switch in env if switch in CLOUDS
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, ".claude").mkdir()
        Path(home, ".claude/settings.json").write_text(json.dumps(settings))
        argv = [*program.argv, "--print", "--verbose", f"--model={model}", "--strict-mcp-config"]
        argv += ["--input-format=stream-json", "--output-format=stream-json"]
        try:
            done = subprocess.run(
                [*argv, "--setting-sources=user"],
                input=f"{json.dumps(GET_SETTINGS)}\n".encode(),
                cwd=home,
                env={**env, **no_login, "HOME": home, "PATH": os.defpath},
                capture_output=True,
                timeout=60,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _unknown(str(error)) from error
    for line in done.stdout.splitlines():
        match parse(line):
            case {"response": {"response": {"applied": dict(applied)}}}:
                return str(applied.get("effort") or "")
            case {"type": "control_response"}:  # a version that knows only the one setting
                return str(settings.get("effortLevel") or "")
    raise _unknown(done.stderr.decode(errors="replace").strip()[-300:])


def _unknown(why: str) -> SetupError:
    return SetupError(
        f"Claude Code did not say which effort your settings give it: {why}",
        "name one in the target, as in claude:sonnet+medium",
    )
