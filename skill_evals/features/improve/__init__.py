"""`improve`: a model rewrites the skill, and cases that it never saw say whether that helped."""
