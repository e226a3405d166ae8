"""What the agent may do, and Claude Code's own sandbox where ours cannot do the whole job."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from skill_evals.harnesses.base import Box, Job

WEB_TOOLS = ("WebFetch", "WebSearch")
# macOS's mktemp ignores TMPDIR, and makes NAME.XXXXXXXX in the user's own temporary folder.
MADE_BY_MKTEMP = f"/private/var/folders/*/*/T/*.{'[A-Za-z0-9]' * 8}*"


def permission_flags(job: Job, box: Box, servers: Iterable[str]) -> list[str]:
    own, flags = box.own_sandbox, []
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


def sandbox_settings(box: Box, readable: Iterable[Path]) -> dict[str, Any]:
    if (own := box.own_sandbox) is None:
        return {"enabled": False}
    on_macos = sys.platform == "darwin"
    ours = [box.inside(box.workspace), box.inside(box.home)]
    files = {
        "denyRead": _paths(own.denied),
        "allowRead": [*ours, *_paths((*own.shown, *readable))],
        "allowWrite": [*ours, *((MADE_BY_MKTEMP, f"{MADE_BY_MKTEMP}/**/*") if on_macos else ())],
    }
    return {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
        # With nothing denied it is inside our own sandbox, where it may not mount a new /proc.
        "enableWeakerNestedSandbox": not own.denied,
        # Go programs such as gh ask a system service to verify a certificate.
        "enableWeakerNetworkIsolation": on_macos and own.network,
        "filesystem": files if own.denied else {"disabled": True},
        "network": {
            "allowedDomains": ["*"] if own.network else [],
            "strictAllowlist": True,
            "allowLocalBinding": True,
        },
    }


def _paths(paths: tuple[Path, ...]) -> list[str]:
    return [str(path.resolve()) for path in paths]
