from pathlib import Path

import pytest

from skill_evals.cases.model import Skill
from skill_evals.planning.planner import Wording, read_invocation

SKILL = Skill("code-tour", Path("code-tour"), "", {}, "", ())


@pytest.mark.parametrize(
    ("prompt", "plain", "arguments"),
    [
        ("/code-tour src/a.py", "code tour src/a.py", "src/a.py"),
        ("$code-tour", "code tour", ""),
        ("/kit:code-tour now", "code tour now", "now"),
        ("Use $code-tour on this.", "Use code tour on this.", "Use code tour on this."),
        ("Run /code-tour.", "Run code tour.", "Run code tour."),
    ],
)
def test_an_invocation_becomes_plain_words(prompt, plain, arguments):
    assert read_invocation(prompt, SKILL) == Wording(plain, arguments)


@pytest.mark.parametrize(
    "prompt", ["GET /code-tour is slow", "/code-tour/a.py fails", "$code-tours", "/code-tour.py"]
)
def test_a_path_or_another_name_is_no_invocation(prompt):
    assert read_invocation(prompt, SKILL) == Wording(prompt, None)
