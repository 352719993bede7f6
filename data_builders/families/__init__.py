"""Offer the built-in task families, and sample any family's episodes."""
