"""Train and score one model, for `taskdesc train` and `taskdesc eval`."""
