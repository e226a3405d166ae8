"""Which cases the proposer is shown, and which are held out. A case keeps its side."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from skill_evals.planning.plan import PlannedCase
from skill_evals.records import Record, digest
from skill_evals.store.store import Store

# A prompt of this many words is given away by any other that holds it.
TELLING_WORDS = 5
ROLES = ("tasks", "positive triggers", "negative triggers")

# Scripts that are written without spaces are taken a character at a time.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


class Placed(Record, frozen=True):
    """`prompt` is the words of the first message, and `conversation` those of all."""

    case: str
    prompt: str
    conversation: str
    held_out: bool = False


class Split(Record, frozen=True):
    shown: tuple[PlannedCase, ...]
    held_out: tuple[PlannedCase, ...]


def split_cases(store: Store, skill: str, page: str, cases: Sequence[PlannedCase]) -> Split:
    """Cases that give each other away stay together. Of those that are new, enough are held out
    to make half of the tasks, of the positive and of the negative triggers. Writes nothing."""
    now, earlier, on_page = list(map(_placed, cases)), _remembered(store, skill), words(page)
    prompts = {placed.prompt for placed in now}
    edited = [placed for placed in earlier if placed.prompt not in prompts]
    # The proposer reads the page, and so any prompt that is quoted there.
    earlier += [p for p in now if p.prompt.count(" ") > 1 and holds(on_page, p.prompt)]
    by_role: defaultdict[str, list[list[PlannedCase]]] = defaultdict(list)
    for group in alike_groups(cases):
        by_role[min(map(role, group), key=ROLES.index)].append(group)
    held: set[str] = set()
    for of_role in by_role.values():
        sides = [_earlier_side(group, earlier, edited) for group in of_role]
        places = len(of_role) // 2 - sides.count(True)
        for group, held_out in zip(of_role, sides, strict=True):
            if held_out is None:
                held_out, places = places > 0, places - 1
            held |= {case.id for case in group if held_out}
    return Split(
        tuple(case for case in cases if case.id not in held),
        tuple(case for case in cases if case.id in held),
    )


def remember_split(store: Store, skill: str, split: Split) -> None:
    """Earlier wordings are kept too: what was shown once is never held out."""
    now = [*map(_placed, split.shown), *(_placed(case, held_out=True) for case in split.held_out)]
    with store.lock(digest("split", skill)):
        store.put(_name(skill), list(dict.fromkeys([*_remembered(store, skill), *now])))


def role(case: PlannedCase) -> str:
    return ROLES[0 if case.kind == "task" else 1 if case.should_trigger else 2]


def alike_groups(cases: Iterable[PlannedCase]) -> list[list[PlannedCase]]:
    """In an order that depends on the prompts alone."""
    groups: list[list[tuple[Placed, PlannedCase]]] = []
    for case in cases:
        placed = _placed(case)
        joined, apart = [(placed, case)], []
        for group in groups:
            if any(_are_alike(placed, other) for other, _ in group):
                joined += group
            else:
                apart.append(group)
        groups = [*apart, joined]
    groups.sort(key=lambda group: min(digest(placed.prompt) for placed, _ in group))
    return [[case for _, case in group] for group in groups]


def _earlier_side(
    group: Sequence[PlannedCase], earlier: Sequence[Placed], edited: Sequence[Placed]
) -> bool | None:
    """By the prompt, since ids are often places in a list; by the id if the prompt was edited."""
    ours = list(map(_placed, group))
    sides = [old.held_out for old in earlier if any(_are_alike(old, new) for new in ours)]
    sides = sides or [old.held_out for old in edited if any(old.case == new.case for new in ours)]
    return all(sides) if sides else None


def _are_alike(one: Placed, other: Placed) -> bool:
    return one.prompt == other.prompt or _gives_away(one, other) or _gives_away(other, one)


def _gives_away(one: Placed, other: Placed) -> bool:
    if not holds(one.conversation, other.prompt):
        return False
    length = len(other.prompt.split())
    return length >= TELLING_WORDS or 2 * length >= len(one.prompt.split())


def _placed(case: PlannedCase, *, held_out: bool = False) -> Placed:
    prompts = case.plain_prompts
    return Placed(case.id, words(prompts[0]), words(" ".join(prompts)), held_out)


def _remembered(store: Store, skill: str) -> list[Placed]:
    return store.get(_name(skill), list[Placed]) or []


def _name(skill: str) -> str:
    return f"splits/{digest(skill)}"


@lru_cache(maxsize=256)
def words(text: str) -> str:
    """With one space between them."""
    return " ".join(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def holds(whole: str, part: str) -> bool:
    """Both are `words`."""
    return bool(part) and f" {part} " in f" {whole} "


def passages(text: str, length: int) -> list[str]:
    """Every run of `length` words, or all of a text that is shorter."""
    found = words(text).split()
    return [" ".join(found[at : at + length]) for at in range(max(1, len(found) - length + 1))]
