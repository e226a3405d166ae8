"""What a trial opened and listed among the installed files, as the operating system saw it.

The kernel does not say who opened a file. An open is put down to a harness's start-up only if it
came before the model's reply and the harness is known to make that many. Where we cannot know,
there is no record, and everything counts as opened.
"""

import re
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from skill_evals.patterns import lazy
from skill_evals.records import Record, encode
from skill_evals.store.store import LostBlobError, Store
from skill_evals.store.trees import Tree
from skill_evals.traces.events import Event, Finished, Message, SkillLoad, ToolCall
from skill_evals.trials.record import Trial, TrialSpec

PAGE = "SKILL.md"
MOST_SEARCHED = 4 << 20

# These tell a file's size or mode without opening it, by a name that may be computed.
_MEASURES = lazy(r"(?<![\w-])(l?stat(Sync)?|du|getsize)(?![\w-])")
# A setting or a hook that starts an agent, whose loads no output shows.
_STARTS_AGENT = lazy(r'"agent"')
_FORKS = lazy(r"(?m)^\W?context\W+fork")
_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")


class Opened(Record, frozen=True):
    """Paths of the installed tree. A skill's SKILL.md is in `files` only where its body counts."""

    files: frozenset[str] = frozenset()
    listed: frozenset[str] = frozenset()
    # Not opened, but named in a call or a script, which may have seen their size or mode.
    named: frozenset[str] = frozenset()


class StartUp(NamedTuple):
    """What a harness does before the model replies, and shows it none of but the frontmatter."""

    # How often it reads each SKILL.md.
    reads: int
    # How often it lists a skill's folder in the workspace, and those at each depth below.
    listings: tuple[int, ...] = ()


_OWN_LOOP = (StartUp(1, (1,)), StartUp(0))
# For the first prompt and for each later one, as observed and as the tests hold it. The other
# harnesses show the model a skill's files when it loads, or may.
START_UP = {
    "api": _OWN_LOOP,
    "local": _OWN_LOOP,
    "claude": (StartUp(1, (2, 1)), StartUp(2, (2, 1))),
    # The first read is ours, for the descriptions.
    "codex": (StartUp(2, (2, 2, 2)), StartUp(1, (2, 2, 2))),
}


def mentions_other_files(harness: str) -> bool:
    """Whether it tells the model, on a load, that the skill has more than its SKILL.md."""
    return START_UP.get(harness) is _OWN_LOOP


def opened_by(store: Store, trial: Trial) -> Opened | None:
    """None where it is not known."""
    with suppress(LostBlobError):
        if trial.opened:
            return msgspec.json.decode(store.read_blob(trial.opened), type=Opened)
    return None


def skill_folders(tree: Tree) -> set[str]:
    """Without the examples of skills that a skill may hold."""
    found = {folder_of(path) for path in tree if path.endswith(f"/{PAGE}")}
    return {folder for folder in found if found.isdisjoint(above(folder))}


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def above(path: str) -> Iterator[str]:
    """The nearest first."""
    while path := folder_of(path):
        yield path


def is_prose(path: str) -> bool:
    return path.lower().endswith((".md", ".markdown", ".txt", ".rst"))


class Openings:
    """Follows one trial. `root` holds its workspace and home folder."""

    def __init__(self, root: Path, installed: Tree, spec: TrialSpec, harness: str) -> None:
        self._root, self._installed, self._spec = root, installed, spec
        self._start_up = START_UP.get(harness)
        self._skills = skill_folders(installed)
        self._pages = {f"{folder}/{PAGE}" for folder in self._skills}
        tops = self._skills | ({f"home/{spec.plugin}"} if spec.plugin else set())
        self._files = {path for path in installed if not tops.isdisjoint(above(path))}
        self._folders = {
            folder
            for path in self._files
            for folder in above(path)
            if folder in tops or not tops.isdisjoint(above(folder))
        }
        self._inside: defaultdict[str, list[str]] = defaultdict(list)
        for folder in self._folders:
            self._inside[folder_of(folder)].append(folder)
        self._lock = threading.Lock()
        self._kernel: _Kernel | None = None
        self._written: set[str] = set()
        # Opens since the last line of output; those that may be start-up's; those that count.
        self._recent: Counter[str] = Counter()
        self._early: Counter[str] | None = Counter()
        self._counted: set[str] = set()
        self._answers = 0
        self._loaded: list[str] = []
        self._may_load_any = False
        self._asked, self._called = bytearray(), bytearray()

    @contextmanager
    def watching(self, *, on_this_kernel: bool) -> Iterator[None]:
        is_needed = self._files and not self._spec.awaited
        if self._start_up and on_this_kernel and sys.platform == "linux" and is_needed:
            with suppress(OSError):  # the user's instances or watches are used up
                self._kernel = _Kernel(self._root, self._folders, self._files, self._pages)
        self._may_load_any = self._has_agent_setting()
        try:
            yield
        finally:
            with self._lock:
                self._take()
                if self._kernel:
                    self._kernel.close()

    def folders_in(self, path: str) -> list[str] | None:
        """For a folder that nothing has written to, so that measuring the box need not list it."""
        folder = path.removeprefix(f"{self._root}/")
        if folder not in self._folders:
            return None
        with self._lock:
            self._take()
            if self._kernel is None or folder in self._written:
                return None
            return [f"{self._root}/{inner}" for inner in self._inside[folder]]

    def see(self, events: Sequence[Event]) -> None:
        """The events of one line, before the harness is asked for the next."""
        with self._lock:
            self._take()
            if self._early is not None and any(map(_is_reply, events)):
                self._end_start_up(self._early)
            if self._early is None:
                self._counted.update(self._recent)
            else:
                self._early.update(self._recent)
            self._recent.clear()
            for event in events if self._kernel or self._spec.awaited else ():
                self._note(event)

    def keep(self, store: Store) -> str:
        """The blob of an `Opened`, once the watching has ended. Empty where it is not known."""
        if self._spec.awaited:
            return store.put_blob(encode(self._on_the_way(store)))
        if self._kernel is None:
            return ""
        seen = self._counted | set(self._early or ())
        # Once the last answer is out, only clearing up lists folders.
        seen |= self._recent.keys() - (self._folders if self._early is not None else set())
        files = (seen & self._files) | self._bodies(store)
        scripts = [path for path in sorted(files) if not is_prose(path)]
        texts = {path: self._text(store, path) for path in files}
        if any(_STARTS_AGENT.search(texts[path]) for path in scripts if path.endswith(".json")):
            files |= self._pages
        called = "\n".join(
            [self._called.decode(errors="replace"), *map(texts.__getitem__, scripts)]
        )
        listed = (seen & self._folders) | self._written
        opened = Opened(frozenset(files), frozenset(listed), frozenset(self._named(called, files)))
        return store.put_blob(encode(opened))

    def _on_the_way(self, store: Store) -> Opened:
        """For a library's trigger, on any harness: all of each skill that it loaded, but for the
        last of its owners and the skill on whose load it ended."""
        order = list(dict.fromkeys(self._loaded))
        reached = (some for some in (self._spec.owners, self._spec.awaited) if {*some} <= {*order})
        arrived = {max(some, key=order.index) for some in reached if some}
        read = {folder_of(page) for page in self._bodies(store)}
        read = {folder for folder in read if PurePosixPath(folder).name not in arrived}
        files = frozenset(path for path in self._files if not read.isdisjoint(above(path)))
        return Opened(files, frozenset(map(folder_of, files)))

    def _take(self) -> None:
        try:
            for path, wrote in self._kernel.events() if self._kernel else ():
                if wrote:
                    self._written.add(path)
                else:
                    self._recent[path] += 1
        except _LostTrackError:
            self._give_up()

    def _give_up(self) -> None:
        if self._kernel:
            self._kernel.close()
        self._kernel = None

    def _end_start_up(self, early: Counter[str]) -> None:
        self._early = None
        if self._start_up is None:
            return
        later = self._answers > 0
        known = self._start_up[later]
        # A plugin may also hold skills in places where its harness does not look.
        usual = ("workspace/", f"home/{self._spec.plugin}/skills/")
        pages = [page for page in self._pages if page.startswith(usual)]
        if not later and any(early[page] < known.reads for page in pages):
            self._give_up()  # it starts in another way now, or its opens do not reach us
        excused = dict.fromkeys(pages, known.reads)
        level = [folder for folder in self._skills if folder.startswith("workspace/")]
        for times in known.listings:
            excused |= dict.fromkeys(level, times)
            level = [inner for folder in level for inner in self._inside[folder]]
        self._counted.update(path for path, times in early.items() if times > excused.get(path, 0))

    def _note(self, event: Event) -> None:
        match event:
            case Finished():
                self._answers += 1
                self._early = self._early or Counter()
            case SkillLoad(loaded=True):
                self._loaded.append(event.name)
            case Message(role="user"):
                self._asked += f"\n{event.text}".encode(errors="replace")
            case ToolCall(kind="skill"):
                self._asked += b"\n/" + str(event.arguments.get("skill", "")).encode()
            case ToolCall() if len(self._called) <= MOST_SEARCHED:
                self._called += "\n".join(
                    ["", *_texts(event.arguments), event.command or ""]
                ).encode()
        # A sub-agent's preloaded skills are in no output, nor are the loads of its own sub-agents.
        if isinstance(event, ToolCall):
            self._may_load_any |= event.kind == "agent" or event.name == "Workflow"
        self._may_load_any |= isinstance(event, ToolCall | Message) and event.subagent

    def _bodies(self, store: Store) -> set[str]:
        """A harness keeps the bodies that it read at start-up, so a load opens nothing."""
        names = {page: PurePosixPath(page).parent.name for page in self._pages}
        asked = self._asked.decode(errors="replace").casefold()
        pages = {
            page
            for page, name in names.items()
            if name in self._loaded
            or re.search(rf"[/$:]{re.escape(name.casefold())}(?![\w-])", asked)
        }
        strangers = {name for name in {*self._loaded} - {*names.values()} if ":" not in name}
        forks = any(_FORKS.search(self._text(store, page)) for page in pages)
        if self._may_load_any or strangers or forks:
            return self._pages
        is_trigger = self._spec.kind == "trigger"  # it ends before the model sees the body
        return {page for page in pages if not (is_trigger and names[page] == self._spec.skill)}

    def _named(self, called: str, opened: set[str]) -> set[str]:
        others = self._files - opened
        if len(called) > MOST_SEARCHED or _MEASURES.search(called):
            return others
        # Many skills have a file of one name, so it also takes a way into that skill's folder.
        entered = {folder for path in opened for folder in above(path)}
        shut = {
            folder
            for folder in self._skills - entered
            if "*" not in called and PurePosixPath(folder).name not in called
        }
        in_calls = {name for name in {PurePosixPath(p).name for p in others} if name in called}
        found = (path for path in others if PurePosixPath(path).name in in_calls)
        return {path for path in found if shut.isdisjoint(above(path))}

    def _text(self, store: Store, path: str) -> str:
        if is_prose(path) and path not in self._pages:
            return ""
        content = store.read_blob(self._installed[path].blob, MOST_SEARCHED + 1)
        return "" if b"\0" in content else content.decode(errors="replace")

    def _has_agent_setting(self) -> bool:
        for path in (self._root / "workspace" / name for name in _SETTINGS):
            with suppress(OSError):
                if path.is_file() and _STARTS_AGENT.search(path.read_text(errors="replace")):
                    return True
        return False


def _is_reply(event: Event) -> bool:
    is_said = isinstance(event, Message) and event.role == "assistant"
    return is_said or isinstance(event, ToolCall | Finished)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    else:
        yield str(value)


class _LostTrackError(Exception):
    pass


class _Kernel:
    """Each file has a watch of its own, which follows it through a rename or a hard link."""

    def __init__(self, root: Path, folders: set[str], files: set[str], pages: set[str]) -> None:
        from inotify_simple import INotify, flags

        self._writes = flags.CREATE | flags.DELETE | flags.MODIFY | flags.MOVED_FROM
        self._writes |= flags.MOVED_TO
        self._touches = flags.ATTRIB | flags.MODIFY | flags.MOVE_SELF | flags.DELETE_SELF
        self._losses = flags.Q_OVERFLOW | flags.UNMOUNT
        self._open, self._moved = flags.OPEN, flags.MOVE_SELF
        # A folder's watch also reports its files' opens, which keeps the kernel from merging two.
        masks = dict.fromkeys(folders, flags.OPEN | flags.MOVE_SELF | self._writes)
        masks |= dict.fromkeys(files, flags.OPEN | flags.ONESHOT | self._touches)
        masks |= dict.fromkeys(pages, flags.OPEN | self._touches)
        self._folders, self._inotify, self._is_closed = folders, INotify(), False
        try:
            self._paths = {self._inotify.add_watch(root / p, mask): p for p, mask in masks.items()}
        except OSError:
            self._inotify.close()
            raise

    def events(self) -> Iterator[tuple[str, bool]]:
        """Each path that was opened or touched, or with True a folder that was written to."""
        for event in () if self._is_closed else self._inotify.read(timeout=0):
            path = self._paths.get(event.wd, "")
            if event.mask & self._losses or (path in self._folders and event.mask & self._moved):
                raise _LostTrackError
            if event.name:
                yield from [(path, True)] if event.mask & self._writes else ()
            elif event.mask & (self._open | self._touches):
                yield path, False

    def close(self) -> None:
        """The kernel takes some milliseconds over it, which no trial need wait for."""
        self._is_closed = True
        threading.Thread(target=self._inotify.close, daemon=True).start()
