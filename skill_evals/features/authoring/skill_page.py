"""What a SKILL.md says about when it applies and what a good result is. English wording only."""

import re
from collections.abc import Iterator

from skill_evals.cases.frontmatter import read_page
from skill_evals.cases.model import Skill
from skill_evals.cases.skills import skill_file

_DONE = r"definition of done|done when|(acceptance|success|completion) criteria"
_NOT_WHEN = r"when not to|do not use|out of scope"
# A list of faults would turn into checks that reward them.
_FAULTS = r"anti-?pattern|mistake|pitfall|avoid|smell|red flag|wrong|\bbad\b|don['’]t|do not|never"
_NOT_WORK = rf"{_NOT_WHEN}|{_FAULTS}|when to|reference|resource|related|see also|trigger|example"
_CODE = re.compile(r"(?ms)^[ \t]*(```|~~~).*?(^[ \t]*\1|\Z)")
_HEADING = re.compile(r"(?m)^(#{1,6} .*|\*\*[^*\n]+\*\*:?[ \t]*|(?i:definition of done):?[ \t]*)$")
_ITEM = re.compile(r"(?m)^ {0,3}(?:[-*+]|\d+[.)]) +(?:\[[ xX]\] +)?(.+(?:\n[ \t]+\S.*)*)")
_SENTENCE_END = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<!\bvs\.)(?<=[.!?])\s+|(?<=[。！？])")  # noqa: RUF001
_REFUSAL = re.compile(r"(?i)\b(?:not (?:use (?:it |this skill )?)?for|(?:do not|don't) use when)\b")
_OCCASION = re.compile(
    r"(?i)\b(?:use[ds]?|apply|triggers?|activate|load)\b(?: \w+){0,2} (when(?:ever)?|for)\b:?"
)
_ASKED = re.compile(r"(?i)^(?:(?:the |a )?users? )?(?:is )?(?:ask(?:s|ed)?|wants?|needs?) to ")
_ON_ITSELF = re.compile(r"(?i)\.md\b|\bskills?\b")
_INSTRUCTION = re.compile(
    r"(?i)(always|use|write|add|keep|make|put|name|start|include|prefer|check|run|create"
    r"|set|give|show|return|report|state|list|save|define|end|answer|format|sort|ensure|verify) "
)


class SkillPage:
    def __init__(self, skill: Skill) -> None:
        self.name = skill.name
        self._body = _CODE.sub("", read_page(skill_file(skill.folder) or skill.folder).body)
        said = _sentences(f"{skill.description}\n\n{skill.frontmatter.get('when_to_use') or ''}")
        self._refusals = [sentence for sentence in said if _REFUSAL.search(sentence)]
        self._offers = [sentence for sentence in said if sentence not in self._refusals]

    @property
    def definition_of_done(self) -> list[str]:
        return [point for text in self._sections(_DONE) for point in _points(text)]

    @property
    def rules(self) -> list[str]:
        """Its plain instructions about the work, or if it has none, whatever else it says."""
        texts = [text for above, text in self._parts() if not re.search(_NOT_WORK, above)]
        # What follows a line such as "Avoid these:" is left out too.
        texts = [re.split(rf"(?im)^.*(?:{_FAULTS}).*:\W*$", text)[0] for text in texts]
        points = [point for text in texts for point in _points(text) if not point.endswith(":")]
        whole = [one for one in points if 20 <= len(one) <= 300 and not _ON_ITSELF.search(one)]
        return [point for point in whole if _INSTRUCTION.match(point)] or whole

    @property
    def purpose(self) -> str:
        return next(iter(self._offers or self.rules), self.name.replace("-", " ")).rstrip(".")

    @property
    def requests(self) -> list[str]:
        """Things that a user might say, from the occasions that the description lists."""
        said = [s for one in self._offers for s in re.findall('["“]([^"”]*)["”]', one)]
        phrases = [text.strip(" ,.") for text in said if re.search(r"\w\s+\S+\s+\w", text)]
        occasions = [
            sentence[found.end() :]
            for sentence in self._offers
            if (found := _OCCASION.search(sentence)) and not re.search('["“]', sentence)
        ]
        return [*phrases, *(_as_request(one) for one in occasions if one.strip(" :."))]

    @property
    def refused_requests(self) -> list[str]:
        occasions = [_REFUSAL.split(sentence)[-1] for sentence in self._refusals]
        occasions += [point for text in self._sections(_NOT_WHEN) for point in _points(text)]
        # What follows a dash or a bracket tends to name the skill to use instead.
        cut = (re.split(r"\s[—–→(-]|;|\. ", occasion)[0] for occasion in occasions)
        return [_as_request(occasion) for occasion in cut if occasion.strip(" :.")]

    def _sections(self, heading: str) -> Iterator[str]:
        return (text for above, text in self._parts() if re.search(heading, above))

    def _parts(self) -> Iterator[tuple[str, str]]:
        """Each stretch of text, with the headings that it stands under, in lower case."""
        first, *rest = _HEADING.split(self._body)
        yield "", first
        above: dict[int, str] = {}
        for heading, text in zip(rest[::2], rest[1::2], strict=True):
            level = len(heading) - len(heading.lstrip("#")) or 7
            above = {n: title for n, title in above.items() if 1 < n < level} | {level: heading}
            yield " ".join(above.values()).lower(), text


def _points(text: str) -> list[str]:
    prose = re.sub(r"(?m)^\s*[|<].*|^-{3,}", "", text)
    points = _ITEM.findall(text) or _sentences(prose)
    return [" ".join(point.replace("**", "").split()) for point in points]


def _sentences(text: str) -> list[str]:
    paragraphs = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    return [one for paragraph in paragraphs for one in _SENTENCE_END.split(paragraph) if one]


def _as_request(occasion: str) -> str:
    occasion = occasion.strip(" :.")
    if asked := _ASKED.match(occasion):
        return f"I need to {occasion[asked.end() :]}"
    return f"I need help with this: {occasion}"
