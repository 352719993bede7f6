"""Whole experiments: one run, or a grid of them."""
