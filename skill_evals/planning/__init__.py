"""From a suite to a plan with a key for every trial, and which trials are missing and why."""
