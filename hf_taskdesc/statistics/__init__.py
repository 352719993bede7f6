"""Compute intervals for scores and for their differences."""
