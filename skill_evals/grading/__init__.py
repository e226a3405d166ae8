"""Deterministic checks and the judge."""
