"""What a trial did, in one form for every harness."""
