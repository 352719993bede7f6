"""Figures, sentences and the HTML page, from result files alone."""
