"""What the UI, the sensor and the nightly watch know of a project."""
