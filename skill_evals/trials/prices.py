"""What tokens cost: the user's price, else the harness's figure, else a price library's."""

import math
import re
from collections.abc import Mapping
from functools import cache

from msgspec.structs import astuple, replace

from skill_evals.harnesses.base import Target
from skill_evals.settings import Price
from skill_evals.traces.events import Tokens
from skill_evals.traces.trace import Summary


def known_cost(model: str | None, tokens: Tokens | None, reported: float | None) -> float | None:
    if reported is not None or model is None or tokens is None:
        return reported
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.total - tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
    )
    try:
        return float(calc_price(usage, model).total_price)
    except LookupError:
        return None


def trial_cost(model: str | None, summary: Summary) -> float | None:
    """Each request is priced alone, since a long one is charged at a higher rate."""
    usage, requests = summary.usage, summary.requests
    corrected = any(min(astuple(request)) < 0 for request in requests)
    if usage.cost is not None or usage.tokens is None or corrected:
        return known_cost(model, usage.tokens, usage.cost)
    costs = [known_cost(model, request, None) for request in requests]
    return None if None in costs else math.fsum(filter(None, costs))


def likely_cost(
    prices: Mapping[str, Price], target: Target, model: str | None, tokens: Tokens
) -> float | None:
    """Of tokens that many requests will share, so not at the higher rate of a long one."""
    own = with_own_prices(prices, target, model, tokens, None)
    if own is not None or (each := _price_of_a_token(model)) is None:
        return own
    return math.fsum(count * price for count, price in zip(astuple(tokens), each, strict=True))


@cache
def _price_of_a_token(model: str | None) -> list[float] | None:
    """For each part of `Tokens`."""
    few = 10_000
    parts = (Tokens(few, 0), Tokens(0, few), Tokens(0, 0, few), Tokens(0, 0, 0, few))
    costs = [known_cost(model, part, None) for part in parts]
    return None if None in costs else [(cost or 0) / few for cost in costs]


def with_own_prices(
    prices: Mapping[str, Price],
    target: Target,
    model: str | None,
    tokens: Tokens | None,
    cost: float | None,
) -> float | None:
    """Applied whenever a result is read, so that correcting a price reruns nothing."""
    undated = re.sub(r"-\d{4}-\d\d-\d\d$", "", model or "")
    names = (model, undated, str(target), str(replace(target, effort=None)), target.model)
    price = next((prices[name] for name in names if name and name in prices), None)
    if price is None or tokens is None:
        return cost
    read, write = (price.input if p is None else p for p in (price.cache_read, price.cache_write))
    fresh = tokens.input * price.input + tokens.output * price.output
    return (fresh + tokens.cache_read * read + tokens.cache_write * write) / 1e6
