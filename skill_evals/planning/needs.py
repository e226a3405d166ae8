"""The programs, modules and mounted paths that a trial or a check relies on."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from skill_evals.patterns import lazy
from skill_evals.shell import programs_sought, read_command
from skill_evals.traces.faults import Need

LONGEST_TEXT = 200_000
MOST_SCRIPTS = 200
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
_PROGRAM = lazy(r"(?:/usr/local/bin/|/usr/bin/|/bin/)?([\w+][\w.+-]*)")
_PYTHON_IMPORT = lazy(
    r"""(?:^|[;"'\s])from (\w+)[\w.]* import\b|\bpython[\d.]* (?:-\w+ )*?-m (\w+)"""
    r"""|(?:^[ \t]*|;\s*|-c ["'])import ([\w., ]+?)\s*(?:$|[;"'#])""",
    re.MULTILINE,
)
_NODE_IMPORT = lazy(r"""(?:\brequire\(|\bimport\(|\bfrom )["']((?:@[\w.-]+/)?\w[\w.-]*)["'/]""")
_STARTED = lazy(
    r"""\b(?:run|call|check_call|check_output|Popen|system|which|spawn|exec|execFile)(?:Sync)?"""
    r"""\(\s*[\[(]?\s*f?["']([\w./+-]+)"""
)
# As in `TOOL=pandoc; $TOOL x` and `${TOOL:-pandoc} x`.
_CHOSEN = lazy(r"""\b(\w+)(?:=|:-)["']?([\w+][\w.+-]*)["']?(?=[\s;}]|$)""")
# The files that a tool runs without being given their names.
_RUNS_UNNAMED = {
    "make": ("[Mm]akefile", "GNUmakefile"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json", "*.test.*", "*.spec.*")),
    **dict.fromkeys(("pytest", "unittest"), ("test*.py", "*_test.py", "conftest.py")),
}
_DEPENDENCIES = frozenset({"node_modules", "site-packages", ".venv", ".git"})


def in_command(command: str) -> Iterator[Need]:
    """With those of any code in it."""
    command = command[:LONGEST_TEXT]
    yield from _programs(programs_sought(command))
    yield from in_code(command)
    if "$" in command:
        firsts = (step.words[0] for step in read_command(command).steps)
        variables = {found[1] for word in firsts if (found := re.match(r"\$\{?(\w+)", word))}
        yield from _programs(value for name, value in _CHOSEN.findall(command) if name in variables)


def in_success(command: str) -> Iterator[Need]:
    """What must have been there, if the command succeeded."""
    for step in read_command(command[:LONGEST_TEXT]).steps:
        if step.shares_success and not step.optional:
            yield from _programs(step.on_path)
            said = f"python -m {step.module}" if step.module else step.code
            if step.program.startswith("python") and not re.search(r"\b(try|if|def)\b", said):
                yield from (need for need in in_code(said) if need.kind == "Python module")


def scripts_reached(
    commands: Iterable[str], files: Collection[str], read: Callable[[str], bytes]
) -> dict[str, bytes]:
    """Those of a workspace's files that the commands run, and that these run or import in turn."""
    waiting = [path for path in files if _DEPENDENCIES.isdisjoint(path.split("/"))]
    words = {word for command in commands for word in _started_by(command)} - {""}
    reached: dict[str, bytes] = {}
    while words and len(reached) < MOST_SCRIPTS:
        patterns = [pattern for word in words for pattern in _RUNS_UNNAMED.get(word, ())]
        found = [path for path in waiting if path not in reached and _is(path, words, patterns)]
        words = set()
        for path in found[: MOST_SCRIPTS - len(reached)]:
            reached[path] = read(path)
            words.update(re.findall(r"[\w-]+", reached[path].decode(errors="replace")))
    return reached


def _started_by(command: str) -> Iterator[str]:
    for step in read_command(command[:LONGEST_TEXT]).steps:
        yield from (PurePosixPath(name).name.partition(".")[0] for name in step.started)
        yield from step.module.split(".")
    yield from re.findall(r"\b(?:import|from) (?:\w+\.)*(\w+)", command[:LONGEST_TEXT])


def _is(path: str, words: Collection[str], patterns: Iterable[str]) -> bool:
    name = path.rpartition("/")[2]
    known_as = PurePosixPath(path).parent.name if name == "__init__.py" else name.partition(".")[0]
    is_named = known_as in words and is_script(path)
    return is_named or any(fnmatchcase(name, pattern) for pattern in patterns)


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
    elif path.lower().endswith("makefile"):
        yield from in_command("\n".join(re.findall(r"(?m)^\t[@+-]*(.*)", text)))
    elif path.endswith("package.json"):
        scripts = "".join(re.findall(r'"scripts"\s*:\s*\{([^}]*)', text))
        yield from in_command("\n".join(re.findall(r':\s*"((?:\\.|[^"\\])*)"', scripts)))
    elif first.startswith("#!") or path.endswith(SCRIPT_SUFFIXES):
        yield from in_code(text)


def mounted_in(text: str, mounts: Sequence[Path], env: Mapping[str, str]) -> Iterator[Need]:
    """By their paths, or through a variable of `env`."""
    for mount in map(str, mounts):
        written = text
        for name in (name for name, value in env.items() if mount in value and name in text):
            variable = rf"(?:\$\{{?|\b){re.escape(name)}\b\}}?"
            written = env[name].join(re.split(variable, written))
        if mount in written:
            pattern = rf"(?<![\w./-]){re.escape(mount)}(?:/[\w.+@-]+)*(?![\w.+@-])"
            yield from (Need("path", _whole(path)) for path in set(re.findall(pattern, written)))


def _whole(path: str) -> str:
    """The folder, where the name is only the start of some: before a `*`, or a space."""
    folder, _, start = path.rpartition("/")
    with suppress(OSError):
        if not os.path.lexists(path) and any(n.startswith(start) for n in os.listdir(folder)):  # noqa: PTH208
            return folder
    return path


def _programs(names: Iterable[str]) -> Iterator[Need]:
    for name in names:
        if (found := _PROGRAM.fullmatch(name)) and found[1] not in _BASIC:
            yield Need("program", found[1])
