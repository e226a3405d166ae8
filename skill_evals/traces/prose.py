"""What an agent's own words show: that it waits for a reply, or that it uses a skill."""

import re
from collections.abc import Collection

from skill_evals.patterns import lazy

QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}", "\N{ARABIC QUESTION MARK}")
SKILL_PATH = lazy(r"""[^\s"'`=]*(?:\.\w+|plugins/[\w.-]+)/skills/[\w.-]+""")

_CODE = lazy(r"```.*?```|`[^`\n]*`|^>[^\n]*", re.DOTALL | re.MULTILINE)
_LIST_ITEM = lazy(r"\s*([-*•]|\w[.)])\s")
_SENTENCE_END = lazy(r"(?<=[.!?])\s+")
_QUESTION_END = lazy(r"""\?+[*_"')]*(?!\S)|[\uff1f\u061f]+""")
_REQUEST = lazy(
    r"\bplease (provide|clarify|confirm|specify|tell me|share)\b"
    r"|\blet me know (which|what|where)\b",
    re.IGNORECASE,
)
_TO_THE_USER = lazy(r"\b(you|your|I|me|we)\b|^\W*(which|what|where|should)\b", re.IGNORECASE)
_OFFER = lazy(
    r"^\W*(would you like|do you want|want me|(shall|should) I also|does (that|this) help|if )"
    r"|\banything else\b",
    re.IGNORECASE,
)
_LEAVE_TO_START = lazy(r"\b(proceed|continue|go ahead)\b", re.IGNORECASE)
_APPROVAL = lazy(
    r"(?i)\W*(yes|yep|ok(ay)?|sure|perfect|great|approved|thanks|thank you"
    r"|(that|it|this)?\W?s? ?(is |looks |sounds )?(good|right|fine|great|correct))\b"
    r"(?!.*\b(but|except|however|instead|also|please)\b).{0,60}"
)
_SIGN_OFF = lazy(
    r"(?is)\W*(great|glad|good|perfect|excellent|wonderful|awesome|thanks|thank you|happy to"
    r"|you.re welcome|sounds good|all set|done|ok(ay)?|alright|understood|got it)\b.{0,200}"
)
_ONLY_A_PURPOSE = lazy(
    r"\W*(?:(?:to|for|because|since|as|so|first|now|here|before|which|and (?:then|will))\b\D*)?"
)


def closing_sentences(answer: str) -> list[str]:
    """The last line of prose and any list after it, less questions that it answers itself."""
    sentences = []
    for line in reversed(_CODE.sub("", answer[-20_000:]).strip().splitlines()):
        parts = _SENTENCE_END.split(line.strip(" *_"))
        sentences += [
            part for part in parts if part is parts[-1] or re.search(r"\b(you|I)\b|[Pp]lease", part)
        ]
        if line.strip() and not _LIST_ITEM.match(line):
            break
    return sentences


def waits_for_a_reply(sentence: str) -> bool:
    if _OFFER.search(sentence):
        return sentence.endswith("?") and bool(_LEAVE_TO_START.search(sentence))
    asks = sentence.endswith("?") and _TO_THE_USER.search(sentence)
    return bool(asks or _REQUEST.search(sentence))


def closing_question(answer: str) -> str:
    """What the answer ends by asking, unless that is only an offer."""
    for sentence in closing_sentences(answer):
        is_question = sentence.endswith(QUESTION_MARKS) and not _OFFER.search(sentence)
        if is_question or waits_for_a_reply(sentence):
            return sentence
    return ""


def is_approval(reply: str) -> bool:
    return bool(_APPROVAL.fullmatch(reply.strip()))


def is_sign_off(message: str) -> bool:
    return bool(_SIGN_OFF.fullmatch(message.strip()))


def questions_in(message: str) -> int:
    return len(_QUESTION_END.findall(_CODE.sub("", message)))


def unannounced(text: str, skills: Collection[str]) -> str:
    """Without the sentences in which the agent says that it uses a skill. One that also
    reports something, or that credits the skill, loses only the skill's name."""
    if not skills or "skill" not in text.lower():
        return text
    named = rf"(?:the )?\W{{0,2}}(?:{'|'.join(map(re.escape, skills))})\W{{0,2}} skill\b"
    verb = r"\b(?:us(?:e|ed|ing)|load(?:ed|ing)?|read(?:ing)?|invok\w+|follow\w*|check\w*)"
    said = rf"\b(?:I|I'm|I’m|I'll|I’ll|I will|I am|Let me)\b[^.\n]{{0,20}}{verb}|^Using"
    announcement = rf"(?im)({said}) {named}([^.:\n]{{0,80}})([.:]\s*)"
    credit = rf"(?i)\b(follow(?:s|ed|ing)|per|according to|based on|in line with) {named}"

    def blinded(found: re.Match[str]) -> str:
        start, rest, end = found.groups()
        is_whole = end[1:] or found.end() == len(text)
        is_done = re.search(r"(?i)ed$|\bI read$", start) and rest.strip()
        if is_whole and not is_done and _ONLY_A_PURPOSE.fullmatch(rest):
            return ""
        return f"{start} the usual method{rest}{end}"

    return re.sub(credit, r"\1 the usual method", re.sub(announcement, blinded, text)).strip()
