"""Reading replies, scoring them, and the tables of predictions and results."""
