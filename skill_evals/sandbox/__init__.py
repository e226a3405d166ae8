"""Confines agents and checks: bubblewrap, Docker, or a harness's own sandbox."""
