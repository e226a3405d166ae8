from pathlib import Path

import pytest

from skill_evals.store.store import Store
from skill_evals_tests.browser import browser as browser

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


class Reader:
    """Someone with the report open. `trouble` has all that a quiet page never does."""

    def __init__(self, author, context):
        self.author, self.page, self.trouble = author, context.new_page(), []
        self.store = Store(author.root / ".skill-evals")
        self.page.on("console", lambda message: self.trouble.append(message.text))
        self.page.on("pageerror", lambda error: self.trouble.append(str(error)))
        self.page.on("dialog", lambda dialog: (self.trouble.append(dialog.type), dialog.dismiss()))
        self.page.on("request", self._requested)

    def open(self, *arguments):
        self.address = Path(self.author.cli("report", *arguments).stdout.strip()).as_uri()
        self.page.goto("about:blank")
        self.page.goto(self.address)
        return self.page

    def click(self, link):
        link.click()
        self.page.locator("dialog[open]").wait_for()
        return self.page.locator(".trial").all()

    def widths(self):
        """Lays the page out for a laptop, and then for a phone. It must fit both."""
        for size in (LAPTOP, PHONE):
            self.page.set_viewport_size(size)
            yield size
            assert not self.scrolls_sideways()

    def first_trials(self):
        return self.click(self.page.locator(".cell a").first)

    def saved(self):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name="Save feedback.json").last.click()
        return download.value.path()

    def scrolls_sideways(self):
        boxes = "[...document.querySelectorAll('html, .evaluation, #viewer-body')]"
        return self.page.evaluate(f"{boxes}.some(box => box.scrollWidth > box.clientWidth)")

    def _requested(self, request):
        if not request.url.startswith((self.address, "data:", "blob:")):
            self.trouble.append(request.url)


@pytest.fixture
def reader(browser, author):
    with browser.new_context(offline=True) as context:
        reader = Reader(author, context)
        yield reader
        assert reader.trouble == []
