"""Adds up Claude Code's token counts, which it repeats and revises."""

from msgspec.structs import astuple

from skill_evals.harnesses.claude.output import Counts, ModelUsage, Result
from skill_evals.traces.events import Tokens, Usage


class Tally:
    def __init__(self) -> None:
        self._settled = Tokens(0, 0)
        self._replies: dict[str, Tokens] = {}

    def count(self, reply: str, counts: Counts) -> Usage:
        """A reply's counts come again with each of its blocks, and only ever grow."""
        before = astuple(self._replies.get(reply, Tokens(0, 0)))
        self._replies[reply] = Tokens(*map(max, before, astuple(_reply_tokens(counts))))
        tokens = sum(self._replies.values(), self._settled)
        return Usage(tokens if tokens.total else None)

    def settle(self, result: Result) -> Usage:
        """A result's counts take in sub-agents and earlier prompts."""
        models = result.model_usage.values()
        self._replies.clear()
        if models:
            self._settled = sum(map(_tokens, models), Tokens(0, 0))
        elif result.usage:  # of this prompt's main agent alone
            self._settled += _reply_tokens(result.usage)
        if not self._settled.total:
            return Usage(None)
        # Claude Code makes up a price for a model that it does not know.
        priced = all(model.cost_basis != "unknown" for model in models)
        return Usage(self._settled, result.total_cost_usd if priced else None)


def _reply_tokens(counts: Counts) -> Tokens:
    cached = (counts.cache_read_input_tokens or 0, counts.cache_creation_input_tokens or 0)
    return Tokens(counts.input_tokens or 0, counts.output_tokens or 0, *cached)


def _tokens(used: ModelUsage) -> Tokens:
    cached = (used.cache_read_input_tokens, used.cache_creation_input_tokens)
    return Tokens(used.input_tokens, used.output_tokens, *cached)
