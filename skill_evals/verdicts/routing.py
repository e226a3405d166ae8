"""Which skill of a library each prompt goes to, and what a change has done to that.

A library's measurement has one trigger for each skill and prompt. The triggers of skills that
list the same prompt share their trials.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from statistics import fmean
from typing import Any

from msgspec.structs import asdict, replace

from skill_evals.records import Record
from skill_evals.settings import GateRules
from skill_evals.shortening import first_few, tokens_in
from skill_evals.traces.events import SkillLoad
from skill_evals.verdicts import stopping
from skill_evals.verdicts.arms import Triggers, count_triggers, taker
from skill_evals.verdicts.comparison import (
    CASE_ALPHA,
    LARGE_LOSS,
    Change,
    Comparison,
    Match,
    compare_with_baseline,
    match_cases,
)
from skill_evals.verdicts.gate import Reason, counted, trigger_reasons
from skill_evals.verdicts.measurement import CaseResult, Listed, Measurement, TrialResult
from skill_evals.verdicts.statistics import chance_of_fall, chance_of_overall_fall

# A guide loads in this share of the trials in which another skill's prompt reaches its owner,
# and the owner follows it at least this often.
_GUIDE_LOADS, _OWNER_FOLLOWS = 0.75, 0.25
# Of a look's alpha: for single prompts, and each for skills' prompts and for the library's.
_PROMPTS_SHARE, _GROUPS_SHARE = 0.6, 0.2
_WORTH_A_ROUND, _STEEP_FALL = 0.5, 0.75
_MOST_NAMED = 3


class Theft(Record, frozen=True):
    """In `trials` of the `owner_trials`, `thief` loaded and the owner did not."""

    thief: str
    owner: str
    trials: int
    owner_trials: int
    cases: tuple[str, ...]
    example: str | None

    def row(self) -> dict[str, Any]:
        return asdict(self) | {"cases": list(self.cases)}


class Routed(Record, frozen=True):
    """`triggers` is None for a skill that has none. A `guide` loads ahead of the other skills."""

    listed: Listed
    triggers: Triggers | None
    guide: bool

    @property
    def tokens(self) -> int:
        """Of its line in the listing, estimated."""
        one = self.listed
        described = 0 if one.dropped else one.description_bytes
        return tokens_in(len(f"- {one.name}: \n") + described) if one.offered else 0

    def row(self) -> dict[str, Any]:
        return {
            "member": self.listed.name,
            "recall": self.triggers and self.triggers.recall,
            "precision": self.triggers and self.triggers.precision,
            **asdict(self.triggers or Triggers(0, 0, 0, 0)),
            "listing_tokens": self.tokens,
            "description_dropped": self.listed.dropped,
            "injected": self.listed.injected,
            "guide": self.guide,
        }


class Routing(Record, frozen=True):
    """Both come worst first."""

    skills: tuple[Routed, ...]
    thefts: tuple[Theft, ...]

    @property
    def listing_tokens(self) -> int:
        return sum(skill.tokens for skill in self.skills)

    @property
    def injected_tokens(self) -> int:
        return sum(tokens_in(one.listed.page_bytes) for one in self.skills if one.listed.injected)

    @property
    def dropped(self) -> list[str]:
        return sorted(one.listed.name for one in self.skills if one.listed.dropped)


def routing_of(measurement: Measurement) -> Routing | None:
    if not measurement.listing:
        return None
    views, guides = by_skill(measurement), _guides(measurement)
    skills = [
        Routed(listed, count_triggers(view), listed.name in guides)
        for listed, view in zip(measurement.listing, views, strict=True)
    ]
    thefts = [theft for view in views for theft in _thefts_from(view)]
    return Routing(
        tuple(sorted(skills, key=_worst_first)),
        tuple(
            sorted(thefts, key=lambda one: (-one.trials, one.owner_trials, one.thief, one.owner))
        ),
    )


def by_skill(measurement: Measurement) -> list[Measurement]:
    """Each skill of a library as if it had been measured by itself, without the loads that take
    nothing from it: a hook's, a guide's, another owner's and one that the prompt invokes. Any
    other subject is as it is."""
    if not measurement.listing:
        return [measurement]
    everywhere = _injected(measurement) | _guides(measurement)
    owners = _owners(measurement)
    cases: defaultdict[str, list[CaseResult]] = defaultdict(list)
    for case in measurement.cases:
        trials = (_without(t, everywhere | owners[t.id], case.member) for t in case.trials)
        cases[case.member].append(replace(case, trials=tuple(trials)))
    return [
        replace(
            measurement,
            skill=listed.name,
            subject="skill",
            cases=tuple(cases[listed.name]),
            descriptions_hidden=listed.dropped,
            members={},
            listing=(),
        )
        for listed in measurement.listing
    ]


def is_by_hook(load: SkillLoad) -> bool:
    return load.loaded and load.call is None and not load.explicit


def skill_reasons(measurement: Measurement, rules: GateRules) -> Iterator[Reason]:
    """Each skill is held to the rules on its own prompts."""
    for view in by_skill(measurement):
        if triggers := count_triggers(view):
            thieves = [theft.thief for theft in _thefts_from(view)]
            taken = f"; its prompts go to {first_few(thieves, _MOST_NAMED)}" if thieves else ""
            for only, why in (({"min_precision": 0}, taken), ({"min_recall": 0}, "")):
                found = trigger_reasons(triggers, replace(rules, **only), view.descriptions_hidden)
                yield from (Reason(one.kind, f"{view.skill}: {one.text}{why}") for one in found)


def _without(trial: TrialResult, names: Collection[str], own: str) -> TrialResult:
    def is_kept(load: SkillLoad) -> bool:
        return load.name == own or not (load.explicit or load.name in names)

    return replace(trial, skill_loads=tuple(filter(is_kept, trial.skill_loads)))


def _injected(measurement: Measurement) -> set[str]:
    return {listed.name for listed in measurement.listing if listed.injected}


def _owners(measurement: Measurement) -> defaultdict[str | None, set[str]]:
    """By trial."""
    found: defaultdict[str | None, set[str]] = defaultdict(set)
    for case in measurement.cases:
        for trial in _answered(case) if case.should_trigger else ():
            found[trial.id].add(case.member)
    return found


def _guides(measurement: Measurement) -> set[str]:
    """That such a skill has loaded says nothing about why an owner has not."""
    owners = _owners(measurement)
    # By whether the owner loaded.
    loads: Counter[tuple[str, bool]] = Counter()
    reached: list[str | None] = []
    for case in filter(_is_positive, measurement.cases):
        for trial in _answered(case):
            reached += [trial.id] if trial.loaded else []
            loads.update((name, trial.loaded) for name in set(_loaded(trial)) - owners[trial.id])

    def is_guide(name: str) -> bool:
        of_others = sum(name not in owners[trial] for trial in reached)
        followed, alone = loads[name, True], loads[name, False]
        return followed >= max(_GUIDE_LOADS * of_others, _OWNER_FOLLOWS * (followed + alone))

    return set(filter(is_guide, {name for name, _ in loads})) - _injected(measurement)


def _thefts_from(view: Measurement) -> list[Theft]:
    trials = [(case, t) for case in filter(_is_positive, view.cases) for t in _answered(case)]
    stolen: defaultdict[str, list[tuple[CaseResult, TrialResult]]] = defaultdict(list)
    for case, trial in trials:
        if not trial.loaded and (thief := taker(trial, view.skill)):
            stolen[thief].append((case, trial))
    return [
        Theft(
            thief,
            view.skill,
            len(some),
            len(trials),
            tuple(dict.fromkeys(case.id for case, _ in some)),
            some[0][1].id,
        )
        for thief, some in sorted(stolen.items(), key=lambda entry: -len(entry[1]))
    ]


def _is_positive(case: CaseResult) -> bool:
    return bool(case.should_trigger) and not (case.known_issue or case.explicit)


def _answered(case: CaseResult) -> list[TrialResult]:
    return [trial for trial in case.trials if trial.status == "done" and not trial.refusal]


def _loaded(trial: TrialResult) -> list[str]:
    return list(dict.fromkeys(load.name for load in trial.skill_loads if load.loaded))


def _worst_first(skill: Routed) -> tuple[float, str]:
    shares = (skill.triggers.recall, skill.triggers.precision) if skill.triggers else ()
    return min((share for share in shares if share is not None), default=2), skill.listed.name


# Against a baseline


def compare_routing(measurement: Measurement, baseline: Measurement) -> Comparison:
    """By permutation tests of each prompt, each skill's prompts and the library's. A fall that
    they cannot tell from chance is `unsettled`, and gets another round of repeats."""
    baseline = _under_todays_names(baseline, measurement)
    matches = [m for m in match_cases(measurement, baseline) if m.before and m.after]
    fallen = [match for match in matches if _fall(match) > 0]
    has_rounds = (baseline.max_runs or 0) > measurement.runs
    alpha = 1 - stopping.confidence_at(baseline.runs) if has_rounds else CASE_ALPHA
    goes_on = baseline.runs < (baseline.max_runs or 0)
    changed = _changed(measurement, baseline)
    takers = dict(_takers(fallen, measurement, baseline, changed))
    # Bonferroni corrections leave out the prompts whose scores are all alike, which cannot fall.
    moving = [match for match in matches if len({*match.before, *match.after}) > 1]
    skills = _fallen_skills(moving, alpha * _GROUPS_SHARE)
    # Owners of one prompt share its trials, which must count once.
    positives = {m.case.trials[0].id: m.pair for m in matches if m.case.should_trigger}
    as_a_whole = chance_of_overall_fall(list(positives.values())) <= alpha * _GROUPS_SHARE

    def change(match: Match) -> Change:
        case, fall = match.case, _fall(match)
        if (case.member, case.should_trigger) in skills or (as_a_whole and case.id in takers):
            return "worse"
        chance = chance_of_fall(match.pair, [match.pair])
        stands_out = chance <= CASE_ALPHA
        if (as_a_whole and stands_out) or chance <= alpha * _PROMPTS_SHARE / len(moving):
            return "worse"
        is_taken = takers.get(case.id) in changed
        if goes_on:
            is_open = fall >= (LARGE_LOSS if is_taken else _WORTH_A_ROUND)
        else:  # among many flaky prompts, one that no edit bears on falls this far by chance
            is_open = fall >= _STEEP_FALL and (is_taken or case.member in changed or not stands_out)
        return "unsettled" if is_open else "unchanged"

    changes = {match.case.id: change(match) for match in fallen}
    found = compare_with_baseline(measurement, baseline)
    otherwise: Change = "better" if found.triggers == "better" else "unchanged"
    return replace(
        found,
        cases=tuple(replace(one, change=changes.get(one.case, one.change)) for one in found.cases),
        triggers="worse" if as_a_whole else otherwise,
        takers=takers,
        changed=changed,
    )


def regression_reasons(measurement: Measurement, comparison: Comparison) -> Iterator[Reason]:
    """One for each skill that has lost prompts, and each that has taken them."""
    cases = {case.id: case for case in measurement.cases}
    dropped = {listed.name for listed in measurement.listing if listed.dropped}

    def named(skill: str) -> str:
        return f"{skill} ({comparison.changed[skill]})" if skill in comparison.changed else skill

    for is_shown in (True, False):
        falls: defaultdict[tuple[str, bool | None, str], list[str]] = defaultdict(list)
        for one in comparison.named("worse" if is_shown else "unsettled"):
            case, thief = cases[one.case], comparison.takers.get(one.case, "")
            moved = f"{one.case} {one.before:.0%} to {one.after:.0%}"
            falls[case.member, case.should_trigger, thief].append(moved)
        for (skill, should_load, thief), moves in falls.items():
            prompts = counted(len(moves), "prompt")
            if thief:
                text = f"{named(thief)} takes {prompts} from {named(skill)}"
            elif should_load:
                text = f"{named(skill)} loads less often on {prompts}"
            else:
                text = f"{named(skill)} loads more often on {prompts} that it should leave"
            text += ", whose description the harness dropped" if skill in dropped else ""
            text += f": {first_few(moves, _MOST_NAMED)}"
            if is_shown:
                yield Reason("failed", text)
            else:
                yield Reason("unproven", f"{text}, which takes more repeats to be sure of")
    if comparison.triggers == "worse" and not comparison.named("worse"):
        yield Reason("failed", "the triggers as a whole got worse")


def _under_todays_names(baseline: Measurement, now: Measurement) -> Measurement:
    """A baseline's cases have today's ids, and the names that their skills had then."""
    members = {case.id: case.member for case in now.cases}
    cases = (replace(case, member=members.get(case.id, case.member)) for case in baseline.cases)
    return replace(baseline, cases=tuple(cases))


def _fall(match: Match) -> float:
    return round(fmean(match.before) - fmean(match.after), 9)


def _changed(measurement: Measurement, baseline: Measurement) -> dict[str, str]:
    then = {listed.name: listed.version for listed in baseline.listing}
    return {
        listed.name: "edited" if listed.name in then else "new"
        for listed in measurement.listing
        if then.get(listed.name) != listed.version
    }


def _fallen_skills(matches: Sequence[Match], alpha: float) -> set[tuple[str, bool | None]]:
    """Each skill's positive prompts are tested together, and so are its negative ones."""
    groups: defaultdict[tuple[str, bool | None], list[Match]] = defaultdict(list)
    for match in matches:
        groups[match.case.member, match.case.should_trigger].append(match)
    return {
        group
        for group, some in groups.items()
        if chance_of_overall_fall([match.pair for match in some]) <= alpha / len(groups)
    }


def _takers(
    fallen: Sequence[Match], now: Measurement, baseline: Measurement, changed: Collection[str]
) -> Iterator[tuple[str, str]]:
    """By case, the skill that loads where the owner does not, and more often than it did. Failing
    that, where the owner is as it was, one that loads there and has changed, such as a guide."""
    then = {case.id: case for case in baseline.cases}
    guides, injected = _guides(now), _injected(now)
    for case in (match.case for match in fallen if match.case.should_trigger):
        ours, theirs = _load_rates(case), _load_rates(then.get(case.id, case))
        instead = Counter(name for t in _answered(case) if not t.loaded for name in _loaded(t))
        rising = [n for n in instead if n not in injected and ours[n] > theirs.get(n, 0)]
        blamed = [name for name in rising if name not in guides]
        if not blamed and case.member not in changed:
            blamed = [name for name in instead if name in changed and name not in injected]
        if blamed:
            yield case.id, max(blamed, key=lambda name: (instead[name], name in changed))


def _load_rates(case: CaseResult) -> dict[str, float]:
    trials = _answered(case)
    counts = Counter(name for trial in trials for name in _loaded(trial))
    return {name: count / len(trials) for name, count in counts.items()}
