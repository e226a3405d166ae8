"""Trial keys, and which trials are missing and why."""
