"""What Tab offers as a flag's value. Click completes commands, flags and paths by itself."""

from collections.abc import Iterable

import click


def targets(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from skill_evals.harnesses.registry import harness_name, harness_types

    earlier, comma, last = typed.rpartition(",")
    if "+" in last and (kind := harness_types().get(harness_name(last))):
        return _starting(typed, (f"{typed.rpartition('+')[0]}+{one}" for one in kind.efforts))
    return _starting(typed, (f"{earlier}{comma}{name}" for name in harness_types()))


def examples(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from skill_evals.features.authoring.examples import known_examples

    return _starting(typed, known_examples())


def _starting(typed: str, values: Iterable[str]) -> list[str]:
    return sorted(value for value in values if value.startswith(typed))
