"""The nightly watch: probe each target, rerun what has moved, and confirm what changed."""
