"""What is built on the pipeline. Each has its own output."""
