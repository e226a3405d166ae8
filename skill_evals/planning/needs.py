"""The programs, modules and mounted paths that a trial or a check relies on."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from skill_evals.shell import programs_sought
from skill_evals.traces.faults import Need

LONGEST_TEXT = 200_000
SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts")

# Every system has these, and an update to them changes nothing that a trial does.
_BASIC = frozenset(
    """[ awk base64 basename bash bunzip2 bzip2 cat cd chmod chown cksum cmp comm command cp cut
    date dd df diff dirname du echo egrep env eval exec exit export expr false fgrep find fold grep
    gunzip gzip head hostname id join kill ln ls md5sum mkdir mkfifo mktemp mv nl nohup od paste
    printenv printf ps pwd read readlink realpath rev rm rmdir sed seq set sh sha1sum sha256sum shuf
    sleep sort source split stat sum tac tail tar tee test timeout touch tr true truncate type uname
    uniq unset wait wc which whoami xargs xz yes zcat""".split()  # noqa: SIM905
)
_PROGRAM = re.compile(r"(?:/usr/local/bin/|/usr/bin/|/bin/)?([\w+][\w.+-]*)")
_PYTHON_IMPORT = re.compile(
    r"""(?:^|[;"'\s])from (\w+)[\w.]* import\b|\bpython[\d.]* (?:-\w+ )*?-m (\w+)"""
    r"""|(?:^[ \t]*|;\s*|-c ["'])import ([\w., ]+?)\s*(?:$|[;"'#])""",
    re.MULTILINE,
)
_NODE_IMPORT = re.compile(
    r"""(?:\brequire\(|\bimport\(|\bfrom )["']((?:@[\w.-]+/)?\w[\w.-]*)["'/]"""
)
_STARTED = re.compile(
    r"""\b(?:run|call|check_call|check_output|Popen|system|which|spawn|exec|execFile)(?:Sync)?"""
    r"""\(\s*[\[(]?\s*f?["']([\w./+-]+)"""
)


def in_command(command: str) -> Iterator[Need]:
    """With those of any code in it."""
    command = command[:LONGEST_TEXT]
    yield from _programs(programs_sought(command))
    yield from in_code(command)


def in_code(code: str) -> Iterator[Need]:
    code = code[:LONGEST_TEXT]
    for found in _PYTHON_IMPORT.findall(code) if "import" in code or "-m " in code else ():
        names = (part.strip().partition(" ")[0] for part in "".join(found).split(","))
        for top in (name.partition(".")[0] for name in names):
            if top.isidentifier() and top not in sys.stdlib_module_names:
                yield Need("Python module", top)
    yield from (Need("Node module", name) for name in _NODE_IMPORT.findall(code))
    yield from _programs(_STARTED.findall(code))


def is_script(path: str) -> bool:
    return PurePosixPath(path).suffix in ("", *SCRIPT_SUFFIXES)


def in_script(path: str, content: bytes) -> Iterator[Need]:
    text = content[:LONGEST_TEXT].decode(errors="replace")
    first = text.partition("\n")[0]
    if first.startswith("#!"):
        yield from _programs(word.rpartition("/")[2] for word in first[2:].split()[:2])
    if path.endswith((".sh", ".bash")) or re.match(r"#!.*\b(ba)?sh\b", first):
        yield from in_command(text)
    elif first.startswith("#!") or path.endswith(SCRIPT_SUFFIXES):
        yield from in_code(text)


def mounted_in(text: str, mounts: Sequence[Path]) -> Iterator[Need]:
    for mount in (mount for mount in map(str, mounts) if mount in text):
        named = re.findall(rf"(?<![\w./-]){re.escape(mount)}(?:/[\w.+@-]+)*(?![\w.+@-])", text)
        yield from (Need("path", path) for path in named)


def _programs(names: Iterable[str]) -> Iterator[Need]:
    for name in names:
        if (found := _PROGRAM.fullmatch(name)) and found[1] not in _BASIC:
            yield Need("program", found[1])
