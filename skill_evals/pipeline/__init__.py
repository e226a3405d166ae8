"""The stages that the Dagster assets call."""
