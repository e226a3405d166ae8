"""Earlier versions of a skill: baselines, history and pruning."""
