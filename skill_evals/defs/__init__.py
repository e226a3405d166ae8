"""Dagster assets, checks and resources."""
