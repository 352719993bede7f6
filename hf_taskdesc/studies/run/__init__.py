"""One run: `taskdesc train` and `taskdesc eval`."""
