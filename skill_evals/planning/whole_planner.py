"""Plans a plugin or folder of skills, taken whole, against none of it."""

from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from skill_evals.cases.members import frontmatter_of, owner_of, pages
from skill_evals.cases.model import Case, Skill
from skill_evals.planning.plan import PlannedArm
from skill_evals.planning.planner import Planner, read_invocation
from skill_evals.planning.whole import not_installed, read_command
from skill_evals.records import Arm, Record
from skill_evals.trials.record import Stage


class _Asked(Record, frozen=True):
    plain: str
    prompt: str
    # The skill or command that `prompt` invokes, and whether the harness itself then loads it.
    invokes: str = ""
    expands: bool = False


class WholePlanner(Planner):
    """With the subject, a member's case is planned as that member's own evaluation plans it, which
    has the whole plugin installed too. So the two share their trials."""

    def _prompts(
        self, case: Case, written: list[str]
    ) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
        asked = self._asked(case, written)
        plain, prompts = zip(*((one.plain, one.prompt) for one in asked), strict=True)
        return plain, prompts, any(one.invokes for one in asked)

    def _asked(self, case: Case, written: list[str]) -> list[_Asked]:
        owner = owner_of(case, self._skill)
        # "don't use $name" is sent as the user would send it.
        others = [one for one in self._skill.members if one is not owner]
        has_owner = owner is not self._skill and case.should_trigger is not False
        asked = [self._read(prompt, [owner] * has_owner + others) for prompt in written]
        needs_telling = has_owner and (
            case.invoke_skill or not self._harness.loads_by_itself(owner)
        )
        if needs_telling and not (asked[0].invokes or any(a.invokes == owner.name for a in asked)):
            asked[0] = self._invoking(owner, written[0], asked[0].plain)
        return asked

    def _read(self, prompt: str, skills: list[Skill]) -> _Asked:
        """The control is asked with every invocation in plain words."""
        command = read_command(prompt, self._skill)
        plain = command.plain if command else prompt
        for skill in skills:
            plain = read_invocation(plain, skill).plain
        if command and self._plugin:
            return _Asked(plain, command.prompt, command.name, expands=True)
        sent = command.plain if command else prompt
        found = [(one, read_invocation(sent, one).arguments) for one in skills]
        # One that starts the prompt comes first, since a harness takes no other there.
        found.sort(key=lambda pair: not sent.endswith(pair[1] or ""))
        for skill, arguments in found:
            if arguments is not None:
                return self._invoking(skill, arguments, plain)
        return _Asked(plain, sent)

    def _invoking(self, skill: Skill, arguments: str, plain: str) -> _Asked:
        plugin = self._skill.plugin.name if self._plugin and self._skill.plugin else None
        prompt = self._harness.invoke(skill.name, arguments, plugin)
        return _Asked(plain, prompt, skill.name, self._harness.expands(skill))

    def _arm(
        self, case: Case, arm: Arm, prompts: tuple[str, ...], stage: Stage, *, invoked: bool = False
    ) -> PlannedArm:
        if arm != "with_skill":
            return super()._arm(case, arm, prompts, stage)
        planned = Planner._arm(self._of_members.get(case.member, self), case, arm, prompts, stage)
        asked = self._asked(case, [case.prompt, *case.follow_ups])
        spec = replace(planned.spec, sets_model=self._sets_model)
        if first := next((one for one in asked if one.invokes and one.expands), None):
            is_listed = spec.listed and first.invokes == spec.skill
            spec = replace(spec, skill=first.invokes, invoked=True, listed=is_listed)
        return replace(planned, spec=spec)

    @cached_property
    def _of_members(self) -> dict[str, Planner]:
        """Each keeps its own evals from the agent, and may leave the other members theirs."""
        planners = {}
        wanted = {case.member for case in self._suite.cases}
        for member in (one for one in self._skill.members if one.plugin and one.name in wanted):
            planners[member.name] = planner = Planner(
                self._project, replace(self._suite, skill=member), self._siblings, self._harness,
                self._identity, self._sandbox, self._inputs, self._environments,
            )  # fmt: skip
            planner._twins = self._twins
        return planners

    @cached_property
    def _sets_model(self) -> bool:
        commands = map(frontmatter_of, pages(self._skill, "commands").values())
        skills = (one.frontmatter for one in self._skill.members)
        return any("model" in fields for fields in (*skills, *(commands if self._plugin else ())))

    def _notes(self) -> Iterator[str]:
        yield from self._inputs.repositories.notes
        yield from not_installed(self._skill, self._harness, self._suite.cases)
        if told := [m.name for m in self._skill.members if not self._harness.loads_by_itself(m)]:
            yield f"their tasks invoke these, which cannot load by themselves: {', '.join(told)}"
        if self._sets_model:
            yield "the frontmatter of one of its parts sets a model, so the arms may differ in that"
