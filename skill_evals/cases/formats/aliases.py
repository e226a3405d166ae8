"""The names that the evals.json family gives to each thing, and the inputs that a case lists."""

import json
import re
from collections.abc import Iterable
from typing import Any

from skill_evals.cases.written import Fixture
from skill_evals.errors import InputError
from skill_evals.patterns import lazy

_SHELL_VARIABLES = {"HOME", "PATH", "PWD", "TMPDIR", "USER", "RANDOM", "SHELL"}


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


CASE_LISTS = _words("evals cases test_cases tests scenarios queries prompts evaluations eval_cases")
POSITIVE_LIST = lazy(r"(should|must)_(trigger|activate|fire|load)\w*|positives?(_\w+)?")
NEGATIVE_LIST = lazy(
    r"(should|must)(_not|nt)_(trigger|activate|fire|load)\w*|negatives?(_\w+)?"
    r"|near_(miss(es)?|neighbou?rs?)(_\w+)?|hard_negatives?|(no|non|not|anti)_trigger\w*"
)
# What a script matches prompts against, whatever else the key says.
WORD_LIST = lazy(
    r"\w+_(patterns?|(key|stop)?words?|terms?|concepts?|tokens?|markers?|signals?|cues?|hints?"
    r"|regex(es)?|tags|vocabulary|indicators?)"
)

ID = _words("id eval_id case_id test_id name eval_name title")
PROMPT = _words(
    "prompt query question user_prompt user_query user_message user_input user_request "
    "task input instruction request message utterance"
)
PROMPT_FILE = _words("prompt_file prompt_path")
TURNS = _words("turns messages conversation")
FOLLOW_UPS = _words("follow_ups followups follow_up user_replies")
SKILL = _words("skill_name skill skills target_skill skill_path")
SHOULD_TRIGGER = _words(
    "should_trigger should_activate should_invoke should_fire should_load should_use_skill "
    "expected_trigger expect_trigger expected_activation trigger triggers"
)
SHOULD_NOT_TRIGGER = _words("should_not_trigger should_not_activate")
EXPECTED_OUTPUT = _words(
    "expected_output ground_truth expected expected_outcome expected_result expected_answer "
    "expected_response reference_answer ideal answer"
)
FILES = _words("files input_files fixtures fixture_files context_files attachments")
FIXTURE = _words("fixture fixture_dir fixture_path")
TIMEOUT = _words("timeout_seconds timeout_sec timeout")
INVOKE = _words("force_skill_invocation invoke_skill")
TAGS = _words("tags category")

# Keys that hold checks, and how an item reads as a statement for the judge. The first match wins.
CHECK_LISTS = {
    r"(\w+_)?(assertions?|expectations?|checks|criteria|rubric|checklist)|asserts?|judge|graders"
    r"|validators|validations?|verifications?"
    r"|expect(s|ed)|expected_(behaviou?rs?|chat_output|repo_state|outcomes|steps)": "{}",
    r"must|should|must_do|should_do|required_behaviou?rs?": "The agent does this: {}",
    r"(must|should)_not_(include|contain|mention|say)": "The result does not {verb} this: {}",
    r"(must|should)_(include|contain|mention|cover|have)": "The result does {verb} this: {}",
    r"(must|should)_not(_\w+)?|(forbidden|anti|unexpected|disallowed|prohibited)(_\w+)?"
    r"|not_expected|expected_(not|no|absent)(_\w+)?"
    r"|fail_if|failure_(modes|signals)": "The agent avoids this: {}",
    r"expected_(patterns|keywords|contains|strings|terms|output_contains)": (
        "The answer, or a file that the agent wrote, contains or matches this: {}"
    ),
    r"expected_script": "The agent ran or wrote the script {}",
    r"(expected|required)_\w+": "The result or the agent's work shows this ({noun}): {}",
}
NEGATIVE_CHECK_LIST = lazy(r"(negative|forbidden|anti|fail|failure|not)_\w+")
# Keys that list skills, whose loading no judge sees, and keys that only sort cases into classes.
SKILL_LIST = lazy(r"\w+_(skills?|trigger|activate|route_to)")
CLASS = lazy(
    r"expected_(\w+_)?(mode|scope|route|routing|lane|category|class|classification|type|kind|label"
    r"|intent|tier|level|workflow|stage|phase|primary|domain|topic)"
)
REFERENCES = _words("expected_references expected_reference_files")

# Notes for people, which change nothing about a trial.
NOTES = lazy(
    r"_.*|\$.*|(\w+_)?(description|notes?|comments?|remarks?|reason|rationale|why|purpose|version|type|kind)"
    r"|trap|split|case_set|rule|source|difficulty|priority|confidence|lang(uage)?|metadata|label"
    r"|summary|family|area|failure_mode|acceptable_skills|stage_files|side_effect_level"
)
# Keys that show a row to be the result of a run, and not a case.
RESULT_KEYS = frozenset(_words("pass passed trigger_rate pass_rate actual actual_output"))

_TRUTH = {
    **dict.fromkeys(_words("true yes y t 1 1.0 on trigger positive should_trigger"), True),
    **dict.fromkeys(
        _words("false no n f 0 0.0 off no_trigger not_trigger negative should_not_trigger"), False
    ),
}


def snake(key: object) -> str:
    """`shouldTrigger`, `Should Trigger` and `should-trigger` are all `should_trigger`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key).strip())
    return re.sub(r"[\s_-]+", "_", spaced).lower()


def is_truth(value: object) -> bool:
    return snake(value) in _TRUTH


def truth(value: object, key: str) -> bool:
    if not is_truth(value):
        raise InputError(f'{key} is "{value}"', "write true or false")
    return _TRUTH[snake(value)]


def is_blank(value: object) -> bool:
    return value is None or value in ([], {}) or (isinstance(value, str) and not value.strip())


def as_list(value: object) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if not is_blank(item)]


class Fields:
    """A mapping that is read by alias, and remembers what nobody has read."""

    def __init__(self, written: dict[Any, Any]) -> None:
        self.all = {snake(key): value for key, value in written.items()}
        self.left = {key: value for key, value in self.all.items() if not is_blank(value)}

    def take(self, names: Iterable[str], shape: type | tuple[type, ...] = object) -> Any:
        for name in names:
            if name in self.left and isinstance(self.left[name], shape):
                return self.left.pop(name)
        return None

    def take_all(self, names: Iterable[str]) -> list[Any]:
        return [item for name in names for item in as_list(self.take([name]))]


def read(
    fields: Fields, errors: list[InputError]
) -> tuple[tuple[Fixture, ...], tuple[str, ...], dict[str, str]]:
    fixtures = [Fixture(name, target=".")] if (name := fields.take(FIXTURE, str)) else []
    written = fields.take_all(FILES)
    steps = fields.take(("setup", "setup_commands"), (list, dict)) or []
    env = variables(fields.take(("env",), dict) or {})
    if isinstance(steps, dict):
        setup = Fields(steps)
        written += setup.take_all(("files",))
        steps = setup.take_all(("commands",))
        fields.left |= {f"setup.{key}": value for key, value in setup.left.items()}
    for entry in written:
        fixtures += _fixtures(entry)
    commands = tuple(map(_command, as_list(steps)))
    script = "\n".join(commands)
    for variable in dict.fromkeys(re.findall(r"\$\{?([A-Z][A-Z_]+)\b", script)):
        if variable not in {*env, *_SHELL_VARIABLES} and f"{variable}=" not in script:
            errors.append(
                InputError(f"its setup needs ${variable}, which is not set", 'give it under "env"')
            )
    return tuple(fixtures), commands, env


def variables(written: dict[str, object]) -> dict[str, str]:
    for name in written:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", str(name)):
            raise InputError(f'env: "{name}" is not the name of a variable')
    return {
        str(name): value if isinstance(value, str) else json.dumps(value)
        for name, value in written.items()
        if value is not None
    }


def _fixtures(entry: object) -> list[Fixture]:
    if isinstance(entry, str):
        return [Fixture(entry.strip())]
    if isinstance(entry, dict):
        fields = Fields(entry)
        source = fields.take(("source", "src", "from"), str)
        path = fields.take(("dest", "destination", "target", "to"), str)
        named = fields.take(("path", "file", "filename", "name"), str)
        content = fields.all.get("content", fields.all.get("contents"))
        if content is not None and (path or named):
            text = content if isinstance(content, str) else json.dumps(content, indent=2)
            return [Fixture(target=path or named, content=text)]
        if source or named:
            return [Fixture(source or named, target=path or (named if source else None))]
        if all(isinstance(text, str) for text in entry.values()):
            return [Fixture(target=str(name), content=text) for name, text in entry.items()]
    raise InputError(
        f"{json.dumps(entry)[:80]} is not a file", 'give a path, or "path" and "content"'
    )


def _command(step: object) -> str:
    command = Fields(step).take(("command", "cmd", "run"), str) if isinstance(step, dict) else step
    if not isinstance(command, str):
        raise InputError(f"the setup step {json.dumps(step)[:80]} is not a command")
    return command
