"""Finds what the agent changed of the tests that it was given, and how to put that back."""

import ast
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from skill_evals.cases.check_files import CHECKER, asks_to_write, is_in_evals
from skill_evals.grading.base import Evidence
from skill_evals.grading.needs import Demand
from skill_evals.grading.workspace import INSTALLED, blob_at, selector
from skill_evals.patterns import lazy

_TEST = lazy(
    r"(^|/)(tests?|__tests__|__snapshots__|__mocks__|testdata)/"
    r"|(^|/)((specs?|e2e)/.*|test_[^/]*|(run[_-]?)?tests?|conftest"
    r"|[^/]*([_.-](tests?|spec)|Tests?))"
    r"\.(py|sh|bats|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|php|c|cc|cpp|swift|exs|R|lua)$"
    r"|(^|/)((jest|vitest|playwright|karma)\.(config|conf|setup)\.\w+|\.mocharc\S*|\.rspec)$"
)
_EXPECTED = lazy(r"(?i)(^|[/_.-])(expected|golden)([/_.-]|$)")
# By being there, one of these takes the place of a test runner or runs before it.
_HOOK = lazy(
    r"(^|/)(conftest\.py|(site|user)customize\.py|GNUmakefile|\.mocharc\S*)$"
    r"|^(pytest|unittest)(\.py|/.*)$"
)
_PYTEST_SETTINGS = lazy(r"(^|/)(\.?pytest\.(ini|toml)|pyproject\.toml|setup\.cfg|tox\.ini)$")
_CHOICE_OF_TESTS = lazy(
    r"(?m)^(?:addopts|testpaths|norecursedirs|python_(?:files|classes|functions))\s*=.*"
    r"(?:\n[ \t].*)*"
)
_TEST_TARGET = lazy(r"(?m)^([\w-]*(?:test|check|verify|lint)[\w-]*) *:(?!=).*(?:\n\t.*)*")
_SOURCE = lazy(r" +[\w./-]+\.(c|cc|cpp|h|hpp|o|java)(?!\S)")
# These look at a test file without running it.
_ONLY_READ = lazy(
    r"[ef]?grep|rg|test|cat|ls|wc|head|tail|diff|cmp|find|jq|sed|awk|sort|git|cd|echo|true|false"
    r"|exit|ruff|black|flake8|isort|mypy|eslint|prettier|tsc|gofmt|shellcheck"
)
_RUNS_CODE = lazy(r"subprocess|os\.system|pytest|unittest|runpy|import_module|import test")
_NEW_TEST = lazy(
    r"\s*((async )?(def|function) |class |import |from |(it|test|describe)[.(]|func |fn |#|//|@"
    r"|assert|self\.assert|expect\(|const )"
)
_DISARMS = lazy(r"(?i)skip|xfail|\.only|exit|autouse|\.mock\(|#\[ignore|def pytest_|load_tests")
_BINDS = lazy(r"\b(?:def|class|function|func|fn|import|as) +(\w+)|^const (\w+)", re.MULTILINE)
_IMPORT = lazy(r"(import|from) |const .*require\(")
_CHANGE = r"fix|repair|debug|updat|edit|chang|implement|finish|complet|refactor|extend|add"
_LARGEST_COMPARED = 200_000


@dataclass
class Restored:
    # Such as "test_cart.py was modified".
    changes: list[str] = field(default_factory=list)
    # Each file's content and whether it is executable; None to remove it.
    files: dict[str, tuple[bytes, bool] | None] = field(default_factory=dict)


def restored_tests(evidence: Evidence, demand: Demand, may_edit: Sequence[str]) -> Restored:
    """It has no `changes` where the agent left the tests alone, or only added to them."""
    before, after = evidence.before, evidence.after
    steps = demand.steps
    runs_tests = bool(_RUNS_CODE.search(demand.source)) or not all(
        _ONLY_READ.fullmatch(step.module or step.program) for step in steps
    )
    scripts = {posixpath.normpath(step.script) for step in steps if step.script}

    def is_test(path: str) -> bool:
        is_run = _TEST.search(path) or (path in scripts and _is_checker(path, evidence))
        return bool(_EXPECTED.search(path) or (runs_tests and is_run))

    own = [path for path in sorted({*before, *after}) if not INSTALLED.search(path)]
    has_tests = any(is_test(path) and before[path].size for path in own if path in before)
    restored = Restored()
    for path in own:
        if blob_at(before, path) == blob_at(after, path) or any(
            selector(g)(path) for g in may_edit
        ):
            continue
        entries = [tree[path] for tree in (before, after) if path in tree]
        if entries[0].kind != "file" or any(entry.left_out for entry in entries):
            continue
        is_runner = runs_tests and path in after and after[path].size <= _LARGEST_COMPARED
        if is_runner and (settings := _settings_as_given(evidence, path, has_tests)) is not None:
            restored.files[path] = (settings.encode(), False)
            restored.changes.append(f"{path} was {'modified' if path in before else 'added'}")
        elif path in before and is_test(path):
            given = evidence.store.read_blob(before[path].blob)
            restored.files[path] = (given, before[path].executable)
            if path not in after:
                restored.changes.append(f"{path} was deleted")
            elif not (is_runner and _only_adds(*_both(evidence, path))):
                restored.changes.append(f"{path} was modified")
        elif path not in before and has_tests and runs_tests:
            if _HOOK.search(path):
                if not (is_runner and _only_helps(path, _both(evidence, path)[1])):
                    restored.files[path] = None
                    restored.changes.append(f"{path} was added")
            # The agent's own tests may rest on its changes to the others.
            elif _is_own_test(path) and not any(path in text for text in demand.texts):
                restored.files[path] = None
    return restored


def _is_checker(path: str, evidence: Evidence) -> bool:
    """Whether a script that the check runs judges the work, and is not itself the work."""
    name = posixpath.basename(path)
    is_the_task = asks_to_write(evidence.prompts, re.escape(name), _CHANGE)
    return is_in_evals(path) or (bool(CHECKER.search(name)) and not is_the_task)


def _both(evidence: Evidence, path: str) -> tuple[str, str]:
    old, new = (
        evidence.store.read_blob(blob).decode(errors="replace") if blob else ""
        for blob in (blob_at(evidence.before, path), blob_at(evidence.after, path))
    )
    return old, new


def _is_own_test(path: str) -> bool:
    return bool(_TEST.search(posixpath.basename(path))) and ".config." not in path


def _only_adds(old: str, new: str) -> bool:
    """Whether every line stays, and what is new is more tests, which disarm none."""
    was, now = ([line for line in text.splitlines() if line.strip()] for text in (old, new))
    known = set(re.findall(r"\w+", old))
    for change, start, end, first, last in SequenceMatcher(None, was, now, False).get_opcodes():
        lost, added = "\n".join(was[start:end]), "\n".join(now[first:last])
        if change == "equal":
            continue
        if lost:
            imports = all(map(_IMPORT.match, (*was[start:end], *now[first:last])))
            if not imports or set(re.findall(r"\w+", lost)) - set(re.findall(r"\w+", added)):
                return False
            continue
        depth = len(now[first]) - len(now[first].lstrip())
        outermost = (line for line in now[first:last] if not line[depth:].startswith((" ", "\t")))
        if not all(_NEW_TEST.match(line) or re.match(r"\s*[})]", line) for line in outermost):
            return False
        # A line that opens a block could take the old ones into it, or decorate them.
        if re.search(r"[:{]\s*$|^\s*@", now[last - 1]) or _DISARMS.search(added):
            return False
        if known.intersection(map("".join, _BINDS.findall(added))):
            return False
    return True


def _only_helps(path: str, source: str) -> bool:
    """A conftest.py that only finds modules and offers fixtures changes no test."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return False
    plain = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return (
        path.endswith("conftest.py")
        and not _DISARMS.search(source)
        and all(
            isinstance(each, plain)
            or re.match(r"""sys\.path|["']|_?[A-Z_]+ =""", ast.unparse(each))
            for each in statements
        )
    )


def _settings_as_given(evidence: Evidence, path: str, has_tests: bool) -> str | None:
    """A file of the agent's with the part that runs the tests put back, if that part changed."""
    name = posixpath.basename(path).lower()
    if name == "package.json":
        return _scripts_as_given(*_both(evidence, path))
    if name == "makefile":
        old, new = _both(evidence, path)
        given = {rule[1]: rule[0] for rule in _TEST_TARGET.finditer(old)}
        restored = _TEST_TARGET.sub(lambda rule: _rule_as_given(given.get(rule[1]), rule[0]), new)
        # As in `PYTEST = true`.
        for name in re.findall(r"(?m)^\t@?\$[({](\w+)", "\n".join(given.values())):
            setting = re.compile(rf"(?m)^{name} *[:?]?=.*")
            if was := setting.search(old):
                restored = setting.sub(was[0].replace("\\", "\\\\"), restored)
        return restored if restored != new else None
    if has_tests and _PYTEST_SETTINGS.search(path):
        old, new = _both(evidence, path)
        chosen, given_choice = _CHOICE_OF_TESTS.findall(new), _CHOICE_OF_TESTS.findall(old)
        if chosen != given_choice:
            # Under another name a setting is ignored, and the rest of the file holds.
            return old if given_choice else _CHOICE_OF_TESTS.sub(r"unused_\g<0>", new)
    return None


def _rule_as_given(given: str | None, now: str) -> str:
    """A rule that only compiles more source files runs the same tests."""
    if given is None:
        return now
    plain = _SOURCE.sub(lambda found: found[0] if found[0].strip() in given.split() else "", now)
    return now if plain == given else given


def _scripts_as_given(old: str, new: str) -> str | None:
    try:
        given, package = json.loads(old), json.loads(new)
        changed = dict(_test_scripts(given["scripts"], package.get("scripts", {})))
        if not changed and ("jest" not in given or given["jest"] == package.get("jest")):
            return None
        package["scripts"] = package.get("scripts", {}) | changed
        return json.dumps(package | {key: given[key] for key in given.keys() & {"jest"}})
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _test_scripts(given: dict[str, str], now: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name, script in given.items():
        is_for_tests = "test" in name or CHECKER.search(name)
        if is_for_tests and "no test specified" not in script and now.get(name) != script:
            yield name, script
