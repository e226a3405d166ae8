"""Immutable results by key."""
