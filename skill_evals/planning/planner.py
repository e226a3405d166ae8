"""From a suite and a target to a plan, with a key for every trial."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.members import member_pages, owner_of
from skill_evals.cases.model import Case, Check, InputFile, Skill, Suite
from skill_evals.cases.services import as_served
from skill_evals.cases.skills import hook_source, read_by_hooks
from skill_evals.grading.base import JudgedCheck
from skill_evals.grading.checks.prefer import Prefer
from skill_evals.grading.judge import judge_identity
from skill_evals.grading.registry import build_check
from skill_evals.harnesses.base import Harness, Identity
from skill_evals.harnesses.registry import open_harness
from skill_evals.planning.inputs import Inputs, installation
from skill_evals.planning.instructions import lost_on, read_by
from skill_evals.planning.plan import Plan, PlannedArm, PlannedCase, PlannedCheck, Sample
from skill_evals.planning.whole import decided_by_arm
from skill_evals.records import Arm, Record, digest
from skill_evals.sandbox.environments import Environments
from skill_evals.sandbox.sandbox import Sandbox
from skill_evals.settings import Project
from skill_evals.trials.record import Limits, Stage, TrialSpec
from skill_evals.trials.user import WORDING, target_of

# Elsewhere in a sentence, `/name` is more likely a path or a URL.
_BEFORE_SLASH = r"(?i:\b(?:use|using|run|invoke|call|with|via|try)\s+(?:the\s+)?`?)"


class Planner:
    """Plans one evaluation. Nothing is written, started or paid for."""

    def __init__(
        self,
        project: Project,
        suite: Suite,
        siblings: Sequence[Skill],
        harness: Harness,
        identity: Identity,
        sandbox: Sandbox,
        inputs: Inputs,
        environments: Environments,
    ) -> None:
        self._environments = environments
        self._project, self._settings, self._suite = project, project.settings, suite
        self._skill, self._siblings, self._inputs = suite.skill, siblings, inputs
        self._harness, self._identity, self._sandbox = harness, identity, sandbox
        self._target_parts = {
            "model": digest(harness.name, identity.model(harness.target)),
            "harness version": identity.version,
            "endpoint": digest(identity.endpoint),
            "harness settings": digest(identity.settings),
        }
        plugin = suite.skill.plugin
        self._hooks = hook_source(plugin) if plugin else ""
        running = self._hooks if harness.takes_plugins else ""
        *trees, self._plugin = installation(inputs, harness, suite.skill, siblings, running)
        self._listed = inputs.as_listed(trees[0], running)
        installed = {"with_skill": trees[0], "without_skill": trees[1]}
        self._installed_names = {arm: inputs.name(tree) for arm, tree in installed.items()}
        self._instructions = read_by(harness).name if suite.skill.page else ""
        self._twins: Counter[str] = Counter()
        self._player = cache(_player_identity)

    def plan(self, sample: Sample, only: Sequence[str]) -> Plan:
        """`only` holds the ids of the cases wanted."""
        # Twins are numbered by id and before any is left out, so that each keeps its own trials.
        cases = {case.id: self._case(case) for case in sorted(self._suite.cases, key=_by_id)}
        skill, own = self._skill, self._inputs.tree(self._skill.files)
        private = (skill.path, *self._suite.eval_paths, *(s.folder for s in self._siblings))
        private += tuple(self._inputs.repositories.others)
        private += tuple(m.folder for m in skill.members if skill.folder not in m.folder.parents)
        return Plan(
            skill=skill.name,
            subject=skill.subject,
            members=member_pages(skill) if skill.is_several else {},
            path=self._relative(skill.path),
            private=tuple(sorted(set(map(self._relative, private)))),
            version=self._inputs.version(skill),
            skill_bytes=sum(entry.size for entry in own.values()),
            target=str(self._harness.target),
            harness_version=self._identity.version,
            sandbox=self._sandbox.kind,
            sample=sample,
            runs=self._settings.fewest_runs,
            cases=tuple(cases[case_id] for case_id in only),
            siblings=tuple(sibling.name for sibling in self._siblings),
            partial=len(only) < len(cases),
            notes=tuple(self._notes()),
            docker=self._sandbox.docker,
            effort=self._identity.settings.get("effort")
            or self._identity.settings.get("CLAUDE_CODE_EFFORT_LEVEL", ""),
        )

    def _case(self, case: Case) -> PlannedCase:
        redact = self._inputs.secrets.conceal_record
        stage = redact(self._stage(case))
        written = [redact(prompt) for prompt in (case.prompt, *case.follow_ups)]
        plain, prompts, explicit = self._prompts(case, written)
        checks = tuple(self._check(check, case) for check in case.checks)
        ours = self._arm(case, "with_skill", prompts, stage, invoked=explicit)
        arms: dict[Arm, PlannedArm] = {"with_skill": ours}
        if case.kind == "task" and not all(check.depends_on_arm for check in checks):
            arms["without_skill"] = self._arm(case, "without_skill", plain, stage)
        content = digest(case.kind, written, case.invoke_skill, *_workspace(stage))
        content = digest(content, stage.user.knows) if stage.user else content
        return PlannedCase(
            id=case.id,
            kind=case.kind,
            key=self._numbered(content),
            prompt=written[0],
            plain_prompts=plain,
            arms=arms,
            checks=tuple(one for one in checks if one.check.kind != Prefer.kind),
            preferences=tuple(one for one in checks if one.check.kind == Prefer.kind),
            should_trigger=case.should_trigger,
            explicit=explicit,
            tags=case.tags,
            known_issue=case.known_issue,
            draft=case.draft,
            member=case.member,
            complete_services=tuple(sorted(n for n, one in case.services.items() if one.complete)),
        )

    def _prompts(
        self, case: Case, written: list[str]
    ) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
        """The prompts without the skill, those with it, and whether they invoke it."""
        if case.should_trigger is False:  # "don't use $name" is sent as the user would send it
            return tuple(written), tuple(written), False
        skill = owner_of(case, self._skill)
        wordings = [read_invocation(prompt, skill) for prompt in written]
        arguments = [wording.arguments for wording in wordings]
        needs_telling = case.kind == "task" and not self._harness.loads_by_itself(self._skill)
        if (case.invoke_skill or needs_telling) and all(given is None for given in arguments):
            arguments[0] = written[0]
        plugin = self._skill.plugin.name if self._plugin and self._skill.plugin else None
        prompts = tuple(
            prompt if given is None else self._harness.invoke(skill.name, given, plugin)
            for prompt, given in zip(written, arguments, strict=True)
        )
        explicit = any(given is not None for given in arguments)
        return tuple(wording.plain for wording in wordings), prompts, explicit

    def _stage(self, case: Case) -> Stage:
        settings = self._settings
        secrets = {*settings.secrets, *case.secrets}
        source = self._inputs.tree(case.service_files)
        return Stage(
            fixtures=self._inputs.name(self._inputs.tree(case.files)),
            repository=self._inputs.repositories.name(case, self._suite, self._project),
            setup=case.setup,
            env=settings.env | case.env,
            secrets=tuple(sorted(secrets)),
            decoys=tuple(sorted({*settings.decoys, *case.decoys} - secrets)),
            stand_ins=case.stand_ins,
            mcp_servers=case.mcp_servers,
            services=as_served(case.services),
            service_files=self._inputs.name(source) if source else "",
            network=settings.network if case.network is None else case.network,
            user=case.user and replace(case.user, model=str(target_of(case.user, self._harness))),
            environment=self._environments.name(case.environment, self._sandbox),
        )

    def _arm(
        self, case: Case, arm: Arm, prompts: tuple[str, ...], stage: Stage, *, invoked: bool = False
    ) -> PlannedArm:
        if case.announced_files:
            where = f"Files for this task: {', '.join(case.announced_files)}"
            prompts = (f"{prompts[0]}\n\n{where}", *prompts[1:])
        trigger = case.kind == "trigger"
        installed = self._installed_names[arm]
        parts = {
            **self._target_parts,
            "sandbox": digest(self._sandbox.docker or self._sandbox.kind, stage.network),
            "prompt": digest(case.kind, prompts),
            "fixtures": digest(*_workspace(stage)),
            "environment": digest(stage),
            "skill": self._listed if trigger else installed,
        }
        if stage.services:
            parts["services"] = digest(stage.services, stage.service_files)
        if stage.user:
            parts["user"] = digest(stage.user, self._player(stage.user.model), WORDING)
        if self._instructions:
            parts["instruction file's name"] = digest(self._instructions)
        turns = self._settings.trigger_budget if trigger else case.max_turns
        spec = TrialSpec(
            # A trigger ends on this skill's load, which a sibling's evaluation would not wait for.
            identity=self._numbered(digest(parts, self._skill.name if trigger else None)),
            kind=case.kind,
            prompts=prompts,
            stage=stage,
            limits=Limits(
                case.timeout or self._settings.timeout, turns or self._settings.max_turns
            ),
            skill=self._skill.name,
            has_skill=arm == "with_skill",
            installed=installed,
            plugin=None if self._skill.is_several and arm != "with_skill" else self._plugin,
            listed=self._skill.subject == "skill" and self._harness.lists(self._skill),
            instructions=self._instructions,
            invoked=invoked and not trigger and self._harness.expands(self._skill),
            sets_model=arm == "with_skill" and "model" in self._skill.frontmatter,
            members=tuple(
                one.name
                for one in self._skill.members
                if arm != "with_skill" or self._harness.lists(one)
            ),
        )
        return PlannedArm(spec, {name: part[:16] for name, part in parts.items()})

    def _check(self, check: Check, case: Case) -> PlannedCheck:
        own = [InputFile(file.path, file.content, file.executable) for file in check.files]
        files = self._inputs.name(self._inputs.tree(own)) if own else ""
        check = self._inputs.secrets.redact_record(replace(check, files=()))
        built = build_check(check)
        by_arm = decided_by_arm(built, self._skill, case)
        return PlannedCheck(check, isinstance(built, JudgedCheck), by_arm, files)

    def _numbered(self, content: str) -> str:
        self._twins[content] += 1
        return digest(content, self._twins[content])

    def _notes(self) -> Iterator[str]:
        yield from self._inputs.repositories.notes
        yield from lost_on(self._harness, self._skill) if self._instructions else ()
        if not self._harness.loads_by_itself(self._skill):
            yield "this skill cannot load by itself here: tasks invoke it, and no trigger can"
        if self._skill.frontmatter.get("paths"):
            yield "on Claude Code, `paths` hides the skill until the agent touches a matching file"
        if self._hooks and not self._harness.takes_plugins:
            yield f"{self._harness.name} runs no hooks here, so the skill is without its plugin's"
        elif read_by_hooks(self._hooks, self._skill.name, "SKILL.md"):
            yield (
                "a hook of the plugin reads this skill: where it prints it, that counts as a load "
                "whatever the description says; in the control it finds an empty file"
            )
        if "model" in self._skill.frontmatter:
            yield "the skill's frontmatter sets a model, so the arms may differ in that too"

    def _relative(self, path: Path) -> str:
        return os.path.relpath(path, self._project.root)


def _workspace(stage: Stage) -> tuple[object, ...]:
    return stage.fixtures, stage.setup, *filter(None, [stage.repository])


def _player_identity(target: str) -> str:
    harness = open_harness(target)
    return judge_identity(harness, harness.identity())


def _by_id(case: Case) -> str:
    return case.id


class Wording(Record, frozen=True):
    plain: str
    # What follows the invocation; None where the prompt has none.
    arguments: str | None


def read_invocation(prompt: str, skill: Skill) -> Wording:
    if skill.subject == "instructions" or ("$" not in prompt and "/" not in prompt):
        return Wording(prompt, None)
    names = "|".join(map(re.escape, {skill.name, skill.folder.name}))
    name = rf"(?:[\w-]+:)?(?:{names})(?![\w/-]|\.\w)"
    words = skill.name.replace("-", " ")
    plain = re.sub(
        rf"(^\s*|{_BEFORE_SLASH})/{name}|(?<![\w$])()\${name}", rf"\1\g<2>{words}", prompt
    )
    if plain == prompt:
        return Wording(prompt, None)
    leading = re.match(rf"\s*[$/]{name}\s*", prompt)
    return Wording(plain, prompt[leading.end() :] if leading else plain)


def invokes(case: Case, skill: Skill) -> bool:
    """Whether its first prompt leaves the agent no choice about loading the skill."""
    return case.invoke_skill or read_invocation(case.prompt, skill).arguments is not None
