"""Reads `[schema, document]` as JSON, and prints the first errors as a JSON list."""

import json
import sys
from itertools import islice

from jsonschema import Draft202012Validator, validators
from referencing import Registry


def main() -> None:
    schema, document = json.load(sys.stdin.buffer)
    # With a registry of its own, the validator fetches nothing.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    errors = islice(validator.iter_errors(document), 100)
    # A message opens with the value, which may be long, and ends with the cause.
    print(json.dumps([f"{error.json_path}: {error.message[-90:]}" for error in errors]))


if __name__ == "__main__":
    main()
