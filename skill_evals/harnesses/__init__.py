"""One module or package per agent: how to start it and how to read its output."""
