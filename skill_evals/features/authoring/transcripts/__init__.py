"""One reader for each kind of saved conversation."""
