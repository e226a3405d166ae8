"""Takes credentials and this machine's paths out of text that will be committed."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from skill_evals.traces.trace import SECRET_MARK
from skill_evals.trials.secrets import Secrets

# Not `[secret:NAME]`: an agent that repeated that mark would be reported for a leak.
REMOVED = "[removed]"

_NAME = r"(?:passw(?:or)?d|passphrase|secret|token|credentials?|(?:api|access|private)[_ -]?key)"
_CREDENTIAL_NAME = re.compile(rf"(?i)(?:^|_)(?:{_NAME}|key|pass|pat)$")
_KEY_BLOCK = re.compile(
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(-----END [A-Z ]*-----|\Z)"
)
_IS = r"(?:_key)?\\*[\"']?(?: is | ?[:=] ?)"
# A value that starts as a variable or a placeholder does is none.
_VALUE = r"[^\s\"'`$<{(][^\s\"'`]*"
# In each, the group is the credential.
_BY_CONTEXT = [
    re.compile(pattern)
    for pattern in (
        rf"(?i){_NAME}{_IS}[\"'`]([^\"'`\n$<{{][^\"'`\n]{{3,}})[\"'`]",
        # In JSON that is itself in a JSON string.
        rf'(?i){_NAME}{_IS}\\+"([^"\\\n$<{{][^"\\\n]{{3,}})\\+"',
        # Unquoted, it takes a digit, or a line of a settings file, to tell it from prose and code.
        rf"(?i){_NAME}(?:{_IS}| )(?=[^\s(\[]{{0,200}}\d)(?=\S{{6}})({_VALUE})",
        rf"(?:PASSWORD|PASSWD|PASS|SECRET|TOKEN|KEY)(?:=|: )({_VALUE})",
        rf"(?im)^[\w .-]{{0,40}}{_NAME}(?:=|: )(?=\S{{7}})(?![\w.]+\(\S*\),?$)({_VALUE})[ \t]*$",
        r"(?i)\b(?:bearer|authorization: *(?:basic|token)) +([\w.~+/=-]{16,})",
        r"(?i)\bcookie: *(\w[\w.-]*=[^\n\"']+)",
        r"(?i)[?&](?:key|sig|(?:x-\w+-)?signature)=([\w%.~+/=-]{16,})",
        r"://[^\s:/@]*:([^\s/]+)@",
        r"\bcurl\b.{0,200}? (?:-u|--user) +[\"']?[^\s:]+:([^\s\"']+)",
        r"\b((?:sk|rk|hf|xapp|github_pat|npm)[_-](?=[\w-]{0,40}[A-Z\d])[\w-]{16,}|AIza[\w-]{30,})",
    )
]
_REST_OF_TOKEN = re.compile(r"[\w.+/=-]*(?<!\.)|")
# Base64 has slashes, and so has a path, so it takes more of it.
_LONG_WORDS = [re.compile(r"[A-Za-z0-9+_-]{24,}={0,2}"), re.compile(r"[A-Za-z0-9+/]{40,}={0,2}")]
_HOME = re.compile(r"(?<![\w/.~-])(?:/home/|/Users/|[A-Z]:\\Users\\)[\w.-]+")


class Scrubber:
    """`removed` counts the credentials taken out so far."""

    def __init__(self, declared: Iterable[str]) -> None:
        names = {*declared, *filter(_CREDENTIAL_NAME.search, os.environ)}
        self._known = Secrets({name: os.environ.get(name, "") for name in names})
        self.removed = 0

    def clean(self, text: str, folder: str) -> str:
        """Paths in `folder` become relative, and a home folder becomes `~`."""
        redacted = self._known.redact(text.encode(errors="replace"))
        content, known = SECRET_MARK.subn(REMOVED.encode(), redacted)
        text, blocks = _KEY_BLOCK.subn(REMOVED, content.decode(errors="replace"))
        text = _without_places(text, folder)
        kept, position = [], 0
        for start, end in sorted(_credential_spans(text)):
            if start >= position and not text.startswith(REMOVED, start):
                kept += [text[position:start], REMOVED]
                position = end
            elif start < position:
                position = max(position, end)
        self.removed += known + blocks + len(kept) // 2
        return "".join(kept) + text[position:]


def _without_places(text: str, folder: str) -> str:
    if folder := folder.rstrip("/\\"):
        place = rf"(?<![\w/.~-]){re.escape(folder)}"
        text = re.sub(rf"{place}[/\\](?=[\w.])", "", text)
        text = re.sub(rf"{place}(?![\w-]|\.\w)", ".", text)
    own = re.escape(str(Path.home()))
    return _HOME.sub(
        "~", re.sub(rf"(?<![\w/.~-]){own}(?![\w-])", "~", text) if len(own) > 1 else text
    )


def _credential_spans(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _BY_CONTEXT:
        yield from (found.span(1) for found in pattern.finditer(text))
    for word in re.finditer(r"[^\s\"'`<>(),;]{16,}", text):
        for pattern in _vendor_patterns():
            if found := pattern.search(word[0][:2000]):
                # A vendor's pattern may match only the start of its token.
                rest = _REST_OF_TOKEN.match(text, word.start() + found.end())
                yield word.start() + found.start(), rest.end() if rest else word.end()
    for pattern in _LONG_WORDS:
        yield from (word.span() for word in pattern.finditer(text) if _looks_random(word[0]))


def _looks_random(word: str) -> bool:
    """A name is mostly made of words. Hashes and UUIDs have one letter case."""
    is_mixed = all(re.search(kind, word) for kind in ("[a-z]", "[A-Z]", r"\d"))
    in_words = sum(
        map(len, re.findall(r"[A-Z]?[a-z]{3,}|[0-9a-f]{7,}|\d+(?![A-Za-z])|[/_-]", word))
    )
    return is_mixed and in_words < 0.7 * len(word)


@cache
def _vendor_patterns() -> list[re.Pattern[str]]:
    """Only the patterns are used: the library's own scan can call a vendor to verify a token."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors: Iterable[type] = get_mapping_from_secret_type_to_class().values()
    unwanted = ("IPPublicDetector", "BasicAuthDetector")
    return [
        pattern
        for detector in detectors
        if detector.__name__ not in unwanted
        for pattern in getattr(detector, "denylist", ())
    ]
