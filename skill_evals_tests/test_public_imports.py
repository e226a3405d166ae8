"""What users' programs and files name, and so what may not move."""

from importlib import import_module
from importlib.metadata import entry_points

import pytest

PUBLIC = {
    "skill_evals": "evaluate diagnose compare frames",
    "skill_evals.errors": "SetupError",
    "skill_evals.grading.base": "CheckType Evidence Finding JudgedCheck",
    "skill_evals.harnesses.base": (
        "Answer Box Harness Identity Job Login ProviderError Question Reader Target"
    ),
    "skill_evals.harnesses.programs": "Maker",
    "skill_evals.traces.events": (
        "Failed Finished Listing Model Refused SkillLoad Tokens ToolCall ToolResult Usage"
    ),
    "skill_evals.defs.definitions": "definitions",
    "skill_evals.defs.celery_launcher": "WatchfulCeleryRunLauncher",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_what_the_manual_imports_is_there(module):
    found = import_module(module)
    assert [name for name in PUBLIC[module].split() if not hasattr(found, name)] == []


@pytest.mark.parametrize(
    ("group", "name"),
    [
        ("console_scripts", "skill-evals"),
        ("console_scripts", "skill-evals-webserver"),
        ("skill_evals.harnesses", "builtin"),
        ("skill_evals.checks", "builtin"),
        ("pytest11", "skill_evals"),
    ],
)
def test_each_entry_point_loads(group, name):
    [entry] = entry_points(group=group, name=name)
    assert entry.load()
