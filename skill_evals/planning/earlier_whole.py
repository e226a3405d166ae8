"""A plugin or folder of skills as it was: read back from a stored plan, or from a commit."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from skill_evals.cases.environment import SKILLS_ARCHIVE
from skill_evals.cases.frontmatter import parse_page
from skill_evals.cases.members import place_of, without_files
from skill_evals.cases.model import Case, InputFile, Plugin, Skill, Suite
from skill_evals.planning.plan import Plan
from skill_evals.planning.planner import read_invocation
from skill_evals.planning.whole import read_command


def stored_whole(
    plan: Plan, folder: Path, skills_folder: str, tree: Callable[[str], Sequence[InputFile]]
) -> tuple[Skill, tuple[Skill, ...]]:
    """The subject and its siblings. `tree` gives the files of a stored tree."""
    files, name = tree(plan.version), plan.skill.partition("+")[0]
    paths, shelf = {file.path for file in files}, f"workspace/{skills_folder}/"
    specs = {case.member: case.arms["with_skill"].spec for case in plan.cases}
    members, places = [], []
    for member, page in plan.members.items():
        if Path(page).name == "SKILL.md":
            bare = Skill(member, (folder / page).parent.resolve(), "", {}, "", ())
            either = (place_of(bare, folder, in_plugin=one) for one in (True, False))
            places.append(
                next((one for one in either if f"{one}SKILL.md" in paths), f"skills/{member}/")
            )
            members.append(_skill(member, bare.folder, _under(places[-1], files)))
    rest = tuple(file for file in files if not file.path.startswith((*places, SKILLS_ARCHIVE)))
    plugin = Plugin(name, rest, "") if rest or any(s.plugin for s in specs.values()) else None

    def as_installed(member: Skill, place: str) -> Skill:
        """With the plugin that its own cases had around it, so that their trials are found."""
        if plugin is None or (spec := specs.get(member.name)) is None:
            return member
        if spec.plugin:
            around = _under(f"home/{spec.plugin}/", tree(spec.installed))
        else:
            place = f"skills/{member.name}/"
            shelved = _under(shelf, tree(spec.installed))
            around = tuple(replace(file, path=f"skills/{file.path}") for file in shelved)
        others = tuple(file for file in around if not file.path.startswith(place))
        return replace(member, plugin=Plugin(name, others, place.removesuffix("/")))

    whole = Skill(plan.skill, folder, "", {}, "", tuple(files), (), plugin, plan.subject)
    installed = tree(next(iter(specs.values())).installed)
    siblings = (
        Skill(one, folder.parent / one, "", {}, "", _under(f"{shelf}{one}/", installed))
        for one in plan.siblings
    )
    return replace(whole, members=tuple(map(as_installed, members, places))), tuple(siblings)


def _under(place: str, files: Sequence[InputFile]) -> tuple[InputFile, ...]:
    inside = (file for file in files if file.path.startswith(place))
    return tuple(replace(file, path=file.path.removeprefix(place)) for file in inside)


def _skill(name: str, folder: Path, files: tuple[InputFile, ...]) -> Skill:
    files = tuple(sorted(files, key=lambda file: file.path != "SKILL.md"))
    page = parse_page(files[0].read().decode("utf-8-sig", "replace"), folder / "SKILL.md")
    description = page.fields.get("description")
    described = description.strip() if isinstance(description, str) else ""
    return Skill(name, folder, described, page.fields, page.frontmatter, files)


def in_place_of(now: Suite, then: Skill) -> Skill:
    """One that was read from a copy, without what are today's evals, and where today's is."""
    own, copy = now.skill.folder, then.folder
    hidden = [copy / path.relative_to(own) for path in now.eval_paths if path.is_relative_to(own)]
    then = without_files(
        then, lambda f: isinstance(f.source, Path) and any(map(f.source.is_relative_to, hidden))
    )
    members = (
        replace(one, folder=own / one.folder.relative_to(copy))
        if one.folder.is_relative_to(copy)
        else replace(one, folder=own / "skills" / one.name)
        for one in then.members
    )
    return replace(then, folder=own, members=tuple(members))


def as_asked_then(case: Case, now: Skill, then: Skill) -> Case:
    """In plain words, where it invokes a skill or command that was not there yet."""
    names = {one.name for one in then.members}
    new = [one for one in now.members if one.name not in names]

    def worded(prompt: str) -> str:
        if command := read_command(prompt, now):
            # Under the name that the plugin had then.
            bare = f"/{command.name} {command.prompt.partition(' ')[2]}"
            return bare if read_command(bare, then) else command.plain
        for skill in new:
            prompt = read_invocation(prompt, skill).plain
        return prompt

    if not now.is_several or case.should_trigger is False:
        return case
    return replace(case, prompt=worded(case.prompt), follow_ups=tuple(map(worded, case.follow_ups)))
