"""`run --fix`: failed tasks are tried again with a hint. No attempt counts toward anything."""
