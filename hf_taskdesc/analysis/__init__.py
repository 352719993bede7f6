"""Predictions → tables of results, and their statistics."""
