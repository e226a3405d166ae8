"""Tells a program or module that a check lacks from one that the agent should have written."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from skill_evals.cases.check_files import asks_to_write
from skill_evals.grading.base import Evidence
from skill_evals.grading.calls import attempts, outcome
from skill_evals.grading.workspace import INSTALLED, blob_at
from skill_evals.harnesses.base import Box
from skill_evals.patterns import lazy
from skill_evals.records import Record
from skill_evals.sandbox.machine import ABSENT, probe, whole
from skill_evals.shell import PYTHON, SCRIPT, SHELL, Step, read_command
from skill_evals.store.trees import Tree
from skill_evals.traces.faults import Need, missing_in

_RECIPE = lazy(r"(?i)(.*/)?((gnu)?makefile|justfile|package\.json|tox\.ini|[^./]+)")
_MANIFEST = lazy(r"(.*/)?(requirements.*\.txt|pyproject\.toml|setup\.cfg|package\.json)")
_SORT_OF_THING = r"module|package|library|command|script|tool|program|cli|executable"
_USUAL_MODULES = ("solution", "main", "app", "src")
# pytest does not name a plugin that it lacks: its complaint, and the words that call for it.
_PLUGINS = {
    "pytest_cov": (r"unrecognized arguments:.* --cov", r"--cov\b"),
    "xdist": (r"unrecognized arguments:.* (-n|--numprocesses)", r"(pytest|addopts).*\W-n"),
    "pytest_timeout": (r"unrecognized arguments:.* --timeout", r"(pytest|addopts).*--timeout"),
    "pytest_asyncio": (r"async def functions are not natively", r"mark\.asyncio|asyncio_mode"),
    "pytest_mock": (r"fixture 'mocker' not found", r"\bmocker\b"),
}
_PIP_INSTALL = lazy(r"\bpip[\d.]* (?:-\S+ )*install [^;&|\n]*")
# Where a package's name does not hold its module's.
_PACKAGES = {"bs4": "beautifulsoup", "cv2": "opencv", "fitz": "pymupdf", "sklearn": "scikit-learn"}
_FILES_READ = 2000
_LARGEST_READ = 1 << 20
_MOST_ASKED = 30


class Demand(Record, frozen=True):
    """What the author wrote: a shell command or Python source, and the check's own scripts."""

    command: str = ""
    source: str = ""
    scripts: dict[str, str] = {}

    @property
    def texts(self) -> list[str]:
        return [self.command, self.source, *self.scripts.values()]

    @property
    def steps(self) -> list[Step]:
        in_shell = (text for path, text in self.scripts.items() if _is_shell(path, text))
        return [step for text in (self.command, *in_shell) for step in read_command(text).steps]

    @property
    def hides_errors(self) -> bool:
        return any(re.search(r"2>|&>|\|&", text) for text in (self.command, *self.scripts.values()))


def lacking(
    evidence: Evidence,
    box: Box,
    demand: Demand,
    to_write: Collection[str],
    output: str,
    passed: bool,
) -> tuple[Need, ...]:
    """What the check needed and the sandbox lacks, where that is not the agent's doing."""
    if passed:  # a warning about an optional import is no reason to doubt a pass
        output = re.sub(
            r"(?m)^(?!ModuleNotFoundError|\S*python\S*: ).*No module named.*", "", output
        )
    suspects = {*missing_in(output), *(_unconditional(demand) if demand.hides_errors else ())}
    if not passed:
        suspects.update(_plugins(evidence, demand, output[-_LARGEST_READ:]))
    if passed and suspects:
        suspects -= set(_dispensable(demand))
    needs = sorted(need for need in suspects if need.kind != "path")[:_MOST_ASKED]
    absent = _absent(box, needs, demand) if needs else []
    return tuple(need for need in absent if not is_the_agents(need, evidence, demand, to_write))


def is_the_agents(
    need: Need, evidence: Evidence, demand: Demand, to_write: Collection[str]
) -> bool:
    """Whether the lack of something is the agent's failure. The first rule that applies decides."""
    name = whole(need).name
    # It was in the workspace and the agent removed it, or the agent put it in the wrong place.
    written = [path for path in evidence.after if not INSTALLED.search(path)]
    removed = evidence.before.keys() - evidence.after.keys()
    if any(_provides(path, need.kind, name) for path in (*removed, *written)):
        return True
    if _is_asked_for(need.kind, name, evidence):
        return True
    if _was_installed(name, evidence):
        return False
    given = dict(_texts(evidence, evidence.before, evidence.before))
    if undeclared_modules([need], evidence):
        has_tests = any(re.search(rf"(^|/)(test_{name}|{name}_test)\.py$", path) for path in given)
        if has_tests or name in to_write or name in _USUAL_MODULES:
            return True
    # The check, or the code that the case came with, uses it.
    code = (
        text for path, text in given.items() if SCRIPT.fullmatch(path) or _RECIPE.fullmatch(path)
    )
    if any(_uses(text, need.kind, name) for text in (*demand.texts, *code)):
        return False
    if any(need in _needs(step, demand) for step in demand.steps):
        return False
    # Only the agent's own files speak of it, or the complaint is quoted from a file.
    changed = (
        path for path in written if blob_at(evidence.before, path) != evidence.after[path].blob
    )
    if any(_word(name).search(text) for _, text in _texts(evidence, evidence.after, changed)):
        return True
    # Otherwise an installed tool needs it.
    return any(need in missing_in(text) for text in given.values())


def undeclared_modules(needs: Iterable[Need], evidence: Evidence) -> list[str]:
    """The Python modules among them that no manifest of the fixture lists."""
    manifests = _texts(evidence, evidence.before, filter(_MANIFEST.fullmatch, evidence.before))
    declared = "\n".join(text for _, text in manifests)
    names = (need.name.partition(".")[0] for need in needs if need.kind == "Python module")
    return [name for name in names if not _word(name).search(declared)]


def _word(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.-]){re.escape(name)}(?![\w-])")


def _plugins(evidence: Evidence, demand: Demand, output: str) -> Iterator[Need]:
    """Those that pytest complains of, and that the check or the fixture calls for."""
    for name, (complaint, call) in _PLUGINS.items():
        if re.search(complaint, output):
            given = (text for _, text in _texts(evidence, evidence.before, evidence.before))
            if any(re.search(call, text) for text in chain(demand.texts, given)):
                yield Need("Python module", name)


def _was_installed(name: str, evidence: Evidence) -> bool:
    """Whether the agent had it from pip. That goes to its home folder, which no check gets."""
    package = _PACKAGES.get(name, name).lower().replace("_", "-")
    for attempt in attempts(evidence):
        if not (attempt.result and outcome(attempt).succeeded):
            continue
        output = attempt.result.output
        asked = _PIP_INSTALL.findall(read_command(attempt.call.command or "").text)
        if asked and not re.search(r"(?im)^error|not found|No module named", output):
            named = (each.partition("install ")[2] for each in asked)
            said = " ".join([*named, *re.findall(r"Successfully installed (.*)", output)])
            if package in said.lower().replace("_", "-"):
                return True
    return False


def _is_shell(path: str, text: str) -> bool:
    return path.endswith((".sh", ".bash")) or bool(re.match(rf"#!.*\b{SHELL.pattern}\b", text))


def _modules(step: Step, demand: Demand) -> list[str]:
    """Those that a step of Python needs before it does anything."""
    if not PYTHON.fullmatch(step.program) or step.on_path[-1:] != [step.words[0]]:
        return []
    ran = (text for path, text in demand.scripts.items() if f"/{step.script}".endswith(f"/{path}"))
    code = step.code.replace("; ", "\n") or next(ran, "")
    imported = re.findall(r"(?m)^(?:import (\w+)|from (\w+)[\w.]* import )", code)
    own = {part for path in demand.scripts for part in path.removesuffix(".py").split("/")}
    names = (step.module.partition(".")[0], *map("".join, imported))
    return [name for name in names if name and name not in own]


def _needs(step: Step, demand: Demand) -> Iterator[Need]:
    yield from (Need("program", name) for name in step.on_path)
    yield from (Need("Python module", name) for name in _modules(step, demand))


def _unconditional(demand: Demand) -> Iterator[Need]:
    """What the command cannot do without, for when its complaints are not shown."""
    if re.search(r"PATH=|\bactivate\b|\(\) *\{|\bsource |(^|[;&] *)\. |\bcd ", demand.command):
        return
    steps = read_command(demand.command).steps
    guarded = {name for step in steps for name in step.looks_up}
    for step in steps:
        if not step.optional:
            yield from (need for need in _needs(step, demand) if need.name not in guarded)


def _dispensable(demand: Demand) -> Iterator[Need]:
    """What the check has an alternative for, as in `pytest || python3 -m unittest`."""
    for step in demand.steps:
        if step.optional:
            yield from _needs(step, demand)


def _absent(box: Box, needs: list[Need], demand: Demand) -> list[Need]:
    """Output may be quoting, so the sandbox is asked."""
    pythons = [step.words[0] for step in demand.steps if PYTHON.fullmatch(step.program)]
    found = probe(box, needs, pythons[:1] or ["python3"])
    return [need for need in needs if found.get(need) == ABSENT]


def _provides(path: str, kind: str, name: str) -> bool:
    if kind == "Python module":
        return path.endswith(".py") and name in path.removesuffix(".py").split("/")
    if kind == "Node module":
        return f"/node_modules/{name}/" in f"/{path}"
    return posixpath.basename(path) == name


def _is_asked_for(kind: str, name: str, evidence: Evidence) -> bool:
    prompts = evidence.prompts
    name = re.escape(name)
    if kind == "Python module" and re.search(rf"(?<![\w-]){name}(\.py\b|/\w*\.py\b)", prompts):
        return True
    if kind == "Node module" and re.search(rf"(?i)\b(add|install)\b[^.\n]*\b{name}\b", prompts):
        return True
    thing = (
        rf"(?:{_SORT_OF_THING}),? (?:called |named )?\W?{name}|(?:called|named) \W?{name}"
        rf"|{name}\W? (?:module|package|library|command|cli|executable)|{name}/"
    )
    return asks_to_write(prompts, thing) or bool(
        re.search(rf"(?i)\b(implement|write|create) (the )?\W?{name}\W?(?=[.,:(]|$| so )", prompts)
    )


def _uses(text: str, kind: str, name: str) -> bool:
    before = {
        "Python module": r"""(?:\b(?:import|from) +(?:[\w.]+, *)*|-m["', ]+|import\w*\(["'])""",
        "Node module": r"""(?:require\(|import\(|import |from |-r |--require |--import )["']?""",
        "program": r"""(?m)(?:^|["'`(;&|@!]|\b(?:then|do|exec|if) )[ \t]*""",
    }[kind]
    return bool(re.search(rf"{before}{re.escape(name)}(?![\w-])", text))


def _texts(evidence: Evidence, tree: Tree, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    own = (path for path in paths if tree[path].kind == "file" and not INSTALLED.search(path))
    for path in islice(own, _FILES_READ):
        if tree[path].size <= _LARGEST_READ and not tree[path].left_out:
            yield path, evidence.store.read_blob(tree[path].blob).decode(errors="replace")
