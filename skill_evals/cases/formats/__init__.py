"""One reader for each format of eval file."""
