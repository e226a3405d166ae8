"""`ablate`: which parts of a skill raise its score. The method is in docs/improve.md."""
