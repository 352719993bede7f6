"""Exact references and statistics."""
