"""The skills that an agent chooses among, as a harness describes them to its model."""

from skill_evals.cases.folders import children
from skill_evals.cases.model import Skill, Suite
from skill_evals.cases.skills import read_skill, skill_file
from skill_evals.harnesses.registry import open_harness
from skill_evals.planning.suites import siblings_of
from skill_evals.settings import Project

# Claude Code cuts a description and its `when_to_use` here.
LONGEST_LISTING = 1536


def loads_by_itself(skill: Skill) -> bool:
    """Claude Code and Codex each have a setting that hides a skill from the model."""
    return all(open_harness(name).loads_by_itself(skill) for name in ("claude", "codex"))


def offered(suite: Suite, project: Project) -> dict[str, str]:
    """Descriptions by name, sorted: the skill, its siblings and the rest of its plugin."""
    own = suite.skill
    beside = [own.folder.parent / entry.name for entry in children(own.folder.parent)]
    in_plugin = [read_skill(folder) for folder in beside if own.plugin and skill_file(folder)]
    others = filter(loads_by_itself, (*in_plugin, *siblings_of(suite, project)))
    return dict(sorted({skill.name: _description(skill) for skill in (*others, own)}.items()))


def _description(skill: Skill) -> str:
    whole = f"{skill.description} {skill.frontmatter.get('when_to_use') or ''}"
    return " ".join(whole.split())[:LONGEST_LISTING]
