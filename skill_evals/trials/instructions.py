"""An instruction file in a trial: there is no other, it reaches the model, and it is not work."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from skill_evals.cases.frontmatter import FENCED
from skill_evals.cases.instructions import COMMENT, INSTRUCTIONS
from skill_evals.cases.written import quoted
from skill_evals.harnesses.base import Box, Harness, ProviderError
from skill_evals.harnesses.lines import is_plain_file
from skill_evals.patterns import lazy
from skill_evals.store.store import Store
from skill_evals.store.trees import Tree, get_tree
from skill_evals.traces.events import Failed
from skill_evals.trials import workspace
from skill_evals.trials.record import TrialSpec
from skill_evals.trials.secrets import Secrets

# Harnesses drop comments and frontmatter, and some write an import out in its place.
_NOT_SENT_AS_IT_IS = lazy(rf"{COMMENT}|@\S+|\n")
# Of the rest, by length. A harness may mask what it takes for a secret in its own record.
LEAST_FOUND = 0.9


class GivenInstructions:
    """Does nothing where the subject is of another kind."""

    def __init__(self, spec: TrialSpec, harness: Harness, box: Box) -> None:
        self._spec, self._harness, self._box = spec, harness, box
        self._name = spec.instructions
        self._given: dict[str, bytes | None] = {}

    def install(self, store: Store, installed: Tree, before: str, secrets: Secrets) -> Tree:
        """Gives the rest of `installed`. The case's own copy of an imported file stays."""
        if not self._name:
            return installed
        there = get_tree(store, before)
        # What is deeper down may be a dependency's.
        near = (path for path in there if path.count("/") <= 2 * path.startswith("."))
        if left := sorted(filter(INSTRUCTIONS.search, near)):
            why = f"it left {quoted(left)}, and the control must have no instruction file"
            raise ProviderError("setup", f"{why}; remove it in `setup`")
        skills = f"workspace/{self._harness.skills_folder}/"
        rest = {path: entry for path, entry in installed.items() if path.startswith(skills)}
        ours = {p.removeprefix("workspace/"): installed[p] for p in installed.keys() - rest.keys()}
        lacking = {path: entry for path, entry in ours.items() if path not in there}
        workspace.unpack(store, lacking, self._box.workspace, secrets)
        self._given = {path: self._content(path) for path in (self._name, *lacking)}
        # So that `git status` reads the same in both arms, and no commit takes them in.
        ignore = self._box.home / ".config/git/ignore"
        workspace.make_folder(ignore.parent)
        with ignore.open("a", encoding="utf-8") as rules:
            rules.writelines("\n/" + re.sub(r"[\s*?[\\]", "?", path) for path in self._given)
        return rest

    @property
    def paths(self) -> set[str]:
        """Those to leave out of the finished workspace."""
        return set(self._given)

    def edits(self) -> Iterator[str]:
        for path, content in self._given.items():
            if self._content(path) != content:
                yield f"the agent's change to {path} was not kept: that file is under test"

    def not_received(self) -> Failed | None:
        """By the harness's own record of what it sent."""
        how, page = self._harness.instructions, self._given.get(self._name)
        if how is None or page is None:
            return None
        text = page[: how.most_bytes].decode(errors="ignore")
        body = text[fenced.end() :] if (fenced := FENCED.match(text)) else text
        pieces = [_squeezed(piece) for piece in _NOT_SENT_AS_IT_IS.split(body)]
        sent = _squeezed(self._harness.instructions_sent(self._box))
        found = sum(len(piece) for piece in pieces if piece in sent)
        is_blank = not re.sub(COMMENT, "", body).strip()  # as `ablate` may leave it
        if is_blank or (sent and found >= LEAST_FOUND * sum(map(len, pieces))):
            return None
        return Failed(
            "not_registered",
            f"{self._name} did not reach the model: {self._harness.name}'s record of what it sent "
            "lacks it; look for a setting, among the case's files or `env`, that turns it off",
        )

    def _content(self, path: str) -> bytes | None:
        place = Path(self._box.workspace.resolve(), path)
        with suppress(OSError):
            if is_plain_file(place):
                with place.open("rb") as file:
                    return file.read(workspace.LARGEST_FILE >> 4)
        return None


def _squeezed(text: str) -> str:
    return "".join(text.split())
