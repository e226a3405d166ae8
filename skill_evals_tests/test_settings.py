import re
from pathlib import Path

from skill_evals.settings import Settings

REPOSITORY = Path(__file__).parents[1]


def test_every_setting_is_documented():
    page = (REPOSITORY / "docs/configuration.md").read_text(encoding="utf-8")
    assert re.findall(r"(?m)^\| `(\w+)` \|", page) == list(Settings.__struct_fields__)


def test_a_misspelt_key_is_named_with_the_right_one(author):
    author.configure(max_cots=3)
    result = author.cli("plan")
    assert result.exit_code == 2
    assert "skill-evals.yaml" in result.stderr and "max_cost" in result.stderr
