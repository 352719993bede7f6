"""Draw the report of a run or a sweep, from its result files alone."""
