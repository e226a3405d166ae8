"""The judge pays for a record once. Token counts are simulated, by the scripted model."""

import json
import shutil

import pytest

from skill_evals_tests.author import TASK
from skill_evals_tests.scripted import Reply, Say
from skill_evals_tests.scripted.request import texts

FIVE = [{"judge": f"It names deck {number}"} for number in range(5)]
RUBRIC = {"rubric": {"text": "A good log", "items": ["Is short"]}}


@pytest.fixture(autouse=True)
def long_records(author):
    def script(request):
        if not request.schema:
            log = " ".join(f"Entry {n}: all is well on deck." for n in range(500))
            return Say(f"{len(author.model.requests)} {log}")
        if "passed" in request.schema["properties"]:
            return Reply({"evidence": "the log", "passed": True})
        return Reply({"checks": [], "score": 80, "overall_pass": True})

    author.model.script, author.model.counts_tokens = script, True


def judged(author, checks, *arguments):
    author.skill([TASK | {"checks": checks}])
    ran = author.run(*arguments)
    assert not author.model.rejected
    return [request for request in ran.requests if request.schema]


def marks(question):
    return json.dumps(question.body).count('"cache_control"')


@pytest.mark.parametrize(
    "judge", ["api", pytest.param("claude:haiku", marks=pytest.mark.needs("bwrap"))]
)
def test_five_checks_pay_for_each_record_once(author, judge):
    asked = judged(author, FIVE, "--judge", judge)

    assert list(map(marks, asked)) == [1] * 10
    assert sum(bool(question.written_tokens) for question in asked) == 2
    # A write costs a quarter more than plain input, and a read a tenth of it.
    paid = sum(q.full_price_tokens + q.written_tokens * 1.25 + q.cached_tokens / 10 for q in asked)
    unread = sum(question.prompt_tokens - question.cached_tokens for question in asked)
    whole = sum(question.prompt_tokens for question in asked)
    assert unread < whole / 3
    assert paid < whole * 0.4


def test_the_mark_changes_no_word_and_no_stored_answer(author):
    [alone, _] = judged(author, FIVE[:1], "--jobs", 1)
    shutil.rmtree(author.root / ".skill-evals/store/answers")
    shutil.rmtree(author.root / ".skill-evals/store/grades")
    marked = judged(author, FIVE, "--jobs", 1)[0]
    words = ["".join(texts(one.body["messages"][0]["content"])) for one in (alone, marked)]
    assert (marks(alone), marks(marked), words[0]) == (0, 1, words[1])

    shutil.rmtree(author.root / ".skill-evals/store/grades")
    added = judged(author, [{"judge": "It is calm"}, *FIVE])
    assert list(map(marks, added)) == [0, 0]


def test_a_record_is_not_marked_for_questions_that_cannot_share_it(author):
    assert list(map(marks, judged(author, [FIVE[0], RUBRIC]))) == [0] * 4


@pytest.mark.needs("bwrap")
def test_claude_code_writes_no_cache_for_one_check_or_where_caching_is_off(author, monkeypatch):
    assert list(map(marks, judged(author, FIVE[:1], "--judge", "claude:haiku"))) == [0] * 2
    monkeypatch.setenv("DISABLE_PROMPT_CACHING", "1")
    assert list(map(marks, judged(author, FIVE[1:3], "--judge", "claude:haiku"))) == [0] * 4


@pytest.mark.needs("bwrap")
def test_codex_sends_the_same_words_up_to_the_end_of_the_record(author):
    def prefix(question):
        said = [text for item in question.body["input"] for text in texts(item.get("content"))]
        return "".join(said).rpartition("</record>")[0]

    first, second, *_ = judged(author, FIVE[:2], "--judge", "codex", "--jobs", 1)
    assert "Entry 499" in prefix(first)
    assert prefix(first) == prefix(second)
