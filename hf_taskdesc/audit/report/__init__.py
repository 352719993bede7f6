"""Draw an audit's report, from its result files alone."""
