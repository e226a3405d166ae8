"""YAML, with its values as they were typed."""

import re
from pathlib import Path
from typing import Any

import yaml

from skill_evals.documents.files import DocumentError, read_text
from skill_evals.documents.limits import MAX_DEPTH, MAX_VALUES, check_size, too_deep, too_many

_YAML_HINTS = {
    "mapping values": 'quote a value that holds ": ", and put a plain space after each key',
    "cannot start any token": "indent with spaces, not tabs; quote a value that starts with ` or @",
}
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, where: object, first_line: int = 1) -> Any:
    try:
        if not _is_plainly_small(text):
            _check_nesting(text, where)
        value = yaml.load(text, _Loader)
        check_size(value, where)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # the parser's look-ahead got there first
            raise too_deep(where) from error
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        cause = ", ".join(filter(None, (error.context, error.problem)))
        hint = next((hint for sign, hint in _YAML_HINTS.items() if sign in cause), "")
        raise DocumentError(where, f"line {line}: not valid YAML: {cause}", hint) from error
    except RecursionError as error:
        raise too_deep(where) from error
    except (yaml.YAMLError, ValueError, KeyError, IndexError, AttributeError) as error:
        raise DocumentError(where, f"not valid YAML: {error}") from error
    return value


class _Loader(_SafeLoader):  # type: ignore[misc]
    """Refuses a repeated key, and keeps dates, `no`, `12:30`, `007` and `3.10` as typed."""

    yaml_implicit_resolvers = {
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    yaml_constructors = {
        tag: construct
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
        if not str(tag).endswith((":binary", ":timestamp", ":set", ":omap", ":pairs"))
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f'the key "{key.value}" is given twice'
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]*",
    "float": r"-?(0|[1-9][0-9]*)\.([0-9]*[1-9]|0)",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), list("tTfF-0123456789")
    )


def _is_plainly_small(text: str) -> bool:
    """With no alias to expand, and too few of the marks that open a level to nest deeply."""
    has_alias = "&" in text and "*" in text
    return len(text) < MAX_VALUES and not has_alias and sum(map(text.count, "[{-:?")) < 1000


def _check_nesting(text: str, where: object) -> None:
    """Before anything is built, since the parser recurses and `<<` expands aliases."""
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, _Loader):
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = count - start
        if len(open_collections) > MAX_DEPTH:
            raise too_deep(where)
        if count > MAX_VALUES:
            raise too_many(where)
