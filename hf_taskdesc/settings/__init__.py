"""Parse recipes and options into typed parts, check them, and tell when two sets of settings are the same."""
