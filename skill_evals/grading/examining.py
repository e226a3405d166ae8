"""Lets a check give up from deep inside its work, with the reason."""

from skill_evals.grading.base import CheckType, Evidence, Finding


class UndecidedError(Exception):
    """The evidence supports neither a pass nor a failure."""


class UnmetError(Exception):
    """What the check looks at is not there, so it fails whichever way it is put."""


class Examining(CheckType, frozen=True):
    """A check whose `examine` may raise either error in place of returning a finding."""

    def examine(self, evidence: Evidence) -> Finding:
        raise NotImplementedError

    def grade(self, evidence: Evidence) -> Finding:
        try:
            return self.examine(evidence)
        except UndecidedError as reason:
            return Finding(None, str(reason))
        except UnmetError as reason:
            return Finding(False, str(reason))
