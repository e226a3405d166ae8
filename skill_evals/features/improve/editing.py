"""Makes a proposal's change to SKILL.md, and no other."""

import re
import unicodedata
from pathlib import Path

import yaml

from skill_evals.cases.frontmatter import Page, parse_page
from skill_evals.features.improve.outcome import Proposal
from skill_evals.features.variants import PAGE
from skill_evals.traces.summary import SECRET_MARK

LONGEST_DESCRIPTION = 1024
_DESCRIPTION = re.compile(r"""(?m)^["']?description["']?[ \t]*:.*\n(?:\n*[ \t]+\S.*\n)*""")
# Joiners are part of how Persian, Indic scripts and emoji are written.
_HARMLESS = "\n\t\u200c\u200d"


class InvalidError(Exception):
    """The message can be shown to the proposer."""


def parsed(page: str) -> Page:
    return parse_page(page, Path(PAGE))


def rewritten(page: str, proposal: Proposal) -> str:
    new = proposal.new.replace("\r\n", "\n")
    if any(unicodedata.category(c) in ("Cc", "Cf") and c not in _HARMLESS for c in new):
        raise InvalidError("it holds characters that cannot be seen")
    before = parsed(page)
    if proposal.part == "description":
        description = " ".join(new.split())
        result = _with_description(page, before, description)
        wanted = before.fields | {"description": description}
    else:
        body = _with_passage(before.body, proposal.old.strip(), new.strip())
        result, wanted = page.removesuffix(before.body) + body, before.fields
    after = parsed(result)
    if after.fields != wanted or (after.fault and not before.fault):
        raise InvalidError("it would damage the frontmatter")
    if (after.fields, after.body.split()) == (before.fields, before.body.split()):
        raise InvalidError("it changes nothing")
    if len(SECRET_MARK.findall(result.encode())) > len(SECRET_MARK.findall(page.encode())):
        raise InvalidError("it would put a secret in the skill")
    return result


def _with_description(page: str, before: Page, description: str) -> str:
    if not 0 < len(description) <= LONGEST_DESCRIPTION:
        raise InvalidError(f"a description has 1 to {LONGEST_DESCRIPTION} characters")
    if not before.frontmatter:
        raise InvalidError("the skill has no frontmatter to hold a description")
    line = yaml.safe_dump({"description": description}, allow_unicode=True, width=float("inf"))
    frontmatter, replaced = _DESCRIPTION.subn(lambda _: line, before.frontmatter, count=1)
    return page.replace(before.frontmatter, frontmatter if replaced else frontmatter + line, 1)


def _with_passage(body: str, old: str, new: str) -> str:
    if not old:
        return f"{body.rstrip()}\n\n{new}\n"
    # A model that quotes a passage seldom keeps its line breaks.
    places = list(re.finditer(r"\s+".join(map(re.escape, old.split())), body))
    if len(places) != 1:
        where = "more than once in" if places else "not in"
        raise InvalidError(f"the passage to replace is {where} the body")
    return body[: places[0].start()] + new + body[places[0].end() :]
