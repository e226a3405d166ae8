"""Finished trials for checks to grade, written out event by event."""

from contextlib import contextmanager
from itertools import count

import pytest

from skill_evals.cases.model import Check
from skill_evals.errors import InputError
from skill_evals.grading.base import Evidence
from skill_evals.grading.registry import build_check
from skill_evals.grading.viewing import Viewer
from skill_evals.records import encode
from skill_evals.sandbox.sandbox import Sandbox, open_box
from skill_evals.store.store import Store
from skill_evals.store.trees import Entry, get_tree, put_tree
from skill_evals.traces.events import SkillLoad, ToolCall, ToolResult
from skill_evals.traces.trace import Trace
from skill_evals.trials.secrets import Secrets

SKILL = "triage"
_ids = count()


class Link(str):
    """A file's content that makes it a link to this target."""


def check(kind, params=None):
    return build_check(Check(kind, params))


def refusal(kind, params):
    with pytest.raises(InputError) as raised:
        check(kind, params)
    return str(raised.value)


def tool(name, kind, output="", denied=False, turn=1, command=None, **arguments):
    call = ToolCall(str(next(_ids)), name, kind, turn, arguments, command, arguments.get("path"))
    return [call, ToolResult(call.id, output, denied=denied)]


def shell(command, name="Bash", **options):
    return tool(name, "shell", command=command, **options)


def codex_shell(command, **options):
    return shell(command, "exec_command", **options)


def loading(events, name=SKILL):
    return [*events, SkillLoad(name, loaded=True, call=events[0].id)]


def codex_load(rest="", output=""):
    return loading(codex_shell(f"cat .agents/skills/{SKILL}/SKILL.md{rest}", output=output))


def claude_load(name=SKILL):
    return loading(tool("Skill", "skill", skill=name), name)


class Trial:
    def __init__(self, folder, *steps, after=None, before=None, cost=None, installed=None, **trace):
        self.installed = installed or {}
        self.folder, self.cost = folder, cost
        self.store = Store(folder / "state")
        self.viewer = Viewer(self.store, lambda: Secrets({}))
        self.before, self.after = before or {}, after or {}
        events = [event for step in steps for event in step]
        self.trace = Trace(
            events=self.store.put_blob(b"".join(encode(event) + b"\n" for event in events)),
            skill_loads=tuple(event for event in events if isinstance(event, SkillLoad)),
            denials=sum(getattr(event, "denied", False) for event in events),
            **trace,
        )

    def grade(self, kind, params=None, sandbox="bubblewrap"):
        built = check(kind, params).with_files(self.folder, self.folder)

        @contextmanager
        def restore():
            network = not built.private_network
            with open_box(Sandbox(sandbox, (self.folder,)), network=network) as box:
                for path, text in self.after.items():
                    (box.workspace / path).parent.mkdir(parents=True, exist_ok=True)
                    (box.workspace / path).write_text(text)
                yield box

        trees = map(self._tree, (self.before, self.after))
        assert built.describe()
        parts = (self.store, SKILL, self.trace, self.cost, *trees, restore)
        installed = self._tree(self.installed)
        return built.grade(Evidence(*parts, installed=installed, given_viewer=self.viewer))

    def text(self, path):
        return self.viewer.text(path, self._entry(self.after[path]))

    def pictures(self, path):
        return self.viewer.pictures(get_tree(self.store, self._tree(self.after)), path)

    def passes(self, kind, params=None):
        return self.grade(kind, params).passed

    def _tree(self, files):
        return put_tree(self.store, {path: self._entry(each) for path, each in files.items()})

    def _entry(self, content):
        if content is None:
            return Entry(kind="folder")
        raw = content if isinstance(content, bytes) else content.encode()
        kind = "link" if isinstance(content, Link) else "file"
        return Entry(self.store.put_blob(raw), len(raw), kind)
