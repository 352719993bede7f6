"""Provide the plumbing: the terminal, files, YAML and plug-ins."""
