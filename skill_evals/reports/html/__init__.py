"""The report: one HTML file that needs no network. Described in docs/report.md."""
