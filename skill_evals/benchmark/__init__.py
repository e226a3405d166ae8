"""Statistics, verdicts and the DuckDB tables."""
