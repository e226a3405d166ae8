"""The built-in check types."""
