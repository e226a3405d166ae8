"""Looking into stored trials: diagnosis, summaries, feedback and the judge's accuracy."""
