"""What messages and reports call each kind of subject."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol

from skill_evals.cases.model import Subject


class Nouns(NamedTuple):
    """`kind` can be counted, `the` fits after "with", and `to_fix` after "look at"."""

    kind: str
    the: str
    to_fix: str

    def worded(self, sentence: str) -> str:
        """One of our sentences about a skill, as it reads for this subject."""
        if self.kind == "instruction file":
            sentence = re.sub(r"\b[Tt]he body\b", lambda _: self.to_fix, sentence)
        return re.sub(r"\bthe skill\b", lambda _: self.the, sentence)


class Measured(Protocol):
    """A plan or a measurement."""

    @property
    def subject(self) -> Subject: ...

    @property
    def path(self) -> str: ...


def nouns(of: Measured) -> Nouns:
    match of.subject:
        case "skill":
            return Nouns("skill", "the skill", "the body")
        case "instructions":
            return Nouns("instruction file", PurePosixPath(of.path).name, of.path)
        case "whole":
            return Nouns("plugin or folder", "the whole set", "what it loaded")
        case "routing":
            return Nouns("library", "the library", "the descriptions")
