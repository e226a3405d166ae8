"""An author's afternoon on one skill, with each tool in turn. The figures are in docs/evidence.md.

The agent loads the skill if it has it, writes one file and ends. Each edit changes a score, and the
benchmark stops unless a contender reports the right score for every trial after every step.
Neither peer notices that nothing has changed, but an author who knows it need not rerun, so the
totals are given both ways. Contenders take turns, and times are the median of the rounds.
"""
