"""Keeps the files that an agent saves under /tmp and tells the user about."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from skill_evals.harnesses.base import Box
from skill_evals.patterns import lazy
from skill_evals.store.store import Store
from skill_evals.store.trees import Entry, Tree, get_inodes, put_tree
from skill_evals.traces.events import Event, Finished, Message
from skill_evals.trials import workspace
from skill_evals.trials.secrets import Secrets

TMP = "/tmp"
_FOLDER = r"(?:/tmp|\$TMPDIR|\$\{TMPDIR(?::-/tmp)?\})"
_FILE = lazy(r"(?<![\w./~-])/tmp/[\w./-]*\w\.[A-Za-z]\w*")
_MOST_SAID = 1 << 20


def files_named(text: str) -> list[str]:
    return list(dict.fromkeys(_FILE.findall(text)))


class Outside:
    """To be made after setup, whose files are not the agent's."""

    def __init__(self, box: Box) -> None:
        self._box, self._since, self._said = box, time.time_ns(), ""
        # The secrets in the files that `keep` has kept.
        self.leaks: set[str] = set()

    def see(self, event: Event) -> None:
        match event:
            case Message(role="assistant", subagent=False, text=text) | Finished(answer=text):
                if re.search(_FOLDER, text):
                    self._said = f"{self._said}\n{text}"[-_MOST_SAID:]

    def keep(self, store: Store, secrets: Secrets) -> str:
        """A tree of whole paths; empty where the agent did not speak of /tmp."""
        if not self._said:
            return ""
        kept: Tree = {}
        own = self._box.workspace.parent / "tmp"
        # Within Claude Code's own sandbox, TMPDIR is in the home folder.
        for root in (own, self._box.home / "tmp"):
            if root.is_dir() and not root.is_symlink():
                saved = workspace.capture(store, root, secrets, set(self._unnamed(root, "")))
                kept |= {
                    f"{TMP}/{path}": inode
                    for path, inode in get_inodes(store, saved.tree).items()
                    if inode.kind != "folder"
                }
                self.leaks |= {name for path, name in saved.marks if self._is_new(root / path)}
        if self._box.inside(own) != TMP:
            shared = (path for path in files_named(self._said) if path not in kept)
            why = "it is in this machine's /tmp, which all trials share"
            kept |= {path: Entry(left_out=why) for path in filter(os.path.lexists, shared)}
        return put_tree(store, kept)

    def _is_new(self, path: Path) -> bool:
        with suppress(OSError):  # a name that held a secret has a mark in its place
            return path.lstat().st_ctime_ns > self._since
        return True

    def _unnamed(self, root: Path, folder: str) -> Iterator[str]:
        with suppress(OSError), os.scandir(root / folder) as entries:
            for entry in entries:
                path, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
                # A file may be named apart from its folder, as in "audit.md, in /tmp".
                start = f"{_FOLDER}/" if is_folder or folder else rf"(?:{_FOLDER}/|(?<![\w./-]))"
                named = start + re.escape(path)
                if path not in self._said:
                    yield path
                elif self._is_new(root / path) and re.search(
                    rf"{named}/?(?![\w/-]|\.\w)", self._said
                ):
                    continue
                elif is_folder and re.search(f"{named}/", self._said):
                    yield from self._unnamed(root, f"{path}/")
                else:
                    yield path
