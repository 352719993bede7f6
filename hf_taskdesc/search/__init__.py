"""Find a better description and test it on queries that the search never saw, for `taskdesc search`."""
