"""Running agents: workspace, sandbox, process and pool."""
