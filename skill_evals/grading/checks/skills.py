"""Which skills the agent loaded, and which of their files it read."""

from skill_evals.grading.base import CheckType, Evidence, Finding
from skill_evals.grading.calls import if_trace_is_whole
from skill_evals.grading.wording import listed
from skill_evals.grading.workspace import selector


class SkillCheck(CheckType, frozen=True):
    short_form = "skill"

    skill: str = ""

    def meant(self, under_test: str) -> str:
        """The skill's name as traces have it, with no plugin prefix."""
        return self.skill.rpartition(":")[2].strip().lstrip("$/") or under_test

    def depends_on_arm(self, skill: str) -> bool:
        return self.meant(skill).casefold() == skill.casefold()

    def rank(self, evidence: Evidence) -> int | None:
        """How many other skills were loaded before this one; None if it never was."""
        loaded = [name.casefold() for name in evidence.trace.skills_loaded]
        name = self.meant(evidence.skill).casefold()
        return loaded.index(name) if name in loaded else None

    def account(self, evidence: Evidence) -> str:
        loaded = evidence.trace.skills_loaded
        found = f"loaded {', then '.join(loaded)}" if loaded else "no skill was loaded"
        for load in evidence.trace.skill_loads:
            if load.name == self.meant(evidence.skill) and load.name not in loaded:
                return f"{found}; a try at {load.name} failed: {load.reason or 'no reason given'}"
        return found


class SkillUsed(SkillCheck, frozen=True):
    kind = "skill_used"

    first: bool = False

    def describe(self) -> str:
        return f"{self.skill or 'the skill'} is loaded{' first' if self.first else ''}"

    def grade(self, evidence: Evidence) -> Finding:
        rank = self.rank(evidence)
        return Finding(rank == 0 if self.first else rank is not None, self.account(evidence))


class SkillNotUsed(SkillCheck, frozen=True):
    kind = "skill_not_used"

    def describe(self) -> str:
        return f"{self.skill or 'the skill'} is not loaded"

    def grade(self, evidence: Evidence) -> Finding:
        return if_trace_is_whole(evidence, self.rank(evidence) is None, self.account(evidence))


class ReferenceRead(CheckType, frozen=True):
    kind = "reference_read"
    short_form = "path"

    path: str

    def __post_init__(self) -> None:
        selector(self.path)

    def describe(self) -> str:
        return f"the skill's {self.path} is read"

    def depends_on_arm(self, skill: str) -> bool:
        return True

    def grade(self, evidence: Evidence) -> Finding:
        folder = f"{evidence.skill}/"
        read = [each for each in evidence.trace.references if each.startswith(folder)]
        is_meant = selector(self.path)
        for path in read:
            inside = path.removeprefix(folder)
            if any(map(is_meant, (path, inside, inside.removeprefix("references/")))):
                return Finding(True, f"read {path}")
        return Finding(False, f"read only {listed(read)}" if read else "read no file of the skill")
