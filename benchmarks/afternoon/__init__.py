"""An author's afternoon on one skill, with each tool in turn. The method is in docs/speed.md."""
