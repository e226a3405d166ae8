"""From a measurement to its scores, intervals, verdict and gate."""
