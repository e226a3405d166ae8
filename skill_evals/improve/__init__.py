"""Experiments on a skill: cutting it, rewriting it, and retrying its failed tasks."""
