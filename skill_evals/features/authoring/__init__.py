"""Writes a first set of evals, and turns transcripts into cases."""
