"""Runs one trial, from an empty workspace to a stored record."""
