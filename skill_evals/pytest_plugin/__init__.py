"""The pytest plugin. Every pytest run loads this module, so it imports nothing else of ours
until `--skill-evals` asks for it."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from skill_evals.pytest_plugin.agent import SkillAgent

ASKED = "skill_evals_asked"


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "Collect the evals of skills and let the skill_agent fixture run. Spends money."
    parser.addini("skill_evals", about, type="bool", default=False)
    group = parser.getgroup("skill-evals")
    group.addoption("--skill-evals", action="store_true", help=about)
    for name, metavar in (
        ("target", "T[,T...]"),
        ("baseline", "previous|GIT_REF|./PATH"),
        ("runs", "N"),
        ("max-cost", "USD"),
        ("max-trials", "N"),
    ):
        group.addoption(
            f"--skill-evals-{name}", metavar=metavar, help=f"As `skill-evals run --{name}`."
        )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("skill_evals") or config.getini("skill_evals"):
        from skill_evals.pytest_plugin.collection import Hooks

        config.pluginmanager.register(Hooks(config), ASKED)


@pytest.fixture
def skill_agent(request: pytest.FixtureRequest) -> "SkillAgent":
    """Runs prompts on a real agent, with or without a skill. Needs --skill-evals."""
    hooks = request.config.pluginmanager.get_plugin(ASKED)
    if hooks is None:
        pytest.skip("it starts an agent, which costs money: pass --skill-evals")
    from skill_evals.pytest_plugin.agent import SkillAgent

    return SkillAgent(hooks.account, request.path, request.getfixturevalue("tmp_path_factory"))
