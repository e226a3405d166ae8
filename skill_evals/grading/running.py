"""What the checks that run something share: their own files, their box, and whose failure it is."""

import posixpath
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from skill_evals.cases.check_files import is_in_evals
from skill_evals.grading.base import (
    UNDECLARED_MODULES,
    CheckType,
    Evidence,
    Finding,
    UndecidedError,
)
from skill_evals.grading.given_tests import Restored, restored_tests
from skill_evals.grading.needs import Demand, lacking, undeclared_modules
from skill_evals.grading.wording import listed, quoted
from skill_evals.grading.workspace import selector
from skill_evals.harnesses.base import Box, CommandResult
from skill_evals.shell import SCRIPT
from skill_evals.shortening import ending
from skill_evals.store.trees import Tree, get_tree
from skill_evals.trials.restoring import with_secrets

# Under the box's home folder.
_OWN_FILES = ".check"
_NOT_FOUND = ".not-found"
_STARTED = "[the check has started]\n"
_ENDED_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_LARGEST_SCRIPT = 1 << 20


class Attempt(NamedTuple):
    finding: Finding
    # All that was printed, which may say what is missing.
    output: str


class Running(CheckType, frozen=True, kw_only=True):
    runs_commands = True

    may_edit: tuple[str, ...] = ()
    # Filled in from the case, by `cases.check_files`.
    supplied: dict[str, str] = {}
    nowhere: tuple[str, ...] = ()
    to_write: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for glob in self.may_edit:
            selector(glob)

    def demand(self) -> Demand:
        """The author's command or source."""
        raise NotImplementedError

    def attempt(self, evidence: Evidence, box: Box) -> Attempt:
        """Runs it once. May raise UndecidedError."""
        raise NotImplementedError

    def grade(self, evidence: Evidence) -> Finding:
        finding = self._once(evidence, Restored())
        if not finding.passed:
            return finding
        restored = restored_tests(evidence, self.demand(), self.may_edit)
        if not restored.changes:
            return finding
        again = self._once(evidence, restored)
        if again.passed is False:
            cause = f"it passes only because {listed(restored.changes)}"
            hint = "list under `may_edit` what the agent may change"
            evidence_text = f"{cause} ({hint}); with the tests as given, {again.evidence}"
            return Finding(False, evidence_text)
        return finding if again.passed else again

    def own_path(self, box: Box, written: str) -> str:
        """Where a process in the box finds one of the check's own files."""
        return box.inside(box.home / _OWN_FILES / self.supplied[written])

    def with_own_files(self, command: str, evidence: Evidence, box: Box) -> str:
        """The command, led to the check's own files. Those of the evals go where it says. The
        skill's stay outside the workspace, where nothing of the agent's lies beside them."""
        outside = {}
        for written, held in self.supplied.items():
            path = posixpath.normpath(written)
            if any(f"{given}/".startswith(f"{path}/") for given in evidence.before):
                continue
            is_in_place = is_in_evals(held) and f"/{path}".endswith(f"/{held}")
            if re.search(_whole(written), command) and not (is_in_place and "skills/" not in path):
                outside[written] = self.own_path(box, written)
                _link_workspace(box, "" if "/" in path else posixpath.dirname(held))
                _link_neighbours(evidence, box, posixpath.dirname(held))
            else:
                _put_in_workspace(evidence, box, path, held)
        any_of = "|".join(map(_whole, sorted(outside, key=len, reverse=True)))
        return re.sub(any_of, lambda found: outside[found[0]], command) if outside else command

    def _once(self, evidence: Evidence, restored: Restored) -> Finding:
        own = _own_tree(evidence)
        with evidence.restore() as box:
            for path, file in restored.files.items():
                content, executable = file or (None, False)
                _put(box.workspace, path, content and with_secrets(box, path, content), executable)
            for path, entry in own.items():
                given = with_secrets(box, path, evidence.store.read_blob(entry.blob))
                _put(box.home / _OWN_FILES, path, given, entry.executable)
            try:
                finding, output = self.attempt(evidence, box)
            except UndecidedError as reason:
                return Finding(None, str(reason), fault="environment")
            demand = replace(self.demand(), scripts=dict(_scripts(evidence, own)))
            output = f"{output}\n{_not_found(box)}"
            missing = lacking(evidence, box, demand, self.to_write, output, bool(finding.passed))
            unwritten = [path for path in self.nowhere if _is_unwritten(evidence, box, path)]
        if missing:
            lacks = "; ".join(f"the sandbox has no {need}: {need.remedy}" for need in missing)
            details = {UNDECLARED_MODULES: undeclared_modules(missing, evidence)}
            return Finding(None, lacks, details, missing=missing)
        for path in unwritten:
            if is_in_evals(path) or posixpath.basename(path) in output or demand.hides_errors:
                cause = f"{quoted(path)} is not in the skill, its evals or the workspace"
                hint = "correct the path, or ask for the file in the prompt"
                return Finding(None, f"{cause}; {hint}", fault="check")
        if not finding.passed and _is_malformed(output, own):
            return Finding(None, f"the check cannot be parsed: {ending(output)}", fault="check")
        if finding.passed is False and _uses_unknown_name(output, demand):
            return Finding(None, f"the check is broken: {ending(output)}", fault="check")
        return finding


def run(box: Box, command: str, timeout: float) -> CommandResult:
    """Raises UndecidedError if the sandbox does not start."""
    # Every bash below this one tells of a missing program, wherever its errors are sent.
    log = shlex.quote(box.inside(box.home / _NOT_FOUND))
    complain = f'echo "bash: $1: command not found" | tee -a {log} >&2'
    watch = f"command_not_found_handle() {{ type tee >/dev/null 2>&1 && {complain}; return 127; }}"
    start = f"export -f command_not_found_handle; echo {shlex.quote(_STARTED.strip())}"
    result = box.run_command(f"{watch}; {start}; exec bash -c {shlex.quote(command)}", timeout)
    _, started, output = result.output.partition(_STARTED)
    if box.stopped.is_set():
        raise UndecidedError("the check was interrupted")
    if not started and result.exit_code is not None:
        cause = ending(result.output) or f"exit {result.exit_code}"
        raise UndecidedError(f"the sandbox did not start: {cause}")
    return replace(result, output=output)


def require_not_killed(exit_code: int | None, command: str = "") -> None:
    """Raises UndecidedError for the end that a lack of memory brings. A crash is not one."""
    has_own_limit = re.search(r"\btimeout\b", command)
    for number in _ENDED_FROM_OUTSIDE:
        if exit_code == -number or (exit_code == 128 + number and not has_own_limit):
            raise UndecidedError(
                f"the check was ended by {number.name}, perhaps for lack of memory"
            )


def _whole(path: str) -> str:
    return rf"(?<![\w./~-]){re.escape(path)}(?![\w.-])"


def _own_tree(evidence: Evidence) -> Tree:
    return get_tree(evidence.store, evidence.check_files) if evidence.check_files else {}


def _scripts(evidence: Evidence, own: Tree) -> Iterator[tuple[str, str]]:
    for path, entry in own.items():
        if (SCRIPT.fullmatch(path) or entry.executable) and entry.size <= _LARGEST_SCRIPT:
            yield path, evidence.store.read_blob(entry.blob).decode(errors="replace")


def _not_found(box: Box) -> str:
    log = box.home / _NOT_FOUND
    if log.is_symlink() or not log.is_file():
        return ""
    with log.open("rb") as lines:
        return lines.read(10_000).decode(errors="replace")


def _is_unwritten(evidence: Evidence, box: Box, path: str) -> bool:
    if path in evidence.before:
        return False
    is_a_stand_in = is_in_evals(path) and path in evidence.after and SCRIPT.fullmatch(path)
    return bool(is_a_stand_in) or not (box.workspace / path).exists()


def _is_malformed(output: str, own: Tree) -> bool:
    """Whether the shell or Python could not parse the author's own text."""
    found = re.search(
        r"(?m)^(\S+): (?:-c: )?line \d+: (?:syntax error near|syntax error: unexp|unexpected EOF)"
        r'|File "(.+)", line \d+\n(?:.*\n){1,2}(?:Syntax|Indentation)Error',
        output[-5000:],
    )
    if not found:
        return False
    if found[1] == "bash":
        return not output[-5000:][: found.start()].strip()
    return any(f"/{found[1] or found[2]}".endswith(f"/{path}") for path in own)


def _uses_unknown_name(output: str, demand: Demand) -> bool:
    """Whether the author's script uses a name that nothing in the workspace could have defined."""
    found = re.search(r'File "(.+)", line \d+, in .*\n(?:    .*\n){0,2}NameError: ', output[-5000:])
    return found is not None and any(
        f"/{found[1]}".endswith(f"/{path}")
        and not re.search(r"import \*|\bexec\(|\bglobals?\b", text)
        for path, text in demand.scripts.items()
    )


def _put_in_workspace(evidence: Evidence, box: Box, path: str, held: str) -> None:
    own = _own_tree(evidence)
    if f"/{path}".endswith(f"/{held}") and not path.startswith(("/", "~", "$")):
        prefix = path.removesuffix(held).replace("../", "")
        places = {
            prefix + each: each
            for each in own
            if prefix or is_in_evals(each) or each.startswith(("scripts/", "references/"))
        }
    else:
        places = {} if path.startswith(("/", "~", "$", "..")) or held not in own else {path: held}
    # Code that the agent left among the evals could be imported in place of the check's.
    tops = tuple({f"{place.split('/')[0]}/" for place in places if is_in_evals(place)})
    for added in evidence.after.keys() - evidence.before.keys():
        if added.startswith(tops) and (SCRIPT.fullmatch(added) or added.endswith(".pyc")):
            _put(box.workspace, added, None)
    for place in places.keys() - evidence.before.keys():
        entry = own[places[place]]
        given = with_secrets(box, place, evidence.store.read_blob(entry.blob))
        _put(box.workspace, place, given, entry.executable)
    # `git status` must show what the agent left.
    if (
        (exclude := evidence.after.get(".git/info/exclude"))
        and exclude.kind == "file"
        and exclude.blob
    ):
        lines = [evidence.store.read_blob(exclude.blob).decode(errors="replace")]
        lines += [f"/{place}" for place in places] + [f"/{top}**/__pycache__/" for top in tops]
        _put(box.workspace, ".git/info/exclude", "\n".join(lines).encode())


def _link_workspace(box: Box, folder: str) -> None:
    """For a script that looks for the workspace's files from its own place."""
    for entry in box.workspace.iterdir():
        if entry.name.removesuffix(".py") not in sys.stdlib_module_names:
            with suppress(FileExistsError, FileNotFoundError):
                (box.home / _OWN_FILES / folder / entry.name).symlink_to(box.inside(entry))


def _link_neighbours(evidence: Evidence, box: Box, folder: str) -> None:
    """For a script that is newer than the checkout, and imports what that has beside it."""
    given = (path for path in evidence.before if path.startswith(f"{folder}/"))
    for name in {path[len(folder) + 1 :].partition("/")[0] for path in given}:
        if name.removesuffix(".py") not in sys.stdlib_module_names:
            with suppress(FileExistsError, FileNotFoundError):
                link = box.home / _OWN_FILES / folder / name
                link.symlink_to(box.inside(box.workspace / folder / name))


def _put(root: Path, path: str, content: bytes | None, executable: bool = False) -> None:
    """Writes a file, or with no content removes it. No link of the agent's is followed."""
    *folders, name = path.split("/")
    root.mkdir(exist_ok=True)
    root.chmod(root.stat().st_mode | 0o700)
    for folder in folders:
        root = root / folder
        if root.is_symlink() or not root.is_dir():
            if content is None:
                return
            root.unlink(missing_ok=True)
            root.mkdir()
        root.chmod(root.stat().st_mode | 0o700)
    target = root / name
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    if content is not None:
        target.write_bytes(content)
        target.chmod(0o755 if executable else 0o644)
