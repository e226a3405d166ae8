"""The command lines that confine a process: bubblewrap on Linux, sandbox-exec on macOS."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from skill_evals.trials.view import View


def layers(view: View, needs: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """The paths to show (True) and to mask, each after those that it lies in."""
    rules = dict.fromkeys((*view.shown, *needs), True) | dict.fromkeys(view.hidden, False)
    for path, shown in sorted(rules.items(), key=lambda rule: len(rule[0].parts)):
        if shown != next((rules[above] for above in path.parents if above in rules), False):
            yield path, shown


def bubblewrap(
    view: View, needs: Sequence[Path], writable: Mapping[str, Path], cwd: str, *, network: bool
) -> list[str]:
    """Starts from an empty root, so what is not named here does not exist."""
    argv = [shutil.which("bwrap") or "bwrap", "--die-with-parent", "--unshare-all"]
    argv += ["--share-net"] if network else []
    argv += ["--proc", "/proc", "--dev", "/dev"]
    for inside, folder in sorted(writable.items(), key=lambda bind: len(bind[0])):
        argv += ["--bind", str(folder), inside]
    for path, shown in layers(view, needs):
        if shown:
            argv += ["--ro-bind", str(path), str(path)]
        else:
            mask = ["--tmpfs"] if path.is_dir() else ["--ro-bind", "/dev/null"]
            argv += [*mask, str(path.resolve())]
    return [*argv, "--chdir", cwd, "--"]


def sandbox_exec(view: View, boxes: Path, box: Path, *, network: bool) -> list[str]:
    """Later rules win. Paths go in as parameters, so that none is read as a rule."""
    reads = dict.fromkeys(view.shown, "allow") | dict.fromkeys((*view.hidden, boxes), "deny")
    argv = ["/usr/bin/sandbox-exec", "-D", f"BOX={box}"]
    profile = ["(version 1)", "(allow default)", "(deny file-write*)"]
    for index, path in enumerate(sorted(reads, key=lambda path: len(path.parts))):
        argv += ["-D", f"P{index}={path.resolve()}"]
        profile.append(f'({reads[path]} file-read-data (subpath (param "P{index}")))')
    profile.append('(allow file-read-data file-write* (subpath (param "BOX")) (subpath "/dev"))')
    if not network:
        profile.append('(deny network-outbound) (allow network-outbound (remote ip "localhost:*"))')
    return [*argv, "-p", "\n".join(profile)]
