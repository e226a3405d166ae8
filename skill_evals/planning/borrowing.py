"""Reuses the trials of another version, where they opened nothing that differs from today's.

Each case and arm has one lender: the nearest version that has trials of it, chosen without a look
at how they did. If all of those read a file that differs, it is the nearest that has today's file.
The choice is stored when the plan starts to run, and is never made again.

A trigger's key leaves out all bodies, so there the question is turned round: it gives up its trials
if they read, on the way, a part of another skill that has changed.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import count
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from skill_evals.cases.answer_key import is_instruction
from skill_evals.harnesses.registry import open_harness
from skill_evals.patterns import lazy
from skill_evals.planning.inputs import listed_part
from skill_evals.planning.plan import Lent, Loan, Plan, PlannedCase, find_trial
from skill_evals.records import Arm, Record, digest
from skill_evals.store.store import LostBlobError, Store, sharded
from skill_evals.store.trees import Entry, Tree
from skill_evals.traces.events import SkillLoad
from skill_evals.trials.opening import (
    PAGE,
    Opened,
    above,
    folder_of,
    is_prose,
    mentions_other_files,
    opened_by,
    skill_folders,
)
from skill_evals.trials.record import Trial, TrialSpec, look_up
from skill_evals.trials.tracing import replay, stored_trace

# The latest versions that may lend.
MOST_VERSIONS = 200
# A longer output or file is taken to name every file.
MOST_SEARCHED = 32 << 20
# A harness looks for these in a skill's folder by their names.
_LOOKED_FOR = lazy(r"(?i)(^|/)(\.|skill\.(md|json)$)|^(agents|hooks|commands)/")

# Gives a blob's content, whether it is stored or only drafted.
Read = Callable[[str], bytes]
# By path, what a trial did that lets a change there reach it.
Reach = dict[str, str]


class Version(Record, frozen=True):
    """What was installed for one kind of case in one arm. `part` stands for it in the keys."""

    group: str
    part: str
    tree: str


class Drawn(Record, frozen=True):
    """The trials of one case and arm under one version. `place` hashes all but that version."""

    case: str
    place: str
    identity: str
    draw: str
    loan: Loan | None = None


def to_run_again(reached: Mapping[str, Sequence[bool]], unsteady: Collection[str] = ()) -> set[str]:
    """The cases to draw anew, given for each repeat whether the change reached it. `unsteady` are
    known to open the changed files only sometimes.

    Repeats that happened not to open a file are no fair sample. One such case hardly moves the
    score. Where more show it, others probably missed the file by chance, so all run again.
    """
    hit = {case for case, repeats in reached.items() if any(repeats)}
    # A single repeat cannot show that a case always opens it.
    doubtful = {*unsteady, *(c for c in hit if len(reached[c]) < 2 or not all(reached[c]))}
    return set(reached) if len(doubtful) > 1 else hit | doubtful


def with_loans(store: Store, plan: Plan, read: Read | None = None) -> Plan:
    """With what each case and arm borrows in the plan's sample. Writes nothing."""
    differences = _Differences(store, plan, read or store.read_blob)
    return _with_detours(store, _borrowing(store, plan, differences), differences)


def _borrowing(store: Store, plan: Plan, differences: "_Differences") -> Plan:
    slots = list(_slots(plan))
    versions = cache(lambda shelf: store.get(shelf, list[Version]) or [])
    record = cache(lambda name: store.get(name, dict[str, Drawn]) or {})
    loans: dict[str, Loan | None] = {}
    undecided: defaultdict[str, list[_Slot]] = defaultdict(list)
    for slot in slots:
        if not any(map(slot.may_borrow_from, versions(slot.shelf))):
            continue
        if drawn := record(slot.record(slot.version)).get(slot.name):
            loans[slot.name] = drawn.loan
        elif not any(look_up(store, slot.key(r), slot.spec).trial for r in range(1, plan.runs + 1)):
            undecided[slot.version.group].append(slot)
    lending = _Lending(store, plan, differences, versions, record)
    for group in undecided.values():
        with suppress(LostBlobError):
            loans |= lending.decide(group)
    of = {(slot.case.id, slot.arm): loans.get(slot.name) if loans else None for slot in slots}
    if all(of[slot.case.id, slot.arm] == slot.case.arms[slot.arm].loan for slot in slots):
        return plan

    def lent(case: PlannedCase) -> PlannedCase:
        arms = {arm: replace(one, loan=of[case.id, arm]) for arm, one in case.arms.items()}
        return replace(case, arms=arms)

    return replace(plan, cases=tuple(map(lent, plan.cases)))


def _with_detours(store: Store, plan: Plan, differences: "_Differences") -> Plan:
    """All of a trigger's repeats get other keys, or only some would have a second chance."""

    def checked(case: PlannedCase) -> PlannedCase:
        arm, draw = case.arms["with_skill"], case.draw(plan.sample)
        trials = (one.look_up(store).trial for one in replace(plan, cases=(case,)).trials())
        found = (differences.on_the_way(trial, arm.spec.installed) for trial in trials if trial)
        if not (changed := {path: entry for one in found for path, entry in one.items()}):
            return case
        earlier = arm.loan_in(draw)
        detour = digest(earlier.detour if earlier else "", sorted(changed.items()))
        why = f"read {_shown(min(changed), plan)} on the way"
        loan = Loan(arm.spec.key(draw, 0), why=why, detour=detour)
        return checked(replace(case, arms={"with_skill": replace(arm, loan=loan)}))

    # The keys of a library's triggers cover the bodies. A tree may be lost, or only drafted.
    with suppress(LostBlobError):
        triggers = [case for case in plan.cases if case.kind == "trigger"]
        if plan.subject == "skill" and triggers and differences.has_others(triggers[0]):
            cases = (checked(case) if case.kind == "trigger" else case for case in plan.cases)
            return replace(plan, cases=tuple(cases))
    return plan


def note_version(store: Store, plan: Plan) -> None:
    """Makes the plan's loans final, and lets later versions borrow from it."""
    groups: defaultdict[tuple[str, str], list[_Slot]] = defaultdict(list)
    for slot in _slots(plan):
        groups[slot.shelf, slot.record(slot.version)].append(slot)
    for (shelf, name), slots in groups.items():
        if {slot.name for slot in slots} <= (store.get(name, dict[str, Drawn]) or {}).keys():
            continue
        with store.lock(digest(shelf)):
            known, own = store.get(shelf, list[Version]) or [], slots[0].version
            if not any((one.group, one.part) == (own.group, own.part) for one in known):
                store.put(shelf, [*known, own])
            drawn = store.get(name, dict[str, Drawn]) or {}
            store.put(name, {slot.name: slot.drawn() for slot in slots} | drawn)


def sharing(store: Store, baseline: Plan, plan: Plan) -> Plan:
    """The baseline, with the plan's own trials in each case that the change could not reach: the
    two share a trial there, and no later repeat of either has opened what differs."""
    ours = {case.id: case for case in plan.cases}
    differences = _Differences(store, plan, store.read_blob)

    def is_reached(side: Plan, case: PlannedCase, other: PlannedCase) -> bool:
        tree = other.arms["with_skill"].spec.installed
        for planned in replace(side, cases=(case,)).trials("with_skill"):
            if planned.key != other.trial_key("with_skill", side.sample, planned.repeat):
                trial = planned.look_up(store).trial
                if trial and differences.reach(trial, tree):
                    return True
        return False

    def shared(old: PlannedCase) -> PlannedCase:
        new = ours.get(old.id, old)
        if not any(case.arms["with_skill"].loan for case in (old, new)):
            return old
        with suppress(LostBlobError):  # one side is only drafted
            if len({case.trial_key("with_skill", plan.sample, 1) for case in (old, new)}) == 1:
                if is_reached(plan, new, old) or is_reached(baseline, old, new):
                    return old
                return replace(old, arms={"with_skill": new.arms["with_skill"]})
        return old

    # The plan's triggers may only just have shown what they read.
    baseline = _with_detours(store, baseline, differences)
    return replace(baseline, cases=tuple(map(shared, baseline.cases)))


class _Slot(NamedTuple):
    """One case in one arm. `shelf` names the versions that have been run in its sample."""

    case: PlannedCase
    arm: Arm
    spec: TrialSpec
    draw: str
    shelf: str
    version: Version

    @property
    def name(self) -> str:
        return self.spec.key(self.draw, 0)

    @property
    def place(self) -> str:
        parts, spec = self.case.arms[self.arm].parts | {"skill": ""}, self.spec
        return digest(parts, self.case.key, self.draw, spec.prompts, spec.plugin)[:32]

    def key(self, repeat: int) -> str:
        return self.spec.key(self.draw, repeat)

    def record(self, version: Version) -> str:
        return f"draws/{self.shelf.removeprefix('versions/')}/{version.group}-{version.part}"

    def may_borrow_from(self, other: Version) -> bool:
        return other.group == self.version.group and other.part != self.version.part

    def drawn(self) -> Drawn:
        loan = self.case.arms[self.arm].loan_in(self.draw)
        loan = None if loan and loan.detour else loan  # it depends on more than the version
        return Drawn(self.case.id, self.place, self.spec.identity, self.draw, loan)


def _slots(plan: Plan) -> Iterator[_Slot]:
    @cache
    def shelf(skill: str, sample: str) -> str:
        return sharded("versions", digest(skill, plan.target, plan.harness_version, sample))

    for case in plan.cases:
        sample = plan.sample.of(case.key)
        for arm, one in case.arms.items():
            version = Version(f"{case.kind}-{arm}", one.parts["skill"], one.spec.installed)
            # A member's tasks are those of its own evaluation, and so are their loans.
            skill = (arm == "with_skill" and case.kind == "task" and case.member) or plan.skill
            yield _Slot(case, arm, one.spec, case.draw(plan.sample), shelf(skill, sample), version)


class _Offer(NamedTuple):
    """A lender's trials of one case, and how the change reaches each."""

    lent: tuple[Lent, ...]
    reach: list[Reach]
    # The files that the case is known to open in only some repeats, and those that have changed.
    sometimes: frozenset[str]
    changed: frozenset[str]


class _Lending:
    def __init__(
        self,
        store: Store,
        plan: Plan,
        differences: "_Differences",
        versions: Callable[[str], list[Version]],
        record: Callable[[str], dict[str, Drawn]],
    ) -> None:
        self._store, self._plan, self._versions, self._record = store, plan, versions, record
        self._differences = differences

    def decide(self, slots: Sequence[_Slot]) -> dict[str, Loan | None]:
        """By the names of the slots, which are of one kind and in one arm."""
        offers: dict[str, _Offer] = {}
        used: dict[str, _Slot] = {}
        nearest = {slot.record(slot.version): slot for slot in slots}
        lenders = {own: self._lenders(slot) for own, slot in nearest.items()}
        by_place = cache(lambda name: {one.place: one for one in self._record(name).values()})
        for slot in slots:
            place = slot.place
            needed: set[str] = set()
            for name, differing in lenders[slot.record(slot.version)]:
                drawn = needed.isdisjoint(differing) and by_place(name).get(place)
                if drawn and (offer := self._offer(drawn, slot.spec)):
                    offers[slot.case.id], used[name] = offer, slot
                    always = set.intersection(*map(set, offer.reach)) - {""}
                    if needed or offer.changed or not always:
                        break
                    needed = always
        # The rule is the suite's, whichever of its cases were asked for.
        planned = {case.id for case in self._plan.cases}
        for name, slot in used.items():
            for drawn in self._record(name).values():
                counts = drawn.case not in offers and (self._plan.partial or drawn.case in planned)
                if counts and (offer := self._offer(drawn, slot.spec)):
                    offers[drawn.case] = offer
        # By their trials, since a library's cases share those of one prompt.
        again = to_run_again(
            {offer.lent[0].key: list(map(bool, offer.reach)) for offer in offers.values()},
            [offer.lent[0].key for offer in offers.values() if offer.changed],
        )
        # Twins may have changed places since an earlier decision, and must not share a trial.
        taken = {
            lent
            for own in nearest
            for drawn in self._record(own).values()
            for lent in (drawn.loan.lent if drawn.loan else ())
        }
        loans: dict[str, Loan | None] = {}
        for slot in slots:
            if slot.name not in loans and (offer := offers.get(slot.case.id)):
                loan = Loan(slot.name, sometimes=tuple(sorted(offer.sometimes)))
                if offer.lent[0].key in again:
                    loan = replace(loan, why=self._why(offer, offers))
                elif taken.isdisjoint(offer.lent):
                    loan = replace(loan, lent=offer.lent)
                    taken.update(offer.lent)
                loans[slot.name] = None if loan == Loan(slot.name) else loan
        return loans

    def _lenders(self, slot: _Slot) -> list[tuple[str, set[str]]]:
        """Their records and the files that differ: the fewest first, and then the oldest."""
        found, others = [], list(filter(slot.may_borrow_from, self._versions(slot.shelf)))
        for version in others[-MOST_VERSIONS:]:
            with suppress(LostBlobError):
                difference = self._differences.between(version.tree, slot.spec.installed)
                if not difference.reaches_all:
                    found.append((slot.record(version), difference.paths))
        return sorted(found, key=lambda one: len(one[1]))

    def _offer(self, drawn: Drawn, spec: TrialSpec) -> _Offer | None:
        lent, reach = [], []
        changed: set[str] = set()
        earlier = drawn.loan.lent if drawn.loan else ()
        for repeat in count(1):
            own = partial(replace(spec, identity=drawn.identity).key, drawn.draw, repeat)
            borrowed = earlier[repeat - 1] if repeat <= len(earlier) else None
            key, found = find_trial(self._store, own, borrowed, spec)
            if found.trial is None:
                break
            lent.append(Lent(key, found.trial.raw[:16]))
            reach.append(self._differences.reach(found.trial, spec.installed))
            changed |= self._differences.between(found.trial.installed, spec.installed).paths
        # Remembered, or each edit would draw such a case again until it happened to miss the file.
        known = frozenset(drawn.loan.sometimes if drawn.loan else ())
        uneven = {path for one in reach for path in one if not all(path in r for r in reach)}
        offer = _Offer(tuple(lent), reach, known | (uneven - {""}), known & changed)
        return offer if lent else None

    def _why(self, offer: _Offer, offers: Mapping[str, _Offer]) -> str:
        """Empty where it is enough to say that the skill changed."""
        if own := next(filter(None, offer.reach), None):
            path, verb = min(own.items())
            shown = _shown(path, self._plan)
            return f"{verb} {shown}" if path and shown != PAGE else ""
        if offer.changed:
            return f"has opened {_shown(min(offer.changed), self._plan)} before"
        paths = (p for one in offers.values() for r in (*one.reach, one.changed) for p in r if p)
        path = min(paths, default="")
        return path and f"other cases open {_shown(path, self._plan)}, perhaps only sometimes"


def _shown(path: str, plan: Plan) -> str:
    """From this skill's folder, the folder of skills, or the plugin."""
    own = re.escape(plan.skill)
    return re.sub(rf"^(.*?/skills/({own}/)?|home/plugins/[^/]+/)", "", path) or "its folder"


class _Difference:
    """Between the tree that a trial had and another."""

    def __init__(self, old: Tree, new: Tree, read: Read, *, mentions_files: bool) -> None:
        self.old, self.new, self._mentions_files = old, new, mentions_files
        self.paths = {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}
        self._skills = skill_folders(old)
        self._folders = [{f for path in tree for f in above(path)} for tree in (old, new)]
        self._read = read
        self.reaches_all = any(map(self._reaches_all, self.paths))

    def reach(self, opened: Opened, names: Callable[[str], bool]) -> Reach:
        """`names` says whether the trial, or a file that it opened, has a word in it."""
        found = {path: self._verb(path, opened, names) for path in self.paths}
        return {path: verb for path, verb in found.items() if verb}

    def skill_of(self, path: str) -> str:
        return next((folder for folder in above(path) if folder in self._skills), "")

    def _reaches_all(self, path: str) -> bool:
        skill, old, new = self.skill_of(path), self.old.get(path), self.new.get(path)
        inside = path.removeprefix(f"{skill}/")
        if old is None or new is None:
            return not skill or bool(_LOOKED_FOR.search(inside)) or is_instruction(inside)
        if not skill:
            return old.executable != new.executable or not path.startswith("home/plugins/")
        if inside == PAGE:
            return listed_part(self._read(old.blob)) != listed_part(self._read(new.blob))
        return False

    def _verb(self, path: str, opened: Opened, names: Callable[[str], bool]) -> str:
        old, new = self.old.get(path), self.new.get(path)
        if path in opened.files:
            return "opened"
        if old and new:
            if (old.size, old.executable) == (new.size, new.executable):
                return ""
            if path in opened.named or folder_of(path) in opened.listed:
                return "named" if path in opened.named else "listed"
            # `test -s` and `test -x` ask about a file much as `test -e` does.
            if (not old.size, old.executable) == (not new.size, new.executable):
                return ""
        # A folder comes or goes with its only file.
        alone = [path, *(f for f in above(path) if not all(f in one for one in self._folders))]
        if any(folder_of(one) in opened.listed for one in alone):
            return "listed the folder of"
        if any(names(PurePosixPath(one).stem) for one in alone):
            return "may have seen the name of"
        skill = self.skill_of(path)
        used = [one for one in opened.files if one.startswith(f"{skill}/")]
        # A script may compute a name, and its runtime looks for modules and settings.
        is_readme = (
            is_prose(path) and folder_of(path) == skill and PurePosixPath(path).stem.isupper()
        )
        if not all(map(is_prose, used)) and not is_readme:
            return "used a script that may look for"
        sizes = [sum(p.startswith(f"{skill}/") for p in tree) for tree in (self.old, self.new)]
        return "was told whether there is" if used and self._mentions_files and 1 in sizes else ""


class _Differences:
    def __init__(self, store: Store, plan: Plan, read: Read) -> None:
        self._store, self._plan, self._read = store, plan, read
        self._tree = cache(lambda name: msgspec.json.decode(self._blob(name), type=Tree))
        self.between = cache(self._between)

    def reach(self, trial: Trial, tree: str) -> Reach:
        """The path is empty where nothing more exact is known."""
        difference = self.between(trial.installed, tree)
        if not difference.paths:
            return {}
        if difference.reaches_all or (opened := opened_by(self._store, trial)) is None:
            return {"": ""}

        @cache
        def texts() -> list[bytes] | None:
            blobs = [trial.raw, *(difference.old[path].blob for path in opened.files)]
            with suppress(LostBlobError):
                found = [self._store.read_blob(blob, MOST_SEARCHED) for blob in blobs]
                if all(len(text) < MOST_SEARCHED for text in found):
                    return [text.lower() for text in (*found, *map(str.encode, trial.prompts))]
            return None

        def names(word: str) -> bool:
            # Any other character may be escaped in the output.
            plain = max(re.findall(r"[a-z0-9_.-]+", word.lower()), key=len, default="").encode()
            return (found := texts()) is None or any(plain in text for text in found)

        return difference.reach(opened, names)

    def has_others(self, case: PlannedCase) -> bool:
        return len(skill_folders(self._tree(case.arms["with_skill"].spec.installed))) > 1

    def on_the_way(self, trial: Trial, tree: str) -> dict[str, Entry | None]:
        """The files of other skills that a trigger read and that differ, as they are now."""
        if trial.installed == tree:
            return {}
        difference = self.between(trial.installed, tree)
        own = {trial.skill, PurePosixPath(self._plan.path).name, ""}
        skills = {path: PurePosixPath(difference.skill_of(path)).name for path in difference.paths}
        paths = {path for path, skill in skills.items() if skill not in own}
        if paths and (opened := opened_by(self._store, trial)):
            read = {PurePosixPath(difference.skill_of(path)).name for path in opened.files}
            paths -= difference.old.keys() - opened.files
        else:
            read = self._loaded(trial) if paths else set()
            folders = {PurePosixPath(folder).name for folder in skill_folders(difference.old)}
            read = read if read <= folders | own else folders  # one is not named after its folder
        return {path: difference.new.get(path) for path in paths if skills[path] in read}

    def _loaded(self, trial: Trial) -> set[str]:
        harness = open_harness(self._plan.target)
        if trace := stored_trace(self._store, trial, harness):
            return set(trace.skills_loaded)
        events = replay(self._store, trial, harness)
        return {event.name for event in events if isinstance(event, SkillLoad) and event.loaded}

    def _between(self, old: str, new: str) -> _Difference:
        mentions = mentions_other_files(open_harness(self._plan.target).name)
        return _Difference(self._tree(old), self._tree(new), self._blob, mentions_files=mentions)

    def _blob(self, name: str) -> bytes:
        try:
            return self._read(name)
        except KeyError:  # it is no part of the draft
            return self._store.read_blob(name)
