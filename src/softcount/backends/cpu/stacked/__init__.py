"""E-steps of many runs on small data, whose features are computed once and shared."""
