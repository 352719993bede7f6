"""Bringing the folders of an earlier release up to date."""
