"""The JSON Schema of EVAL.yaml. Running this module prints it."""

import json
from typing import Any

import msgspec

from skill_evals.cases.formats.eval_yaml import CheckOptions, Defaults, EvalCase
from skill_evals.grading.base import CheckType
from skill_evals.grading.registry import check_types
from skill_evals.grading.running import Running


def eval_schema() -> dict[str, Any]:
    kinds = dict(sorted(check_types().items()))
    records = [EvalCase, Defaults, CheckOptions, *kinds.values()]
    (case, defaults, *_), definitions = msgspec.json.schema_components(records)
    for kind in (kind for kind in kinds.values() if issubclass(kind, Running)):
        for filled_in in set(Running.__struct_fields__) - {"may_edit"}:
            del definitions[kind.__name__]["properties"][filled_in]
    options = definitions.pop("CheckOptions")["properties"]
    shapes = {name: _shape(kind, definitions[kind.__name__]) for name, kind in kinds.items()}
    bare = [name for name, kind in kinds.items() if not definitions[kind.__name__]["required"]]
    definitions["Check"] = {
        "anyOf": [
            {"enum": bare},
            {
                "type": "object",
                "properties": shapes | options,
                "additionalProperties": False,
                "oneOf": [{"required": [name]} for name in kinds],
            },
        ]
    }
    for record in ("EvalCase", "Defaults"):
        definitions[record]["properties"]["checks"]["items"] = {"$ref": "#/$defs/Check"}
    cases = {"type": "array", "items": case}
    whole = {
        "type": "object",
        "properties": {"cases": cases, "defaults": defaults, "skill": {"type": "string"}},
        "required": ["cases"],
        "additionalProperties": False,
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "EVAL.yaml",
        "anyOf": [whole, cases],
        "$defs": definitions,
    }


def _shape(kind: type[CheckType], definition: dict[str, Any]) -> dict[str, Any]:
    """Its parameters, the one value of its short form, or nothing."""
    forms: list[dict[str, Any]] = [{"$ref": f"#/$defs/{kind.__name__}"}]
    if kind.short_form:
        forms.append(definition["properties"][kind.short_form])
    if not definition["required"]:
        forms.append({"enum": [None, True]})
    return {"anyOf": forms}


if __name__ == "__main__":
    print(json.dumps(eval_schema(), indent=1))
