"""Which parts of a skill earn their tokens. The method is in docs/improve.md."""
