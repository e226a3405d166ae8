"""The command lines that confine a process: bubblewrap on Linux, sandbox-exec on macOS."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from skill_evals.sandbox.toolchains import lies_in
from skill_evals.sandbox.view import View

NOBODY = 65534
# macOS's mktemp ignores TMPDIR, and makes NAME.XXXXXXXX in the user's own temporary folder.
MADE_BY_MKTEMP = rf"^/private/var/folders/[^/]+/[^/]+/T/[^/]+\.{'[A-Za-z0-9]' * 8}+(/|$)"


def layers(
    view: View, needs: Sequence[Path], placed: Mapping[str, Path]
) -> Iterator[tuple[str, Path, bool]]:
    """Places inside, with the path to show (True) or mask there, each after those it lies in."""
    rules = dict.fromkeys((*view.shown, *needs), True) | dict.fromkeys(view.hidden, False)
    for path, shown in sorted(rules.items(), key=lambda rule: len(rule[0].parts)):
        if shown != next((rules[above] for above in path.parents if above in rules), False):
            yield str(path if shown else path.resolve()), path, shown
    for inside, source in placed.items():
        yield inside, source, True
        within = [path for path in view.hidden if source in path.parents]
        for path in (path for path in within if set(within).isdisjoint(path.parents)):
            yield str(inside / path.relative_to(source)), path, False


def bubblewrap(
    view: View,
    needs: Sequence[Path],
    writable: Mapping[str, Path],
    placed: Mapping[str, Path],
    cwd: str,
    *,
    network: bool,
) -> list[str]:
    """Starts from an empty root, so what is not named here does not exist."""
    argv = [*_unprivileged(), "--unshare-all"]
    argv += ["--share-net"] if network else []
    argv += ["--proc", "/proc", "--dev", "/dev"]
    for inside, folder in sorted(writable.items(), key=lambda bind: len(bind[0])):
        argv += ["--bind", str(folder), inside]
    for inside, path, shown in layers(view, needs, placed):
        if shown:
            argv += ["--ro-bind", str(path), inside]
        else:
            argv += ["--tmpfs", inside] if path.is_dir() else ["--ro-bind", "/dev/null", inside]
    for link, real in view.links.items():
        if lies_in(link.parent, (*view.links, *view.shown)):
            continue  # it comes with the folder that holds it
        if any(
            lies_in(link, [Path(inside)]) and os.path.lexists(folder / link.relative_to(inside))
            for inside, folder in writable.items()
        ):
            continue  # an earlier command of this box left it there
        # bubblewrap cannot put a link where it has made a folder for something else.
        taken = any(lies_in(path, [link]) for path in (*view.shown, *needs))
        argv += ["--ro-bind" if taken else "--symlink", str(real), str(link)]
    return [*argv, "--chdir", cwd, "--"]


def without_root() -> list[str]:
    """For a harness that confines its own commands, and would leave them root's capabilities."""
    if os.getuid() or sys.platform != "linux":
        return []
    return [*_unprivileged(), "--dev-bind", "/", "/", "--"]


def _unprivileged() -> list[str]:
    argv = [shutil.which("bwrap") or "bwrap", "--die-with-parent", "--cap-drop", "ALL"]
    if os.getuid() == 0:
        # Without capabilities, user 0 may not start the sandbox that a harness nests in ours.
        argv += ["--unshare-user", "--uid", str(NOBODY), "--gid", str(NOBODY)]
    return argv


def sandbox_exec(view: View, boxes: Path, box: Path, *, network: bool) -> list[str]:
    """Later rules win. Paths go in as parameters, so that none is read as a rule.

    System services stay allowed: Go programs ask trustd to verify certificates."""
    reads = dict.fromkeys(view.shown, "allow") | dict.fromkeys((*view.hidden, boxes), "deny")
    argv = ["/usr/bin/sandbox-exec", "-D", f"BOX={box}"]
    profile = ["(version 1)", "(allow default)", "(deny file-write*)"]
    profile.append(f'(allow file-write* (regex #"{MADE_BY_MKTEMP}"))')
    for index, path in enumerate(sorted(reads, key=lambda path: len(path.parts))):
        argv += ["-D", f"P{index}={path.resolve()}"]
        profile.append(f'({reads[path]} file-read-data (subpath (param "P{index}")))')
        profile.append(f'(deny file-write* (subpath (param "P{index}")))')
    profile.append('(allow file-read-data file-write* (subpath (param "BOX")) (subpath "/dev"))')
    if not network:
        profile.append('(deny network-outbound) (allow network-outbound (remote ip "localhost:*"))')
    return [*argv, "-p", "\n".join(profile)]
