from pathlib import Path

import pytest

from skill_evals.features.ablate.parts import Outline
from skill_evals.features.variants import edits_of

HEAD = "---\nname: a\ndescription: b\nlicense: See LICENSE.txt\n---\n"
CORPUS = Path(__file__).parents[4] / "shared" / "corpus"
PAGE = """\
Preamble.

Title
=====

## Steps

Intro.

```sh
# not a heading
```

> # nor this

### First

One, as [the law][law] says.

### Second

Two.

Notes
-----

Last.

[law]: https://example.com
"""
FILES = {"references/a.md": b"A", "references/b c.md": b"B"}


def outline(body, files=None):
    return Outline({"SKILL.md": (HEAD + body).encode(), **(files or {})})


def without(body, *names, files=None):
    found = outline(body, files)
    cut = [number for number, part in enumerate(found.parts) if part.name in names]
    return found.without(cut)["SKILL.md"].removeprefix(HEAD)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_sections_are_found_as_markdown_has_them(saved):
    parts = Outline({"SKILL.md": saved(HEAD + PAGE).encode()}).parts

    assert [(part.name, part.line) for part in parts] == [
        ("(before the first heading)", 6),
        ("Steps", 11),
        ("First", 21),
        ("Second", 25),
        ("Notes", 29),
    ]


def test_a_heading_stays_while_anything_under_it_does():
    assert "## Steps\n\n### Second\n" in without(PAGE, "Steps", "First")
    assert "## Steps" not in without(PAGE, "Steps", "First", "Second")
    assert without(PAGE, "Steps", "First", "Second", "Notes") == "Preamble.\n"


def test_a_link_that_stays_keeps_its_definition():
    assert without(PAGE, "Notes").endswith("Two.\n\n\n[law]: https://example.com\n")
    assert "[law]" not in without(PAGE, "Notes", "First")


def test_the_text_that_stands_in_for_a_description_is_no_part():
    found = Outline({"SKILL.md": b"Greets people.\n\n## How\n\nKindly.\n"})

    assert [part.name for part in found.parts] == ["How"]


def test_only_files_that_are_there_to_be_read_are_parts():
    files = {
        "references/a.md": b"A",
        "forms.md": b"F",
        "references/rates.json": b"{}",
        "references/LICENSE.txt": b"MIT",
        "scripts/run.py": b"open('references/rates.json')",
        "README.md": b"For people",
    }
    parts = outline("See forms.md, and run scripts/run.py.\n", files).parts

    assert [p.name for p in parts if p.kind == "reference"] == ["references/a.md", "forms.md"]


@pytest.mark.parametrize(
    ("written", "left"),
    [
        ("Be kind. See [a](references/a.md#top). Be brief.\n", "Be kind. Be brief.\n"),
        ("Be kind. For more, e.g. X, read\n`./references/a.md`.\n", "Be kind.\n"),
        ("One.\n\nRead ${CLAUDE_SKILL_DIR}/references/a.md first.\n\nTwo.\n", "One.\n\nTwo.\n"),
        ("- one\n- references/a.md: all\n  about it\n- two\n", "- one\n- two\n"),
        ("1. See references/a.md. Then act.\n", "1. Then act.\n"),
        ("|a|\n|-|\n|references/a.md|\n|b|\n", "|a|\n|-|\n|b|\n"),
        ("See references/a.md and [b](references/b%20c.md).\n", "See [b](references/b%20c.md).\n"),
        ("Go. See [this][A].\n\n[a]: references/a.md\n", "Go.\n"),
        ("See https://example.com/references/a.md.\n", None),
        ("See other/references/a.md or references/a.md.bak.\n", None),
        ("```\ncat references/a.md\n```\n", None),
    ],
)
def test_a_file_goes_with_the_sentences_that_point_to_it(written, left):
    assert without(written, "references/a.md", files=FILES) == (left or written)


def test_other_references_lose_their_pointers_too():
    found = outline(
        "Read references/a.md.\n", FILES | {"references/b c.md": b"B. See [a](a.md).\n"}
    )

    changes = found.without([1])

    assert (changes["references/a.md"], changes["references/b c.md"]) == (None, "B.\n")


@pytest.mark.skipif(not CORPUS.is_dir(), reason="needs ../shared/corpus")
def test_published_skills_lose_just_the_section_that_is_cut():
    for page in CORPUS.rglob("SKILL.md"):
        files = {"SKILL.md": page.read_bytes()}
        found = Outline(files)
        names = [part.name for part in found.parts]
        middle = len(names) // 2
        [edit] = edits_of(files, found.without([middle]))

        assert edits_of(files, found.without([])) == ()
        left = [part.name for part in Outline({"SKILL.md": edit.after}).parts]
        assert left == names[:middle] + names[middle + 1 :], page
