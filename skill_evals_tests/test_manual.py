"""The README and docs/ against the product."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from skill_evals_tests.cli.typed import every_command, flags_of, resolve

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def links(page):
    found = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [unquote(link) for link in found if link and "://" not in link]


def anchors(page):
    found = tokens(page)
    titles = (found[n + 1].content for n, one in enumerate(found) if one.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def code(page):
    kept = (one.content for one in tokens(page) if one.type in ("fence", "code_inline"))
    return [line for text in kept for line in text.replace("\\\n", " ").splitlines()]


@each_page
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_the_commands_and_flags_that_a_page_names_exist(page):
    names = "|".join(name.split()[1] for name, _ in every_command() if " " in name)
    written = rf"(?:(?:^|\$ |&& |: |^ +)skill-evals (?=[a-z])|^(?=(?:{names}) --))([^#|&]*)"
    for line in code(page):
        for typed in re.findall(written, line):
            command, words = resolve(typed.split())
            flags = re.findall(r"(?<![\w-])--[a-z-]+", " ".join(words))
            assert set(flags) <= flags_of(command), line


def test_the_readme_leads_to_every_page_and_names_every_command():
    readme = PAGES[0]
    linked = {ROOT / link.partition("#")[0] for link in links(readme)}
    named = {line.removeprefix("skill-evals ").partition(" ")[0] for line in code(readme)}

    assert set(PAGES[1:]) - linked == set()
    assert {name.split()[1] for name, _ in every_command() if " " in name} - named == set()
