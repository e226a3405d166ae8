"""Sets the subject's files against a plan's trials and checks: which files no trial opened, and
which checks only look for the subject's own words."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial

from skill_evals.cases.model import Check
from skill_evals.patterns import lazy
from skill_evals.planning.plan import Plan, PlannedCase
from skill_evals.planning.stored import Stored
from skill_evals.records import ARMS
from skill_evals.store.store import LostBlobError, Store
from skill_evals.store.trees import Entry, get_tree
from skill_evals.trials.opening import PAGE, is_prose, opened_by, skill_folders

MOST_SEARCHED = 4 << 20

# For people, or for the harness.
_NOT_FOR_THE_AGENT = lazy(
    r"(?i)(^|/)(\.|(licen[cs]e|notice|copying|readme|changelog)(\.\w+)?$)|^agents/openai\.yaml$"
)
_AROUND_WORDS = lazy(r"\(\?[a-z]+\)|\\[bAZ]|(?<!\\)[$^]")
_SPACE = lazy(r"\\s[+*]?")
_ONLY_WORDS = lazy(r"(?:[^\\.*+?()\[\]{}]|\\\W)+")


def unopened_files(store: Store, plan: Plan, found: Sequence[Stored]) -> tuple[str, ...] | None:
    """From the subject's folder. None unless it is known of every task's every trial. Of a skill
    that never loaded, only its SKILL.md."""
    ours = [s for s in found if s.planned.arm == "with_skill" and s.planned.case.kind == "task"]
    trials = {s.trial.opened: s.trial for s in ours if s.trial}
    if plan.partial or plan.subject == "instructions" or not all(s.trial for s in ours):
        return None
    records = [opened_by(store, trial) for trial in trials.values()]
    if not records or None in records:
        return None
    opened = {path for record in records if record for path in record.files}
    try:
        tree = get_tree(store, ours[0].planned.spec.installed)
    except LostBlobError:
        return None
    pages = plan.members or {plan.skill: PAGE}
    folders = [one for one in skill_folders(tree) if posixpath.basename(one) in pages]
    unopened: list[str] = []
    for folder in folders:
        inside = [p.removeprefix(f"{folder}/") for p in tree if p.startswith(f"{folder}/")]
        place = posixpath.dirname(pages[posixpath.basename(folder)])
        unopened += (
            posixpath.join(place, path)
            for path in (inside if f"{folder}/{PAGE}" in opened else [PAGE])
            if f"{folder}/{path}" not in opened and not _NOT_FOR_THE_AGENT.search(path)
        )
    return tuple(sorted(unopened)) if folders else None


def dictation(store: Store) -> Callable[[PlannedCase], tuple[str, ...]]:
    """Gives the keys of a case's scored checks that ask for nothing but words which the subject
    has, and the prompts and fixtures lack. It does not go by how they were graded."""
    tree = cache(partial(get_tree, store))

    @cache
    def subject(ours: str, theirs: str) -> str:
        own = (e for p, e in tree(ours).items() if is_prose(p) and tree(theirs).get(p) != e)
        return _text(store, own)

    @cache
    def fixtures(name: str) -> str:
        return "\n".join((*tree(name), _text(store, tree(name).values())))

    def is_dictated(case: PlannedCase, check: Check) -> bool:
        if not (words := _words_sought(check)):
            return False
        ours, theirs = case.arms["with_skill"].spec, case.arms["without_skill"].spec
        stage = theirs.stage
        told = (*theirs.prompts, *stage.setup, repr(stage.services), repr(stage.user or ""))
        return (
            not _has("\n".join(told), words)
            and _has(subject(ours.installed, theirs.installed), words)
            and not _has(fixtures(stage.fixtures), words)
        )

    def dictated(case: PlannedCase) -> tuple[str, ...]:
        scored = (c for c in case.checks if not (c.depends_on_arm or c.check.known_issue))
        with suppress(LostBlobError):
            if len(case.arms) == len(ARMS):  # an experiment may plan either arm alone
                return tuple(one.key for one in scored if is_dictated(case, one.check))
        return ()

    return dictated


def _words_sought(check: Check) -> list[str]:
    """Any one of which passes the check. Empty where it asks for more than words."""
    is_text = check.kind in ("answer_contains", "file_contains")
    if not (is_text or check.kind in ("answer_matches", "file_matches", "trace_matches")):
        return []
    if check.params.get("negate") or check.params.get("count") == 0:
        return []
    if is_text:
        words = [check.params["text"]]
    else:
        pattern = _SPACE.sub(" ", _AROUND_WORDS.sub("", check.params["pattern"]))
        either = re.split(r"(?<!\\)\|", re.sub(r"^\((?:\?:)?(.*)\)$", r"\1", pattern))
        if not all(map(_ONLY_WORDS.fullmatch, either)):
            return []
        words = [re.sub(r"\\(.)", r"\1", one) for one in either]
    # A number, or a letter or two, is in any text by chance.
    return list(map(_plain, words)) if all(sum(map(str.isalpha, w)) > 2 for w in words) else []


def _has(text: str, words: Iterable[str]) -> bool:
    text = _plain(text)
    for word in words:
        at = text.find(word)
        while at > 0 and text[at - 1].isalnum() and word[0].isalnum():
            at = text.find(word, at + 1)
        if at >= 0:
            return True
    return False


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _text(store: Store, files: Iterable[Entry]) -> str:
    """The smallest first, as far as there is room."""
    texts, room = [], MOST_SEARCHED
    for entry in sorted(files, key=lambda entry: entry.size):
        room -= max(entry.size, 10_000)
        if entry.blob and room >= 0:
            texts.append(store.read_blob(entry.blob).decode(errors="replace"))
    return "\n".join(texts)
