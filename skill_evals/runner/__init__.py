"""Takes plans to their end: rounds, baselines, caps, and a model that changes midway."""
