"""An update of a harness makes nobody pay: what needs no new trial stays on its own version.

Whatever needs one is planned for the installed version, in both arms and in its baseline. The
launcher starts no trial for any other.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from skill_evals.planning.outlook import Outlook
from skill_evals.planning.plan import Plan
from skill_evals.runner import rounds
from skill_evals.runner.bench import Bench
from skill_evals.runner.drafting import Draft
from skill_evals.verdicts import history
from skill_evals.verdicts.across_targets import program_of
from skill_evals.verdicts.gate import counted

RECENT_RESULTS = 20
MOST_VERSIONS = 3


class Drafted(NamedTuple):
    draft: Draft
    baseline: Draft | None = None

    def outlooks(self, bench: Bench) -> list[Outlook]:
        baseline = self.baseline.plan if self.baseline else None
        return rounds.outlooks(bench, self.draft.plan, baseline)

    def save(self, bench: Bench) -> tuple[Plan, Plan | None]:
        baseline = self.baseline.save(bench.store) if self.baseline else None
        return self.draft.save(bench.store), baseline


def as_measured(
    bench: Bench,
    installed: Drafted,
    drafted_for: Callable[[str], Drafted],
    wants_more: Callable[[Plan], bool] | None = None,
) -> Drafted:
    """For the latest version of the harness on which all its trials are stored; else `installed`.
    The latest comes first so that two machines with different versions show one result.

    New grades may yet call for another round. The runner then goes on with `installed`.
    """
    plan, is_later = installed.draft.plan, False
    for version in _versions(bench, plan):
        if version == plan.harness_version:
            is_later = True
            continue
        if is_later and _is_stored(bench, installed):
            break
        earlier = drafted_for(version)
        if _is_stored(bench, earlier) and not (wants_more and wants_more(earlier.draft.plan)):
            bench.successors[plan.skill, plan.target] = lambda: installed.save(bench)
            return earlier
    return installed


def in_step(bench: Bench, chosen: Sequence[Drafted], installed: Sequence[Drafted]) -> list[Drafted]:
    """A skill's targets on one harness are compared, so they stay on one version or all move."""
    plans = [one.draft.plan for one in chosen]
    versions: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for plan in plans:
        versions[plan.skill, program_of(plan.target)].add(plan.harness_version)
    found = list(chosen)
    for place, plan in enumerate(plans):
        if len(versions[plan.skill, program_of(plan.target)]) > 1:
            bench.successors.pop((plan.skill, plan.target), None)
            found[place] = installed[place]
    return found


def with_successor(bench: Bench, kept: list[Outlook], installed: Drafted | None) -> list[Outlook]:
    """Where more rounds may follow, the most that they can cost is that of starting again."""
    if installed is None or not any(outlook.at_most for outlook in kept):
        return kept
    return [
        replace(outlook, at_most=again.at_most or again)
        for outlook, again in zip(kept, installed.outlooks(bench), strict=True)
    ]


def version_lines(
    plans: Iterable[Plan], passed_over: Mapping[tuple[str, str], Drafted]
) -> list[str]:
    """One for each target and version that results are kept on."""
    kept: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for plan in plans:
        if installed := passed_over.get((plan.skill, plan.target)):
            now = installed.draft.plan.harness_version
            kept[plan.target, plan.harness_version, now].append(plan.skill)
    return [
        f"{', '.join(skills) if len(skills) <= 3 else counted(len(skills), 'skill')} on {target}: "
        f"measured on version {then} of the harness; --fresh measures on {now}, which is installed"
        for (target, then, now), skills in kept.items()
    ]


def _is_stored(bench: Bench, drafted: Drafted) -> bool:
    return not any(outlook.count("run") for outlook in drafted.outlooks(bench))


def _versions(bench: Bench, plan: Plan) -> Iterator[str]:
    """Those of its recent results, the latest first. Each result is read only when needed."""
    seen: set[str] = set()
    for mark in history.last_marks(bench.store, plan.skill, plan.target, RECENT_RESULTS):
        if mark.harness_version not in seen and len(seen) < MOST_VERSIONS:
            seen.add(mark.harness_version)
            yield mark.harness_version
