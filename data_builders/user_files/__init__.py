"""Read the files that users bring: pairs in any common form, and descriptions."""
