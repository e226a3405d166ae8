"""Plans a library's triggers so that each prompt is run once, and answers for every skill."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from skill_evals.cases.model import Skill
from skill_evals.planning.plan import Plan, PlannedArm, PlannedCase, Sample
from skill_evals.planning.planner import Planner
from skill_evals.planning.suites import listed_description
from skill_evals.planning.whole import not_installed
from skill_evals.records import digest
from skill_evals.verdicts.measurement import Listed


class RoutingPlanner(Planner):
    def plan(self, sample: Sample, only: Sequence[str]) -> Plan:
        # All of them, so that a trial is the same whichever cases are asked for.
        plan = super().plan(sample, [case.id for case in self._suite.cases])
        cases = _sharing_trials(plan.cases)
        members = sorted(self._skill.members, key=lambda skill: skill.name)
        return replace(
            plan,
            cases=tuple(cases[case_id] for case_id in only),
            partial=len(only) < len(cases),
            listing=tuple(map(self._as_listed, members)),
        )

    def _as_listed(self, skill: Skill) -> Listed:
        tree = self._inputs.tree(skill.files, "skill")
        return Listed(
            name=skill.name,
            version=digest(tree)[:16],
            offered=self._harness.loads_by_itself(skill),
            description_bytes=len(listed_description(skill).encode()),
            page_bytes=tree["skill/SKILL.md"].size,
        )

    def _notes(self) -> Iterator[str]:
        yield from self._inputs.repositories.notes
        yield from not_installed(self._skill, self._harness, ())
        if hidden := [one.name for one in self._skill.members if one.frontmatter.get("paths")]:
            yield f"on Claude Code, `paths` hides {', '.join(hidden)} until a file matches"


def _sharing_trials(cases: Iterable[PlannedCase]) -> dict[str, PlannedCase]:
    """By id. Cases that give the agent the same prompt and workspace get the same trials, which
    go on until each of their skills has loaded."""
    twins: Counter[tuple[str, str]] = Counter()
    groups: defaultdict[tuple[str, str], list[PlannedCase]] = defaultdict(list)
    for case in cases:
        parts = case.arms["with_skill"].parts
        asked = digest(parts["prompt"], parts["fixtures"])
        # A skill that lists a prompt twice has two draws, as it does by itself.
        twins[case.member, asked] += 1
        groups[digest(asked, twins[case.member, asked]), digest(parts)].append(case)
    shared = {}
    for (key, _), group in groups.items():
        awaited = tuple(sorted(case.member for case in group))
        owners = tuple(sorted(case.member for case in group if case.should_trigger))
        for case in group:
            arm = case.arms["with_skill"]
            # A body that is read on the way can change the route. Loans spare the other trials.
            parts = arm.parts | {"listing": arm.parts["skill"], "skill": arm.spec.installed[:16]}
            spec = replace(arm.spec, identity=digest(parts, key), awaited=awaited, owners=owners)
            shared[case.id] = replace(case, key=key, arms={"with_skill": PlannedArm(spec, parts)})
    return shared
