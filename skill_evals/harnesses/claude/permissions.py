"""What the agent may do, and Claude Code's own sandbox where ours cannot do the whole job."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from skill_evals.harnesses.base import Box, Confinement, Job
from skill_evals.harnesses.programs import Program

WEB_TOOLS = ("WebFetch", "WebSearch")


def permission_flags(job: Job, box: Box, program: Program, servers: Iterable[str]) -> list[str]:
    own = box.own_sandbox
    settings: dict[str, Any] = {"sandbox": {"enabled": False}}
    if own:
        settings["sandbox"] = _sandbox(own, box, program)
    flags = ["--settings", json.dumps(settings)]
    if not job.network or (own and not own.network):
        flags += ["--disallowedTools", ",".join(WEB_TOOLS)]
    if _has_free_hand(box):
        return [*flags, "--permission-mode", "bypassPermissions"]
    # A rule that denies the boxes' folder would deny this box too, so file tools are held by
    # what they are not allowed: anything outside the working folders needs an approval.
    mcp = [f"mcp__{name.replace(':', '_')}" for name in servers]
    anywhere = ("Read", "Edit") if own and not own.denied else ()
    allowed = ",".join(("Bash", "Skill", "Agent", *WEB_TOOLS, *mcp, *anywhere))
    flags += ["--add-dir", box.inside(box.home), "--allowedTools", allowed]
    return [*flags, "--permission-mode", "acceptEdits"]


def permission_env(box: Box) -> dict[str, str]:
    if box.own_sandbox and box.own_sandbox.denied:
        # Its sandbox reaches the network by a socket in TMPDIR, which must not be denied.
        (temporary := box.home / "tmp").mkdir(exist_ok=True)
        return {"TMPDIR": box.inside(temporary)}
    # Without this, root may not bypass permissions.
    return {"IS_SANDBOX": "1"} if _has_free_hand(box) else {}


def _has_free_hand(box: Box) -> bool:
    """Nobody is there to approve anything, and our sandbox makes approval needless."""
    return box.confined and box.own_sandbox is None


def _sandbox(own: Confinement, box: Box, program: Program) -> dict[str, Any]:
    ours = [box.inside(box.workspace), box.inside(box.home)]
    files = {
        "denyRead": _paths(own.denied),
        "allowRead": [*ours, *_paths((*own.shown, *program.needs))],
        "allowWrite": ours,
    }
    return {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
        # With nothing denied it is inside our own sandbox, where it may not mount a new /proc.
        "enableWeakerNestedSandbox": not own.denied,
        "filesystem": files if own.denied else {"disabled": True},
        "network": {
            "allowedDomains": ["*"] if own.network else [],
            "strictAllowlist": True,
            "allowLocalBinding": True,
        },
    }


def _paths(paths: tuple[Path, ...]) -> list[str]:
    return [str(path.resolve()) for path in paths]
