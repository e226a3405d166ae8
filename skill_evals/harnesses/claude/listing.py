"""Which skills the model was shown by name alone, because their list was over its budget."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from skill_evals.cases.frontmatter import parse_page
from skill_evals.harnesses.claude.login import is_on
from skill_evals.harnesses.lines import parse

# The list comes with the first prompt.
SEARCHED_BYTES = 4 << 20
# Measured on this version with default settings, where the budget is 1% of the context window.
MEASURED_VERSION = "2.1.358"
BUILT_IN_CHARACTERS = 6317
LONGEST_DESCRIPTION = 1536
FOUR_CHARACTERS_A_TOKEN = re.compile(r"claude-(3-|[a-z]+-4(-[0-6]\b|-\d{8}|$))")


def recorded_undescribed(home: Path, session: str) -> list[str] | None:
    """From Claude Code's transcript, which holds the list as it was sent. None until it does."""
    for transcript in filter(Path.is_file, home.glob(f".claude/projects/*/{session}.jsonl")):
        with suppress(OSError), transcript.open("rb") as file:
            for line in file.read(SEARCHED_BYTES).splitlines():
                match parse(line) if b'"skill_listing"' in line else None:
                    case {"attachment": {"content": str(content), "names": list(names)}}:
                        shown = set(content.splitlines())
                        return [name for name in names if f"- {name}" in shown]
    return None


def inferred_undescribed(
    names: Sequence[str], pages: Mapping[str, str], model: str, context_window: int
) -> Iterator[str]:
    """For output with no record of the list. Each description in turn is kept if it still fits."""
    budget = context_window * (4 if FOUR_CHARACTERS_A_TOKEN.search(model) else 3) // 100
    sizes = {name: _size(pages.get(name.rpartition(":")[2], "")) for name in names}
    offered = {name: size for name, size in sizes.items() if size}
    room = budget - BUILT_IN_CHARACTERS - sum(len(f"- {name}\n") for name in offered) + 1
    for name, size in offered.items():
        if size <= room:
            room -= size
        else:
            yield name


def _size(page: str) -> int:
    """What a description adds to its skill's line; 0 for a skill that the model is not offered."""
    fields = parse_page(page, Path("SKILL.md")).fields
    parts = [str(fields[key]).strip() for key in ("description", "when_to_use") if fields.get(key)]
    if not parts or is_on(fields.get("disable-model-invocation")):
        return 0
    return len(": ") + min(len(" - ".join(parts)), LONGEST_DESCRIPTION)
